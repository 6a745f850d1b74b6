"""An agent's life, as a state machine.

The agent's workflow, `get` and the test clock all use this code, so they agree on what happens
next. Times are in Unix seconds.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from pydantic import Field

from nextcall.calls.call import CallData
from nextcall.model.agents.reruns import Reruns
from nextcall.model.commands import Command, Placement
from nextcall.model.current import Current, Headers
from nextcall.model.heartbeats import Trouble, is_suspect
from nextcall.model.messages import MessageRecord, Wait
from nextcall.model.options import Layers, Options
from nextcall.model.outcomes import Outcome, Progress, backoff, wait_without_an_attempt


@dataclass(slots=True)
class Clock:
    """Says when the current call is due: at `at`, or else one interval after `anchor`."""

    # This changes when `update` sets the time, so that an older run's report cannot undo that.
    token: str
    at: float | None = None
    anchor: float = 0
    # Set while a run waits to be tried again. It takes precedence over the other times.
    retry_at: float | None = None


@dataclass(slots=True, kw_only=True)
class AgentRecord:
    """An agent's whole state.

    The workflow sends a copy with each run. The worker answers with the state after that run, which
    is called the run's *report*.
    """

    v: Literal[1] = 1
    kind: Literal["agent"] = "agent"
    id: str
    call: CallData
    queue: str
    priority: int
    options: Layers
    clock: Clock
    # A digest of the first add's arguments, or None if a key option was given.
    first: str | None
    # The `key_by` that was given to `add`, if any.
    key_by: list[str] | None = None
    headers: Headers = field(default_factory=dict)
    # These tokens show whether the agent was changed while a run was in progress. `life` changes
    # when the agent is added anew, and `version` when `update` replaces its call.
    life: str
    version: str
    # Each run gets a token from the workflow. This is the token of the last one that reported.
    run_token: Annotated[str, Field(alias="turn")] = ""
    paused: bool = False
    ended: Literal["finished", "removed"] | None = None
    # The number of `run_now` requests that were made and that were carried out. An extra run is
    # pending while `asked` is greater than `served`.
    asked: int = 0
    served: int = 0
    asked_at: float = 0
    reruns: Reruns = field(default_factory=Reruns)
    runs: int = 0
    failures: int = 0
    # How many times in a row the run raised `Retry` without naming a wait.
    retries: int = 0
    # How many times the agent's worker was lost, and whether the agent may have hung or crashed a
    # job process. A successful run resets both.
    losses: int = 0
    isolated: bool = False
    # The number of runs that have paused the agent with an error. It shows whether a report's error
    # is new, or was copied from the record that was sent.
    halts: int = 0
    # How many times in a row the run was put back on its queue.
    waits: int = 0
    last_run: float | None = None
    last_error: str | None = None
    trouble: Trouble | None = None
    progress: Progress | None = None
    # The call waits for a message, and then has it, unless its timeout came first.
    wait: Wait | None = None
    message: MessageRecord | None = None
    # The messages that no call has taken. Only the workflow has them, and not a run's record.
    kept: tuple[MessageRecord, ...] = ()
    # Whether the state's search attribute was registered, as of the add or the last run.
    is_searchable: bool = False
    # An `add` that came during the run in progress. If that run turns out to be the last, the agent
    # starts anew from this record. It is not stored, because replaying the workflow's signals
    # restores it.
    restart: Annotated["AgentRecord | None", Field(exclude=True)] = field(
        default=None, compare=False
    )

    @property
    def planned(self) -> float:
        """The time of the next regular run, before any jitter, retry or `run_now`."""
        at = self.clock.at
        return self.clock.anchor + self.options.settings.every if at is None else at

    @property
    def due(self) -> float | None:
        """When the next run should start, or None if that takes a verb or the agent has ended."""
        if self.reruns.owed and not self.ended:
            return self.reruns.due
        if self.ended or (self.paused and self.asked == self.served):
            return None
        if self.asked > self.served:
            return self.asked_at
        if self.wait:
            return self.wait.due(self.kept)
        if self.clock.retry_at is not None:
            return self.clock.retry_at
        jitter = self.options.settings.jitter if self.clock.at is None else 0
        return self.planned + (jitter and jitter * self._chance())

    def _chance(self) -> float:
        """Return a number from 0 to 1 for the jitter. It is the same on every replay."""
        return random.Random(f"{self.life}{self.runs}/{self.waits}").random()

    @property
    def needs_isolation(self) -> bool:
        return self.isolated or is_suspect(self.losses)

    def is_due(self, now: float) -> bool:
        return (due := self.due) is not None and due <= now

    def woken(self, now: float) -> "AgentRecord":
        """End the wait for a message if it is over. The call keeps what it gets for its retries."""
        if self.wait is None or self.reruns.owed or not self.is_due(now):
            return self
        message, clock = self.wait.first_among(self.kept), Clock(self.clock.token, now, now)
        kept = tuple(one for one in self.kept if one is not message)
        return replace(self, wait=None, message=message, kept=kept, clock=clock)

    def current(self) -> Current:
        reruns = self.reruns
        seed: list[object] = [self.version, self.runs - reruns.succeeded]
        attempt, due = self.failures + 1, self._nominal()
        if reruns.owed:
            seed = [self.life, "again", reruns.gone]
            attempt = reruns.failures + 1
            due = reruns.owed[0]
        run = Current(self.id, self.call, self.queue, attempt, due, (self.id, seed), self.headers)
        run.message = self.message.for_a_run() if self.message else None
        return run

    def _nominal(self) -> float:
        """Return the time that the next run is meant for, which its retries keep."""
        # A `catch_up` agent keeps its planned time while the run of a `run_now` is retried.
        was_asked_lately = self.asked > 0 and self.asked_at >= self.clock.anchor
        retries_early = self.clock.retry_at is not None and self.clock.retry_at < self.planned
        is_extra = self.asked > self.served or (was_asked_lately and retries_early)
        return min(self.planned, self.asked_at) if is_extra else self.planned

    def has_cancelled(self, sent: "AgentRecord") -> bool:
        """Whether a verb has cancelled the run that was started with the record `sent`."""
        return self.due is None or (self.life, self.version) != (sent.life, sent.version)

    def placed(self, placement: Placement) -> "AgentRecord":
        queue, priority = placement.queue or self.queue, placement.priority or self.priority
        return replace(self, queue=queue, priority=priority)

    def added_again(self, new: "AgentRecord", *, during_run: bool = False) -> "AgentRecord":
        """Return the state after a second `add`.

        It may bring the next run forward, but never delays it.
        """
        if self.ended:
            return replace(new, run_token=self.run_token)
        after = replace(self, options=self.options.with_added(self._options_of_add(new)))
        if during_run:
            after.restart = new
        if after.planned > self.planned:
            return replace(after, clock=replace(self.clock, at=self.planned))
        if after.planned < self.planned:
            return after._skip_to_latest(new.clock.anchor)
        return after

    def _options_of_add(self, new: "AgentRecord") -> Layers:
        """Return the options of a second `add`.

        An agent that has moved on to another function keeps that function's declared options.
        """
        return new.options if new.call.name == self.call.name else new.options.with_declared({})

    def after_command(self, command: Command, now: float) -> "AgentRecord":
        if self.ended:
            return self
        now = min(now, command.time)
        match command.verb:
            case "remove":
                return replace(self, ended="removed")
            case "pause":
                reruns = self.reruns.without_first(len(self.reruns.owed))
                return replace(self, paused=True, served=self.asked, reruns=reruns)
            case "run_now" if command.at is not None:
                owed = (*self.reruns.owed, command.at)
                return replace(self, reruns=replace(self.reruns, owed=owed, due=now))
            case "run_now":
                return replace(self, asked=self.asked + 1, asked_at=now)
            case "resume" if self.paused:
                trouble = None if self.trouble == "paused by an error" else self.trouble
                clock = replace(self.clock, retry_at=None)
                resumed = replace(self, paused=False, trouble=trouble, clock=clock)
                return resumed._skip_to_latest(now)
            case "send" if command.message:
                return replace(self, kept=(*self.kept, command.message))
            case "update":
                return self._updated(command, now)
        return self

    def _updated(self, command: Command, now: float) -> "AgentRecord":
        after = replace(self, options=self.options.with_updated(command.changes))
        after = after.placed(command.placement)
        if "every" in command.changes and self.runs and self.clock.retry_at is None:
            after.clock = replace(self.clock, at=None)
        if command.call:
            after.call, after.version, after.failures = command.call, command.token, 0
            after.losses = after.retries = 0
            after.wait = None
            after.clock = replace(after.clock, retry_at=None)
            after.options = after.options.with_declared(command.declared or self.options.declared)
        if command.at is not None:
            after.clock = Clock(command.token, command.at, self.clock.anchor)
            after.wait = after.wait and replace(after.wait, until=command.at)
        elif self.wait or command.changes.keys() & {"every", "catch_up"}:
            return after._skip_to_latest(now)
        return after

    def time_without_a_burst(self, update: Command, *, is_running: bool) -> float | None:
        """Return the time that an update must set, if its new call would make up earlier runs.

        The sender works this out, because the workflow must replay older updates as they were.
        """
        after = self._updated(update, update.time)
        latest = after._skip_to_latest(update.time).planned
        if after.planned >= min(self.planned, latest):
            return None
        # The time of a run in progress must not be served again.
        is_served = is_running and latest <= self.planned <= update.time
        return latest + after.options.settings.every if is_served else latest

    def in_step_with(self, earlier: float) -> "AgentRecord":
        """Keep the next run's time, and from then on follow the cadence that began at `earlier`."""
        cadence = replace(self, clock=replace(self.clock, at=earlier))._skip_to_latest(self.planned)
        return replace(self, clock=replace(cadence.clock, retry_at=self.planned))

    def _skip_to_latest(self, now: float) -> "AgentRecord":
        """Move a `catch_up` agent on to its latest due time.

        The runs that fell into a pause or a wait for a message, or before a change of interval, do
        not count as missed.
        """
        settings = self.options.settings
        if not settings.catch_up or not settings.every or self.planned > now:
            return self
        latest = now - (now - self.planned) % settings.every
        return replace(self, clock=replace(self.clock, at=latest))

    def after(
        self, outcome: Outcome, started: float, now: float, declared: Options | None = None
    ) -> "AgentRecord":
        """Return the state after a run.

        `declared` has the next call's declared options, if known.
        """
        new = replace(self, progress=outcome.progress or self.progress)
        new.isolated = self.isolated or outcome.isolate
        if declared is not None:
            new.options = self.options.with_declared(declared)
        if outcome.is_put_back:
            new.waits += 1
            new._postpone(
                now + wait_without_an_attempt(outcome, 0, self.waits, self._chance()), self
            )
            if outcome.error:
                new.last_error, new.trouble = outcome.error, "unknown"
            return new
        new.retries = outcome.retries_after(self.retries)
        if self.reruns.owed:
            return new._after_rerun(outcome, started, now)
        new.served, new.waits, new.last_run = self.asked, 0, started
        if outcome.ending == "ok":
            new._advance(outcome, now, self)
        elif outcome.ending == "retry":
            usual = new._backoff(self.failures + new.retries, outcome)
            new._postpone(now + wait_without_an_attempt(outcome, usual, 0, 0), self)
        elif outcome.ending == "failed":
            new.failures, new.last_error, new.trouble = self.failures + 1, outcome.error, "failing"
            new._postpone(now + new._backoff(new.failures + new.losses, outcome), self)
        else:
            new._pause_for_error(outcome)
        return new

    def after_loss(
        self, started: float, now: float, *, keeps_request: bool = False
    ) -> "AgentRecord":
        """Return the state after its worker was lost.

        A loss is not counted as a failure, and its back-off begins at 1 s whatever `backoff` is.
        With `keeps_request`, a `run_now` is still owed. A paused agent has no other way to run
        again.
        """
        new = replace(self, losses=self.losses + 1, waits=0, last_run=started)
        new.served = self.served if self.reruns.owed or keeps_request else self.asked
        wait = backoff(1, new.failures + new.losses, self.options.settings.max_backoff)
        new._postpone(now + wait, self)
        return new

    def _after_rerun(self, outcome: Outcome, started: float, now: float) -> "AgentRecord":
        new, reruns = replace(self, waits=0, last_run=started), self.reruns
        if outcome.ending == "ok":
            new.reruns = replace(reruns.without_first(1), succeeded=reruns.succeeded + 1)
            new.runs, new.losses, new.isolated = self.runs + 1, 0, False
            new.call = outcome.next or self.call
            new.wait, new.message = Wait.of(outcome.awaited, outcome.wait, now), None
            new.ended = None if outcome.next else "finished"
            if not self.failures:
                new.last_error = new.trouble = None
            if self.wait:
                return new._skip_to_latest(now)
        elif outcome.ending == "retry":
            usual = self._backoff(reruns.failures + new.retries, outcome)
            new.reruns = replace(reruns, due=now + wait_without_an_attempt(outcome, usual, 0, 0))
        elif outcome.ending == "failed":
            failures = reruns.failures + 1
            new.reruns = replace(
                reruns, failures=failures, due=now + self._backoff(failures, outcome)
            )
            new.last_error, new.trouble = outcome.error, "failing"
        else:
            new.reruns = reruns.without_first(len(reruns.owed))
            new._pause_for_error(outcome)
        return new

    def _backoff(self, failures: int, outcome: Outcome) -> float:
        """Return the wait after a failure or a `Retry`. By default it is shorter than a job's."""
        if outcome.wait is not None:
            return outcome.wait
        settings = self.options.settings
        first = settings.backoff if "backoff" in self.options.merged else 1
        return backoff(first, failures, settings.max_backoff)

    def _pause_for_error(self, outcome: Outcome) -> None:
        """Pause the agent because of a fatal error."""
        self.paused, self.last_error, self.trouble = True, outcome.error, "paused by an error"
        self.halts, self.losses = self.halts + 1, 0

    def _postpone(self, until: float, before: "AgentRecord") -> None:
        """Have the same run tried again at `until`."""
        if self.reruns.owed:
            self.reruns = replace(self.reruns, due=until)
        elif self.asked > self.served:
            self.asked_at = until
        elif not before.options.settings.catch_up:
            self.clock = replace(self.clock, at=before._nominal(), retry_at=until)
        else:
            self.clock = replace(self.clock, at=before.planned, retry_at=until)

    def _advance(self, outcome: Outcome, now: float, before: "AgentRecord") -> None:
        """Move on to the next call after a successful run, or finish if there is none."""
        self.runs, self.failures, self.last_error = self.runs + 1, 0, outcome.error
        self.trouble = "failing" if outcome.error else None
        self.losses, self.isolated = 0, False
        self.call = outcome.next or self.call
        self.ended = None if outcome.next else "finished"
        self.wait, self.message = Wait.of(outcome.awaited, outcome.wait, now), None
        at = None if outcome.wait is None else now + outcome.wait
        if not self.options.settings.catch_up:
            self.clock = Clock(self.clock.token, at, now)
        elif before.planned <= now or at is not None:
            self.clock = Clock(self.clock.token, at, min(before.planned, now))
        else:  # An extra run by `run_now` leaves the cadence as it is.
            self.clock = replace(self.clock, retry_at=None)

    def after_report(
        self, report: "AgentRecord", is_patched: Callable[[], bool] = lambda: True
    ) -> "AgentRecord":
        """Return the state with a run's report merged in.

        Whatever a verb has changed since that run began takes precedence over the report.
        A pending `run_now` is kept even if the agent starts anew, unless `is_patched` says that we
        are replaying a history from before that rule.
        """
        new = replace(self, run_token=report.run_token, restart=None)
        new.is_searchable = report.is_searchable
        if self.ended or self.life != report.life:
            return new
        new.runs, new.last_run = report.runs, report.last_run
        new.served = max(self.served, report.served)
        new.reruns = self.reruns.after_report(report.reruns)
        if self.version != report.version:
            new.message = None if report.runs > self.runs else self.message
            if self.clock.token == report.clock.token and report.runs > self.runs:
                new.clock = Clock(self.clock.token, None, report.clock.anchor)
            return new
        has_request = new.asked > new.served or bool(new.reruns.owed)
        if report.ended and self.restart:
            anew = replace(self.restart, run_token=report.run_token, kept=self.kept)
            anew.paused |= self.paused
            if has_request and is_patched():
                anew.asked, anew.served, anew.asked_at = new.asked, new.served, new.asked_at
                anew.reruns = Reruns(new.reruns.owed, new.reruns.due)
            return anew
        # The agent does not finish yet if a `run_now` came during its last run.
        new.ended = None if has_request else report.ended
        new.call, new.progress = report.call, report.progress
        new.wait, new.message = report.wait, report.message
        new.queue, new.priority = report.queue, report.priority
        new.failures, new.retries, new.waits = report.failures, report.retries, report.waits
        new.losses, new.isolated = report.losses, report.isolated
        new.last_error, new.halts = report.last_error, report.halts
        new.paused = self.paused or report.halts > self.halts
        if report.halts > self.halts or report.trouble != "paused by an error":
            new.trouble = report.trouble
        new.options = self.options.with_declared(report.options.declared)
        if self.asked == report.asked:
            new.asked_at = report.asked_at
        if self.clock.token == report.clock.token:
            new.clock = report.clock
        elif report.wait and self.clock.at is not None:
            new.wait = replace(report.wait, until=self.clock.at)
        return new
