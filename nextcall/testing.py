"""`app.testing()`: the same rules and the same run path, in memory, on a virtual clock."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Self

from nextcall.activities.hosting import hosting, tell_stopped
from nextcall.activities.run import Host, Run
from nextcall.memory import Memory, Schedule
from nextcall.model import ids
from nextcall.model.agents import AgentRecord
from nextcall.model.calls import Call
from nextcall.model.crons import CronRecord
from nextcall.model.errors import NextcallError
from nextcall.model.jobs import Ended, JobHeartbeat, JobRecord, succeeded
from nextcall.model.options import Settings
from nextcall.model.outcomes import Ending
from nextcall.model.times import Duration, instant, seconds

if TYPE_CHECKING:
    from nextcall.app import App

_RUNS_AT_ONE_INSTANT = 100_000


@dataclass(frozen=True)
class Ran:
    id: str
    name: str
    call: Call
    at: datetime
    attempt: int
    outcome: Ending
    result: Any
    error: str | None


class Testing:
    """`added` has every call that was added, and `runs` every run, in order."""

    __test__ = False

    def __init__(
        self, app: "App", now: datetime | None, raise_errors: bool, services: object
    ) -> None:
        self.runs: list[Ran] = []
        self._app = app
        self._raise_errors = raise_errors
        self._services = services
        self._memory = Memory(float(int(time.time())) if now is None else instant(now, "now"))
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        """Start like a worker: import, hold the lifespan, and apply the declared schedules."""
        app = self._app
        with ExitStack() as stack:
            stack.callback(setattr, app, "memory", app.memory)
            app.memory = self._memory
            app.sync()
            self._host = Host(app.registry, self._services)
            if self._services is None:
                self._host = stack.enter_context(hosting(app.registry, app.lifespan))
            self._host.now = self._memory.now
            self._memory.added.clear()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._memory.clock, UTC)

    @property
    def added(self) -> list[Call]:
        self._relay()
        return self._memory.added

    def _relay(self) -> None:
        if self._app.outbox:
            self._app.outbox.relay(older_than=0)

    def advance(self, duration: Duration = 0) -> None:
        """Move the clock on, running all that falls due on the way, in time order."""
        memory = self._memory
        until, stamp, count = memory.clock + seconds(duration), memory.clock, 0
        run: Run | None
        self._relay()
        while item := memory.pop_due(until):
            stamp, count = memory.clock, count + 1 if memory.clock == stamp else 0
            if isinstance(item, AgentRecord):
                if count > _RUNS_AT_ONE_INSTANT:
                    raise NextcallError(f"{item.id} has run {count:,} times with no wait between")
                run = self._run_agent(item)
            else:
                run = self._run_job(item) if isinstance(item, JobRecord) else self._run_cron(item)
            self._relay()
            if run and self._raise_errors and run.outcome.error:
                raise run.exception or NextcallError(f"{run.call.name}: {run.outcome.error}")
        memory.clock = max(memory.clock, until)

    def _execute(self, run: Run) -> Run:
        outcome, current, at = run.execute(), run.current, self.now
        call = Call.shown(run.call)
        facts = (current.attempt, outcome.ending, outcome.result, outcome.error)
        self.runs.append(Ran(current.id, call.name, call, at, *facts))
        return run

    def _run_agent(self, agent: AgentRecord) -> Run:
        memory, registry = self._memory, self._app.registry
        run = self._execute(Run.of_agent(self._host, agent))
        declared = registry.agent_options(run.outcome.next or run.call)
        report = agent.after(run.outcome, memory.clock, memory.clock, declared)
        latest = memory.kept[agent.id]
        assert isinstance(latest, AgentRecord)
        memory.keep(agent.id, after := latest.settling(report))
        tell_stopped(registry, after.stop_entries(agent))
        return run

    def _attempt(
        self, job: JobRecord, cron: CronRecord | None
    ) -> tuple[Run, JobRecord, Ended | None]:
        """The run, the job afterwards, and how it ended if it will not be tried again."""
        memory, registry = self._memory, self._app.registry
        declared = registry.options(job.name, scheduled=bool(cron and cron.declared))
        settings = Settings.of(declared | job.options)
        run = self._execute(Run.of_job(self._host, job, job.items[0], settings))
        if run.outcome.ending == "ok":
            return run, job, succeeded(job.attempts, run.outcome, memory.clock)
        attempts = job.attempts.after(run.outcome, settings, memory.clock, memory.clock, 0)
        attempts = cron.bounded(attempts, run.outcome, memory.clock) if cron else attempts
        if attempts.retry_at is not None:
            return run, replace(job, attempts=attempts), None
        dead = job.dead(attempts, run.outcome.traceback, ids.token())
        if cron or job.id in memory.kept:
            memory.keep(dead.id, dead)
            tell_stopped(registry, dead.entries())
        return run, job, Ended(dead=dead.id, heartbeat=JobHeartbeat(attempts=attempts))

    def _run_job(self, job: JobRecord) -> Run:
        memory = self._memory
        run, after, ended = self._attempt(job, None)
        if memory.kept.get(job.id) is not job:  # It was removed during its run.
            return run
        if ended is None:
            memory.keep(job.id, after)
            return run
        del memory.kept[job.id]
        memory.ended[job.id] = (job, ended)
        if not ended.dead:
            tell_stopped(self._app.registry, job.entries(ended=ended))
        return run

    def _run_cron(self, schedule: Schedule) -> Run | None:
        memory, run = self._memory, None
        job = next((job for job in schedule.runnable() if job.due <= memory.clock), None)
        if job is None:
            schedule.fire(schedule.next or memory.clock)
            schedule.step()
        else:
            run, after, ended = self._attempt(job, schedule.cron)
            schedule.open = [after if one is job else one for one in schedule.open]
            if ended:
                schedule.open = [one for one in schedule.open if one is not after]
                schedule.last, schedule.runs = ended, schedule.runs + 1
        if memory.kept.get(schedule.cron.id) is schedule:
            memory.keep(schedule.cron.id, schedule)
        return run
