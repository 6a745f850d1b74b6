"""The context that `app.testing()` returns. It moves the clock, and runs what falls due."""

import time
from collections.abc import Callable, Container
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from math import inf
from typing import Self

from nextcall.base.errors import NextcallError
from nextcall.base.loops import hub
from nextcall.base.times import Duration, instant, seconds
from nextcall.calls.call import Call
from nextcall.declaring.agent_steps import after_agent
from nextcall.declaring.job_steps import next_step
from nextcall.declaring.settings import settings_for
from nextcall.facade.verbs import Facade
from nextcall.model import ids
from nextcall.model.agents.record import AgentRecord
from nextcall.model.crons.firings import after_cron_run
from nextcall.model.crons.log import HELD_UP, OVERLAPPED, PAUSED, SUPERSEDED
from nextcall.model.crons.record import CronRecord
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.decisions import after_job
from nextcall.model.jobs.heartbeats import Ended, died, succeeded
from nextcall.model.jobs.record import DeadJobs, JobRecord
from nextcall.model.outcomes import Outcome
from nextcall.model.views import show
from nextcall.model.views.found import Found
from nextcall.model.views.runs import Ran
from nextcall.running.hooks import call_on_remove, call_on_stop
from nextcall.running.lifespan import hold_lifespan
from nextcall.running.run import Run, Runner
from nextcall.running.thread_locals import ThreadLocals
from nextcall.testing.memory import Memory
from nextcall.testing.schedule import OpenFiring, Schedule

_RUNS_AT_ONE_INSTANT = 100_000
# A wait with no timeout gives up after this long, so that a test cannot hang.
_LONGEST_WAIT = 30 * 86400.0


