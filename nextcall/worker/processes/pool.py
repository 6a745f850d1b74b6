"""A worker's job processes: hands them out, kills the overdue, and replaces the dead."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from math import inf

from nextcall.base.environment import LOST_AFTER
from nextcall.base.errors import NextcallError
from nextcall.base.log import log
from nextcall.model.supervision import LastHeartbeat, ProcessDeath, must_kill
from nextcall.worker.child import messages
from nextcall.worker.options import WorkerOptions
from nextcall.worker.processes.process import JobProcess, Observer
from nextcall.worker.processes.watchdog import Watchdog
from nextcall.worker.system import reap_orphans

# After a crash, every run that was in flight wants a process of its own. This bounds their memory.
MOST_ISOLATED = 32
# An isolated process waits this long for another run, and then exits.
_ISOLATED_IDLE = 10.0
# After one has failed to start, no other is tried for this long.
_ISOLATION_RETRY = 60.0
# The worker gives up after this many processes in a row have died early, before any work.
_MOST_EARLY_DEATHS = 3
_EARLY = 10.0


class ProcessPool:
    def __init__(self, setup: messages.Setup, options: WorkerOptions, observe: Observer) -> None:
        # If no more processes can be started, this says why. The worker then stops and reports it.
        self.failure: NextcallError | None = None
        self._setup = setup
        self._options = options
        self._observe = observe
        self._processes: list[JobProcess] = []
        # This counts the tasks that wait for a process, by whether they need an isolated one.
        self._waiting: Counter[bool] = Counter()
        self._available = asyncio.Event()
        self._early_deaths = 0
        self._replaces_only_after_exit = False
        self._isolation_failure: str | None = None
        self._isolation_retry_at = 0.0
        self._watchdog = Watchdog()
        self._deadlines: dict[str, float] = {}

    @property
    def is_ready(self) -> bool:
        return len(self._in_state("ready", isolated=False)) == self._options.processes

    @property
    def takes_work(self) -> bool:
        return bool(self._in_state("ready", isolated=False))

    @property
    def isolation_failure(self) -> str | None:
        """Why no isolated process can be started at present."""
        return self._isolation_failure if time.monotonic() < self._isolation_retry_at else None

    async def reserve(self, *, isolated: bool, give_up: Callable[[], bool]) -> JobProcess | None:
        """Reserve a process for one unit of work, or return None if we gave up waiting.

        The caller must release it.
        """
        # A replacement may hang in its lifespan, and other workers should then get the work.
        until = inf if isolated else time.monotonic() + LOST_AFTER
        while not (process := self._choose(isolated=isolated)):
            if time.monotonic() > until:
                log.warning("no job process has been ready for %g s", LOST_AFTER)
                return None
            if self.failure or (isolated and self.isolation_failure) or give_up():
                return None
            self._waiting[isolated] += 1
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._available.wait(), 0.1)
            finally:
                self._waiting[isolated] -= 1
        process.reservations += 1
        return process

    def release(self, process: JobProcess) -> None:
        process.reservations -= 1
        process.idle_since = time.monotonic()
        if process.has_worked and not process.isolated:
            self._early_deaths = 0
        self._retire_if_too_large(process)
        if process.isolated:
            self._wake_waiting()

    async def supervise(self, *, is_stopping: bool) -> None:
        """Collect dead processes, kill overdue ones, and start missing ones."""
        await self._reap_dead()
        reap_orphans({self._watchdog.pid, *(process.pid for process in self._processes)})
        now = time.monotonic()
        for process in self._processes:
            self._kill_if_overdue(process, now)
            self._retire_if_too_large(process)
            self._close_if_not_needed(process, now)
        await self._start_missing(is_stopping=is_stopping)
        self._tell_watchdog()

    async def close(self) -> None:
        """End every process. One that has work left, or has not even started, is killed."""
        for process in self._processes:
            if process.works or process.state == "starting":
                process.kill("out of time")
            process.close()
        while self._processes:
            await asyncio.sleep(0.02)
            await self.supervise(is_stopping=True)
        self._watchdog.close()

    def _in_state(self, *states: str, isolated: bool) -> list[JobProcess]:
        return [one for one in self._processes if one.state in states and one.isolated == isolated]

    def _has_old_ones(self) -> bool:
        return bool(self._in_state("retiring", "closing", isolated=False))

    def _choose(self, *, isolated: bool) -> JobProcess | None:
        ready = self._in_state("ready", isolated=isolated)
        if isolated:
            return next((process for process in ready if process.is_idle), None)
        if len(ready) < 2:
            return next(iter(ready), None)
        now = time.monotonic()

        def busyness(process: JobProcess) -> tuple[bool, int]:
            latest = next(reversed(process.works.values()), None)
            return latest is not None and latest.has_not_begun(now), process.reservations

        return min(ready, key=busyness)

    def _wake_waiting(self) -> None:
        self._available.set()
        self._available = asyncio.Event()

    async def _reap_dead(self) -> None:
        for process in [one for one in self._processes if one.has_exited()]:
            was_starting = process.state == "starting"
            was_early = not process.has_worked and (
                was_starting or time.monotonic() < process.idle_since + _EARLY
            )
            # If we were frozen, the watchdog has killed it in our place.
            missed_deadline = time.monotonic() > self._deadlines[process.mark]
            death = await process.reap(missed_deadline=missed_deadline)
            self._processes.remove(process)
            if process.start_failure:
                self._note_start_failure(process, process.start_failure)
            elif death and death.cause == "crash" and was_starting and process.isolated:
                self._pause_isolation(f"it {death.how}")
            elif death and death.cause == "crash":
                self._note_crash(process, death, was_early=was_early and not process.isolated)

    def _note_start_failure(self, process: JobProcess, why: str) -> None:
        """Handle a process that could not start.

        That is not always fatal, because a lifespan may hold something that only one process can
        have, such as a port.
        """
        if process.isolated:
            self._pause_isolation(why)
        elif process.started_beside_the_old:
            log.warning("a job process will be replaced only once it has exited, since %s", why)
            self._replaces_only_after_exit = True
        else:
            self._fail(why)

    def _pause_isolation(self, why: str) -> None:
        """The other jobs go on. Those that need isolation wait, and say why."""
        why = f"cannot start an isolated job process: {why}"
        if why != self._isolation_failure:
            log.error("%s", why)
        self._isolation_failure = why
        self._isolation_retry_at = time.monotonic() + _ISOLATION_RETRY

    def _note_crash(self, process: JobProcess, death: ProcessDeath, *, was_early: bool) -> None:
        self._early_deaths = self._early_deaths + 1 if was_early else 0
        if self._early_deaths >= _MOST_EARLY_DEATHS:
            self._fail(f"{self._early_deaths} in a row died before any job; the last {death.how}")
        else:
            log.error("job process %d %s", process.pid, death.how)

    def _fail(self, why: str) -> None:
        self.failure = self.failure or NextcallError(f"cannot start a job process: {why}")

    def _kill_if_overdue(self, process: JobProcess, now: float) -> None:
        runs = process.runs_in_flight()
        process.note_runs_in_flight(len(runs), now)
        if not process.isolated and any(run.is_overdue(now) for run in runs):
            process.retire("a run in it should have ended by now")
        if now > process.kill_at:
            process.kill("out of time")
        elif must_kill(runs, now, LOST_AFTER) and not process.may_be_busy_otherwise(now):
            process.kill("overdue")
        elif not runs and process.ignores_its_work(now):
            log.error("job process %d is killed, since it begins none of its work", process.pid)
            process.kill("overdue")

    def _retire_if_too_large(self, process: JobProcess) -> None:
        most = self._options.max_memory
        if most is None or process.state != "ready" or (used := process.memory()) <= most:
            return
        too_large = f"it takes {used / 2**20:.0f}M, and --max-memory is {most / 2**20:.0f}M"
        if process.has_worked:
            process.retire(too_large)
        else:  # A fresh one would be no smaller.
            self._fail(f"before any job {too_large}; raise that")

    def _close_if_not_needed(self, process: JobProcess, now: float) -> None:
        is_spare = process.isolated and now > process.idle_since + _ISOLATED_IDLE
        is_needless = process.state == "retiring" or (process.state == "ready" and is_spare)
        if is_needless and process.is_idle:
            process.close()

    async def _start_missing(self, *, is_stopping: bool) -> None:
        shared = self._options.processes if not is_stopping else min(1, self._waiting[False])
        shared -= len(self._in_state("starting", "ready", isolated=False))
        if self._replaces_only_after_exit and self._has_old_ones():
            shared = 0
        isolated = min(
            self._waiting[True] - len(self._in_state("starting", isolated=True)),
            MOST_ISOLATED - len(self._in_state("starting", "ready", "retiring", isolated=True)),
        )
        if self.isolation_failure:
            isolated = 0
        for is_isolated in [False] * shared + [True] * isolated:
            if not self.failure:
                await self._start(isolated=is_isolated)

    async def _start(self, *, isolated: bool) -> None:
        try:
            process = JobProcess(self._setup, self._observe, isolated=isolated)
        except OSError as error:
            if isolated:
                self._pause_isolation(str(error))
            else:
                self._fail(str(error))
            return
        process.started_beside_the_old = self._has_old_ones()
        await process.connect(on_ready=self._wake_waiting)
        self._processes.append(process)
        self._tell_watchdog()

    def _tell_watchdog(self) -> None:
        """Send the watchdog each process's deadline.

        Even an idle process has one, because it may get work just before we freeze.
        """
        latest = LastHeartbeat(time.monotonic(), LOST_AFTER).kill_at
        self._deadlines = {one.mark: min(latest, one.kill_at) for one in self._processes}
        self._watchdog.tell(self._deadlines)
