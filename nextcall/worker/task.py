"""One activity that this worker holds. The functions in `activities` do their work through it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from datetime import timedelta
from math import inf
from typing import Generic, Self

from temporalio import activity

from nextcall.base.clock import clock
from nextcall.base.errors import UnavailableError
from nextcall.base.log import log
from nextcall.model.outcomes import Outcome, cannot_run_here
from nextcall.model.supervision import REMOVAL_NOTICE, UNWIND
from nextcall.worker.child import messages
from nextcall.worker.heartbeats import Details, HeartbeatSender
from nextcall.worker.processes.work import Work
from nextcall.worker.slots.polling import Demand
from nextcall.worker.slots.queue import PATIENCE, ServedQueue, Turn

# An activity that waited this long in its queue probably has others behind it.
_BACKLOG = timedelta(seconds=0.03)
# A task that has had no turn for this long says in its heartbeats that it is waiting.
_NOTICEABLE_WAIT = 0.2


class Task(Generic[Details]):
    """Gets turns for an activity's runs, sends its heartbeats, and ends its runs in time."""

    def __init__(self, queue: ServedQueue, group: str | None, details: Details) -> None:
        self.queue = queue
        self.worker = queue.worker
        self.info = activity.info()
        self.details = details
        self.heartbeats = HeartbeatSender(self.worker.server, details)
        self.demand = Demand(queue.throttle)
        self._group = group
        self._arrived_at = time.monotonic()
        sent_at = self.info.started_time.timestamp()
        self._delay = clock.now() - sent_at
        clock.note_past(sent_at)
        self.worker.pauses.note_delivery(queue.queue.name, sent_at)
        self._works: dict[Work, Turn] = {}
        # If no isolated process could be started for the task, this says why.
        self._obstacle: str | None = None
        self._has_started = False
        self._wants_a_turn = False
        self._has_logged_ending = False

    def __enter__(self) -> Self:
        self.worker.tasks.add(self)
        return self

    def __exit__(self, *error: object) -> None:
        self.worker.tasks.remove(self)
        self.worker.stay_for(0)
        self.heartbeats.close()
        self.demand.close()

    @property
    def id(self) -> str:
        return self.info.workflow_id or self.info.activity_id

    def now(self) -> float:
        """Return the time by the server's clock."""
        return clock.now()

    def end_of(self, outcome: Outcome) -> float:
        """Return when a run ended, by the server's clock. A busy supervisor hears of that late."""
        if outcome.ended_at is None:
            return self.now()
        return clock.at(outcome.ended_at)

    def is_ending(self) -> bool:
        """Whether no new run may start."""
        return self.queue.was_seen_paused or self._must_end_runs()

    def _must_end_runs(self) -> bool:
        heartbeats = self.heartbeats
        is_cancelled = heartbeats.cancel_requested or heartbeats.is_gone
        is_cut_off = time.monotonic() > heartbeats.last_heartbeat.interrupt_at
        return is_cancelled or is_cut_off or self.worker.is_stopping

    def expect_others(self) -> None:
        """Poll for more at once, if this activity came out of a backlog."""
        if self.info.started_time - self.info.current_attempt_scheduled_time > _BACKLOG:
            self.queue.throttle.expect_more()

    async def wait_for_turn(self, *, isolated: bool, runs: int = 1) -> Turn | None:
        """Wait for the task's first turn. `runs` is how many runs the task has to start.

        Return None if the activity should be put back.
        """
        self._wants_a_turn = True
        if not self.queue.has_limits:
            # Otherwise a worker whose slots are busy would fetch more packs that others could run.
            self.demand.set(min(runs, self.queue.most_at_once))
        while await self.queue.wait_for_rate(self.demand, self.is_ending, runs):
            leases = await self.queue.wait_for_leases(self._group, self.demand, self.is_ending)
            if leases is None:
                break
            turn = await self.queue.take_turn(leases, isolated=isolated, give_up=self.is_ending)
            if turn is None:
                self._obstacle = self.worker.processes.isolation_failure if isolated else None
                break
            with ExitStack() as stack:
                stack.enter_context(turn)
                if not await turn.take_starts(1):
                    continue  # Another task has taken the start that we waited for.
                if not await self._is_still_ours():
                    break
                stack.pop_all()
                return turn
        return None

    def outcome_without_a_run(self, wait: float | None = None) -> Outcome:
        """Return the outcome of a task that started no run.

        `wait` is the delay before the next delivery. Without it, the delay grows each time.
        """
        if self._obstacle:
            return cannot_run_here(self._obstacle)
        return Outcome("returned", wait=0 if self.is_ending() else wait)

    async def try_for_turn(self, *, isolated: bool, give_up: Callable[[], bool]) -> Turn | None:
        """Get one more turn, for a pack's next chunk. This does not wait for the queue's leases."""
        leases = await self.queue.limits.take(self._group)
        if not isinstance(leases, list):
            return None
        return await self.queue.take_turn(leases, isolated=isolated, give_up=give_up)

    async def _is_still_ours(self) -> bool:
        """Whether the task may still run.

        While it waited, it may have been removed or its queue paused. If it reached us late, it may
        have gone to another worker.
        """
        has_waited = time.monotonic() > self._arrived_at + PATIENCE
        came_late = self._delay > self.heartbeats.last_heartbeat.timeout / 20
        await self.worker.clock_setter.sync()
        try:
            if has_waited or came_late:
                await self.heartbeats.send()
            return not await self.queue.is_paused() and not self.is_ending()
        except UnavailableError:
            return False

    def start(self, turn: Turn, request: messages.RunJobs | messages.RunAgent) -> Work:
        """Hand a unit of work to the turn's process. Then wait for it with `wait_for`."""
        work = turn.process.start(request)
        work.kill_at = self._kill_at()
        if not self._has_started:
            self.demand.set(1)
        self._works[work], self._has_started = turn, True
        if self.details.waiting:
            self.details.waiting = False
            self.heartbeats.send_soon()
        return work

    async def wait_for(self, work: Work) -> Work:
        await work.done.wait()
        del self._works[work]
        return work

    async def keep_trying(self, request: Callable[[], Awaitable[object]]) -> bool:
        """Repeat a request through an outage. Return False once the activity is no longer ours."""
        while not self.heartbeats.is_gone:
            try:
                await request()
            except UnavailableError as error:
                if time.monotonic() > min(
                    self.heartbeats.last_heartbeat.lost_at, self.worker.stop_by
                ):
                    log.warning("%s is left to another worker: %s", self.id, error)
                    return False
                await asyncio.sleep(0.3)
            else:
                return not self.heartbeats.is_gone
        return False

    async def store_details(self) -> bool:
        """Send heartbeats until one arrives. Return False once the activity is no longer ours."""
        return await self.keep_trying(self.heartbeats.send)

    def supervise(self, now: float) -> None:
        """End the runs that must end, and send a heartbeat if one is due."""
        if self._must_end_runs():
            self._end_runs(now)
        self._free_slots_of_stuck_runs(now)
        is_waiting = self._wants_a_turn and not self._has_started
        self.details.waiting = is_waiting and now > self._arrived_at + _NOTICEABLE_WAIT
        for work in self._works:
            work.kill_at = self._kill_at()
            self.details.progress = work.progress or self.details.progress
        self.heartbeats.send_if_due(now)

    def _end_runs(self, now: float) -> None:
        """Set `current().stopping` first, and interrupt the runs when their time is up."""
        heartbeats, verdict = self.heartbeats, None
        if heartbeats.removed_at is not None:
            self._log_ending(f"was removed; its run has {REMOVAL_NOTICE:g} s to end")
            if now > heartbeats.removed_at + REMOVAL_NOTICE:
                verdict = Outcome("removed")
        elif heartbeats.is_gone or now > heartbeats.last_heartbeat.interrupt_at:
            self._log_ending("is interrupted, since this worker has lost touch with the server")
            verdict = Outcome("returned", wait=0)
        if now > self.worker.stop_by:
            verdict = verdict or Outcome("returned", wait=0)
        for work in self._works:
            if verdict:
                work.interrupt(verdict)
            else:
                work.ask_to_stop()

    def _log_ending(self, what: str) -> None:
        if self._works and not self._has_logged_ending:
            self._has_logged_ending = True
            log.warning("%s %s", self.id, what)

    def _kill_at(self) -> float:
        """Return the time by which a run must be gone.

        A removed job will not start anywhere else, so losing the server sets it no deadline.
        """
        heartbeats = self.heartbeats
        cut_off_at = heartbeats.last_heartbeat.kill_at if heartbeats.removed_at is None else inf
        return min(cut_off_at, self.worker.stop_by + UNWIND)

    def _free_slots_of_stuck_runs(self, now: float) -> None:
        """Let the queue go on without a stuck run.

        The run keeps its leases, since it is still going.
        """
        complaints = {work: why for work in self._works if (why := work.why_stuck(now))}
        stuck = next(iter(complaints.values()), None)
        if stuck and not self.details.stuck:
            log.warning("%s is %s", self.id, stuck)
        self.details.stuck = stuck
        for work in complaints:
            self._works[work].free_slot()
        self.demand.discount(sum(not turn.has_slot for turn in self._works.values()))