class Testing:
    """A test's context. `added` has every call that was added, and `runs` every run, in order."""

    __test__ = False

    def __init__(
        self,
        verbs: Facade,
        lifespan: object,
        now: datetime | None,
        raise_errors: bool,
        services: object,
    ) -> None:
        self.runs: list[Ran] = []
        self._verbs = verbs
        self._lifespan = lifespan
        self._raise_errors = raise_errors
        self._services = services
        self._memory = Memory(float(int(time.time())) if now is None else instant(now, "now"))
        self._stack = ExitStack()
        self._is_open = False
        # The error of the run that has just ended, which `advance` will raise.
        self._error: BaseException | None = None
        self._hook_error: BaseException | None = None

    def __enter__(self) -> Self:
        """Start like a worker: import, hold the lifespan, and apply the declared schedules."""
        verbs = self._verbs
        with ExitStack() as stack:
            for name, stand_in in (
                ("get_store", lambda: self._memory),
                ("take_response_jobs", self._add_response_jobs),
                ("before_waiting", self._advance_until_ended),
            ):
                stack.callback(setattr, verbs, name, getattr(verbs, name))
                setattr(verbs, name, stand_in)
            verbs.import_included()
            hub().wait(verbs.sync())
            runner = Runner(verbs.registry, self._services)
            if self._services is None:
                runner = stack.enter_context(hold_lifespan(verbs.registry, self._lifespan))
            self._runner = replace(runner, now=self._memory.now)
            for declared in verbs.registry.all():
                stack.callback(setattr, declared, "services", declared.services)
                declared.services = runner.services
            self._memory.added.clear()
            self._stack, self._is_open = stack.pop_all(), True
        return self

    def __exit__(self, *error: object) -> None:
        self._is_open = False
        self._stack.close()

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._memory.clock, UTC)

    @property
    def added(self) -> list[Call]:
        self._relay()
        return self._memory.added

    def _relay(self) -> None:
        if self._verbs.outbox:
            self._verbs.outbox.relay(older_than=0)

    def _catch_up(self) -> None:
        """Do what a worker does beside its runs, and raise what a hook has raised."""
        while self._memory.removals:
            error = call_on_remove(self._runner, self._memory.removals.pop(0).entries())
            self._hook_error = self._hook_error or error
        self._relay()
        error, self._hook_error = self._hook_error, None
        if error is not None and self._raise_errors:
            raise error

    def _add_response_jobs(self, jobs: list[JobRecord]) -> None:
        for job in jobs:
            hub().wait(self._memory.put(job))

    def advance(self, duration: Duration = 0) -> None:
        """Move the clock on, running all that falls due on the way, in time order."""
        if not self._is_open:
            raise NextcallError(
                "advance() works only inside `with app.testing() as t:`; "
                "outside that block, add() goes to the real server"
            )
        until = self._memory.clock + seconds(duration)
        self._run_due(until, lambda: False)
        self._memory.clock = max(self._memory.clock, until)

    def _advance_until_ended(self, awaited: Found, timeout: float | None) -> None:
        """Move the clock until the entry ends, for `wait` and `run`.

        Those report the errors of the entry and of a batch's jobs, so only others are raised here.
        """

        id = awaited.id

        def has_ended() -> bool:
            found = self._memory.found_again(awaited) or self._memory.found(id)
            return not found or not found.entries or found.entries[0].has_ended

        until = self._memory.clock + (_LONGEST_WAIT if timeout is None else timeout)
        self._run_due(until, has_ended, quiet={id, *self._memory.members(id)})
        if not has_ended():
            self._memory.clock = max(self._memory.clock, until)

    def _run_due(
        self, until: float, should_stop: Callable[[], bool], quiet: Container[str] = ()
    ) -> None:
        """Run what falls due. The errors of the entries in `quiet` are not raised."""
        memory = self._memory
        stamp, count, most_stored = memory.clock, 0, 0
        self._catch_up()
        while not should_stop() and (item := memory.pop_due(until)):
            id = item.cron.id if isinstance(item, Schedule) else item.id
            count = count + 1 if memory.clock == stamp else 0
            stamp, most_stored = memory.clock, max(most_stored, len(memory.stored))
            # Many jobs may be due at once, but far more runs than entries mean an endless chain.
            if count > _RUNS_AT_ONE_INSTANT + most_stored:
                raise NextcallError(f"{count:,} runs have had no wait between; the next is {id}")
            if isinstance(item, JobRecord):
                self._run_job(item)
            elif isinstance(item, Schedule):
                self._run_schedule(item)
            else:
                self._run_agent(item)
            error, self._error = self._error, None
            try:
                if isinstance(error, KeyboardInterrupt):
                    raise error
                if error is not None and self._raise_errors and id not in quiet:
                    raise error
            finally:
                self._catch_up()  # A hook's exception then has the run's as its context.

    def _execute(self, run: Run, first_id: str | None = None) -> Outcome:
        """Execute a run, and record it. For a resumed cron run, `first_id` is the cron job's id."""
        current = self._memory.running[run.current.id] = run.current
        with ThreadLocals():
            outcome = replace(run.execute(), seconds=0)  # A run takes no virtual time.
        self._memory.running.pop(current.id, None)
        ran = Ran.of(
            current.id,
            run.call,
            self._memory.clock,
            current.scheduled_at.timestamp(),
            seconds=0,
            attempt=current.attempt,
            outcome=outcome.ending,
            result=outcome.result,
            error=outcome.error,
        )
        self.runs.append(ran)
        self._memory.history.append(replace(ran, id=first_id or ran.id))
        if run.exception is not None:
            self._error = run.exception
        elif outcome.error and outcome.ending != "expired":
            self._error = NextcallError(f"{ran.name}: {outcome.error}")
        return outcome

    def _run_agent(self, agent: AgentRecord) -> None:
        memory, registry = self._memory, self._verbs.registry
        agent = memory.stored[agent.id] = agent.woken(memory.clock)
        outcome = self._execute(self._runner.for_agent(agent))
        report = after_agent(registry, agent, outcome, memory.clock)
        latest = memory.stored[agent.id]
        assert isinstance(latest, AgentRecord)
        memory.save(agent.id, after := latest.after_report(report))
        stopped = after if after.life == agent.life else report
        self._hook_error = call_on_stop(self._runner, show.agent_if_stopped(stopped, agent))

    def _attempt(self, job: JobRecord, cron: CronRecord | None) -> Attempts | Ended | DeadJobs:
        """Run a job once.

        Return its attempts if it runs again, its `Ended` if it is done, and its dead record if it
        died.
        """
        settings = settings_for(self._verbs.registry, cron or job)
        outcome = self._execute(self._runner.for_job(job, job.items[0], settings), job.first_id)
        decide = partial(after_cron_run, cron) if cron else after_job
        decision = decide(job.attempts, outcome, settings, self._memory.clock, 0)
        if decision.step == "dead":
            return job.dead(decision.attempts, outcome.traceback, ids.token())
        if decision.step == "again":
            return decision.attempts
        ended = succeeded(decision.attempts, outcome)
        if outcome.next:
            ended.next = next_step(self._verbs.registry, job, [outcome], self._memory.clock)
        return ended

    def _store_dead(self, dead: DeadJobs) -> Ended:
        self._memory.save(dead.id, dead)
        return died(dead.attempts, dead.id)

    def _run_job(self, job: JobRecord) -> None:
        memory, after = self._memory, self._attempt(job, None)
        if memory.stored.get(job.id) is not job:  # It was removed or replaced during its run.
            if job.life in memory.replaced and isinstance(after, Ended) and not after.next:
                self._hook_error = call_on_stop(self._runner, show.jobs(job, ended=after))
            return
        if isinstance(after, Attempts):
            memory.save(job.id, replace(job, attempts=after))
            return
        memory.end(job, after if isinstance(after, Ended) else self._store_dead(after))
        if isinstance(after, DeadJobs):
            self._hook_error = call_on_stop(self._runner, show.jobs(after))
        elif not after.next:
            self._hook_error = call_on_stop(self._runner, show.jobs(job, ended=after))

    def _run_schedule(self, schedule: Schedule) -> None:
        memory = self._memory
        due = next((one for one in schedule.runnable() if one.due <= memory.clock), None)
        if due and not memory.is_queue_paused(schedule.cron.queue):
            self._run_firing(schedule, due)
        else:
            if not schedule.fire(at := schedule.next or memory.clock):
                is_queue_paused = memory.is_queue_paused(schedule.cron.queue)
                self._note_skip(schedule.cron, at, HELD_UP if is_queue_paused else OVERLAPPED)
            schedule.find_next_firing()
        if memory.stored.get(schedule.cron.id) is schedule:
            memory.save(schedule.cron.id, schedule)

    def _note_skip(self, cron: CronRecord, at: float, reason: str) -> None:
        self._memory.history.append(Ran.skipped(cron.id, cron.call, at, reason))

    def _run_firing(self, schedule: Schedule, one: OpenFiring) -> None:
        now, cron, firing = self._memory.clock, schedule.cron, one.firing
        is_new = one.is_new
        one.is_new = False
        if is_new:
            firing.busy = schedule.last.busy if schedule.last else firing.busy
            firing.previous = schedule.log
        is_last = one is schedule.open[-1] and (schedule.next_firing or inf) > now
        why = firing.reason_to_skip(now) if is_new else None
        if why == SUPERSEDED and is_last:
            why = None
        if why or one.step(cron) == "drop":
            schedule.open.remove(one)
            if why:
                schedule.log = firing.after_skip(why, now, schedule.drops).log or schedule.log
            self._note_skip(cron, cron.time_meant(firing.at), why or PAUSED)
            return
        job = replace(cron.job(one.firing.at, one.run_id), attempts=one.attempts)
        after = self._attempt(job, cron)
        if isinstance(after, Attempts):
            one.attempts = after
            return
        ended = after if isinstance(after, Ended) else self._store_dead(after)
        schedule.open.remove(one)
        schedule.last = firing.after_run(ended, one.attempts.first_run or now, now, schedule.drops)
        schedule.log, schedule.runs = schedule.last.log or schedule.log, schedule.runs + 1
        if isinstance(after, DeadJobs):
            self._hook_error = call_on_stop(self._runner, show.jobs(after))
