"""An agent's life, as a state machine.

The workflow, the facade's `get` and the test clock all drive this one. Times are Unix seconds.
"""

import random
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

from pydantic import Field

from nextcall.model.calls import CallData
from nextcall.model.commands import Command, Placement
from nextcall.model.current import Current
from nextcall.model.entries import Entry, Heartbeat, State, Trouble, diagnose
from nextcall.model.headers import Headers
from nextcall.model.limits import SUSPICIOUS_LOSSES
from nextcall.model.options import Layers, Options
from nextcall.model.outcomes import Outcome, Progress, backoff, wait_unspent
from nextcall.model.times import utc


@dataclass(slots=True)
class Clock:
    """When the current call is due: at `at`, or else an interval after `anchor`."""

    token: str
    at: float | None = None
    anchor: float = 0
    retry_at: float | None = None


@dataclass(frozen=True, slots=True)
class Reruns:
    """The runs that `run_now(at=)` has asked for. They go first, and leave the clock as it is."""

    # The times that they are for, and when the first of them is due.
    owed: tuple[float, ...] = ()
    due: float = 0
    failures: int = 0
    # How many are owed no longer, and how many of those succeeded.
    gone: int = 0
    succeeded: int = 0

    def without_first(self, count: int) -> "Reruns":
        return replace(self, owed=self.owed[count:], gone=self.gone + count, failures=0)

    def settling(self, report: "Reruns") -> "Reruns":
        """Keep those that were asked for during the run."""
        if report.gone < self.gone:  # A pause has dropped the one that ran.
            return replace(self, succeeded=report.succeeded)
        owed = self.owed[report.gone - self.gone :]
        return replace(report, owed=owed, due=max(self.due, report.due))


@dataclass(slots=True, kw_only=True)
class AgentRecord:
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
    # Tokens that tell a run's report whether it was overtaken: `life` changes when the agent is
    # added anew, `version` when its call is replaced, and the clock's when its time is set.
    life: str
    version: str
    # Each run gets a token from the workflow. This is the token of the last one that reported.
    run_token: Annotated[str, Field(alias="turn")] = ""
    paused: bool = False
    ended: Literal["finished", "removed"] | None = None
    # `run_now` is owed while `asked` is ahead of `served`.
    asked: int = 0
    served: int = 0
    asked_at: float = 0
    reruns: Reruns = field(default_factory=Reruns)
    runs: int = 0
    failures: int = 0
    # How many times its worker was lost, and whether it may have hung or crashed a job process.
    # Both count from its last success.
    losses: int = 0
    isolated: bool = False
    # How often a run has paused it, which tells a report's own error from one that it inherited.
    halts: int = 0
    waits: int = 0
    last_run: float | None = None
    last_error: str | None = None
    trouble: Trouble | None = None
    progress: Progress | None = None
    # Whether the search attribute for its state was registered, as of its add or its last run.
    is_searchable: bool = False
    # An `add` that came during the run in progress. If that run is the last, the agent starts anew
    # as this. It is not stored, since replaying the workflow's signals brings it back.
    restart: Annotated["AgentRecord | None", Field(exclude=True)] = field(
        default=None, compare=False
    )

    @property
    def planned(self) -> float:
        at = self.clock.at
        return self.clock.anchor + self.options.settings.every if at is None else at

    @property
    def due(self) -> float | None:
        if self.reruns.owed and not self.ended:
            return self.reruns.due
        if self.ended or (self.paused and self.asked == self.served):
            return None
        if self.asked > self.served:
            return self.asked_at
        if self.clock.retry_at is not None:
            return self.clock.retry_at
        jitter = self.options.settings.jitter if self.clock.at is None else 0
        return self.planned + (jitter and jitter * self._chance())

    def _chance(self) -> float:
        return random.Random(f"{self.life}{self.runs}/{self.waits}").random()

    @property
    def needs_isolation(self) -> bool:
        return self.isolated or self.losses >= SUSPICIOUS_LOSSES

    def is_due(self, now: float) -> bool:
        return (due := self.due) is not None and due <= now

    def current(self) -> Current:
        reruns = self.reruns
        seed: list[object] = [self.version, self.runs - reruns.succeeded]
        attempt, due = self.failures + 1, self._nominal()
        if reruns.owed:
            seed, attempt, due = (
                [self.life, "again", reruns.gone],
                reruns.failures + 1,
                reruns.owed[0],
            )
        name, headers = self.call.name, self.headers
        return Current(self.id, name, self.queue, attempt, due, (self.id, seed), headers)

    def _nominal(self) -> float:
        return min(self.planned, self.asked_at) if self.asked > self.served else self.planned

    def overtook(self, sent: "AgentRecord") -> bool:
        """Whether an operator has called off the run that `sent` went out for."""
        return self.due is None or (self.life, self.version) != (sent.life, sent.version)

    def placed(self, placement: Placement) -> "AgentRecord":
        queue, priority = placement.queue or self.queue, placement.priority or self.priority
        return replace(self, queue=queue, priority=priority)

    def added_again(self, new: "AgentRecord", *, during_run: bool = False) -> "AgentRecord":
        if self.ended:
            return replace(new, run_token=self.run_token)
        after = replace(self, options=self.options.adding(self._own(new)))
        if during_run:
            after.restart = new
        if after.planned > self.planned:
            return replace(after, clock=replace(self.clock, at=self.planned))
        if after.planned < self.planned:
            return after._without_a_burst(new.clock.anchor)
        return after

    def _own(self, new: "AgentRecord") -> Layers:
        """An agent that went on to another function keeps that one's declaration."""
        return new.options if new.call.name == self.call.name else new.options.declaring({})

    def obeying(self, command: Command, now: float) -> "AgentRecord":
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
                return replace(self, paused=False, trouble=trouble, clock=clock)._without_a_burst(
                    now
                )
            case "update":
                return self._updated(command, now)
        return self

    def _updated(self, command: Command, now: float) -> "AgentRecord":
        after = replace(self, options=self.options.updating(command.changes))
        after = after.placed(command.placement)
        if "every" in command.changes and self.runs and self.clock.retry_at is None:
            after.clock = replace(self.clock, at=None)
        if command.call:
            after.call, after.version, after.failures = command.call, command.token, 0
            after.losses = 0
            after.clock = replace(after.clock, retry_at=None)
            after.options = after.options.declaring(command.declared or self.options.declared)
        if command.at is not None:
            after.clock = Clock(command.token, command.at, self.clock.anchor)
        elif command.changes.keys() & {"every", "catch_up"}:
            return after._without_a_burst(now)
        return after

    def in_step_with(self, earlier: float) -> "AgentRecord":
        """Run when planned, and from then on keep the cadence that began at `earlier`."""
        cadence = replace(self, clock=replace(self.clock, at=earlier))._without_a_burst(
            self.planned
        )
        return replace(self, clock=replace(cadence.clock, retry_at=self.planned))

    def _without_a_burst(self, now: float) -> "AgentRecord":
        """Runs that a pause or a new interval left behind were not missed: skip to the latest."""
        settings = self.options.settings
        if not settings.catch_up or not settings.every or self.planned > now:
            return self
        latest = now - (now - self.planned) % settings.every
        return replace(self, clock=replace(self.clock, at=latest))

    def after(
        self, outcome: Outcome, started: float, now: float, declared: Options | None = None
    ) -> "AgentRecord":
        """The state after a run. `declared` is the next call's declaration, if it is known."""
        new = replace(self, progress=outcome.progress or self.progress)
        new.isolated = self.isolated or outcome.isolate
        if declared is not None:
            new.options = self.options.declaring(declared)
        if outcome.is_put_back:
            new.waits += 1
            new._postpone(now + wait_unspent(outcome, 0, self.waits, self._chance()), self)
            if outcome.error:
                new.last_error, new.trouble = outcome.error, "unknown"
            return new
        if self.reruns.owed:
            return new._after_rerun(outcome, started, now)
        new.served, new.waits, new.last_run = self.asked, 0, started
        if outcome.ending == "ok":
            new._advance(outcome, now, self)
        elif outcome.ending == "retry":
            new._postpone(now + wait_unspent(outcome, backoff(1, self.failures + 1), 0, 0), self)
        elif outcome.ending == "failed":
            new.failures, new.last_error, new.trouble = self.failures + 1, outcome.error, "failing"
            new._postpone(now + backoff(1, new.failures + new.losses), self)
        else:
            new._halt(outcome)
        return new

    def after_loss(self, started: float, now: float) -> "AgentRecord":
        """The state after its worker was lost. That is no failure, but it backs off like one."""
        new = replace(self, losses=self.losses + 1, waits=0, last_run=started)
        new.served = self.served if self.reruns.owed else self.asked
        new._postpone(now + backoff(1, new.failures + new.losses), self)
        return new

    def _after_rerun(self, outcome: Outcome, started: float, now: float) -> "AgentRecord":
        new, reruns = replace(self, waits=0, last_run=started), self.reruns
        if outcome.ending == "ok":
            new.reruns = replace(reruns.without_first(1), succeeded=reruns.succeeded + 1)
            new.runs, new.losses, new.isolated = self.runs + 1, 0, False
            new.call, new.ended = outcome.next or self.call, None if outcome.next else "finished"
            if not self.failures:
                new.last_error = new.trouble = None
        elif outcome.ending == "retry":
            wait = wait_unspent(outcome, backoff(1, reruns.failures + 1), 0, 0)
            new.reruns = replace(reruns, due=now + wait)
        elif outcome.ending == "failed":
            failures = reruns.failures + 1
            new.reruns = replace(reruns, failures=failures, due=now + backoff(1, failures))
            new.last_error, new.trouble = outcome.error, "failing"
        else:
            new.reruns = reruns.without_first(len(reruns.owed))
            new._halt(outcome)
        return new

    def _halt(self, outcome: Outcome) -> None:
        self.paused, self.last_error, self.trouble = True, outcome.error, "paused by an error"
        self.halts, self.losses = self.halts + 1, 0

    def _postpone(self, until: float, before: "AgentRecord") -> None:
        if self.reruns.owed:
            self.reruns = replace(self.reruns, due=until)
        elif self.asked > self.served:
            self.asked_at = until
        elif not before.options.settings.catch_up:
            self.clock = replace(self.clock, at=before._nominal(), retry_at=until)
        else:
            self.clock = replace(self.clock, at=before.planned, retry_at=until)

    def _advance(self, outcome: Outcome, now: float, before: "AgentRecord") -> None:
        self.runs, self.failures, self.last_error, self.trouble = self.runs + 1, 0, None, None
        self.losses, self.isolated = 0, False
        self.call, self.ended = outcome.next or self.call, None if outcome.next else "finished"
        at = None if outcome.wait is None else now + outcome.wait
        if not self.options.settings.catch_up:
            self.clock = Clock(self.clock.token, at, now)
        elif before.planned <= now or at is not None:
            self.clock = Clock(self.clock.token, at, min(before.planned, now))
        else:  # An extra run by `run_now` leaves the cadence as it is.
            self.clock = replace(self.clock, retry_at=None)

    def settling(self, report: "AgentRecord") -> "AgentRecord":
        """Take in a run's report, as far as no operator has overtaken it."""
        new = replace(self, run_token=report.run_token, restart=None)
        new.is_searchable = report.is_searchable
        if self.ended or self.life != report.life:
            return new
        new.runs, new.last_run = report.runs, report.last_run
        new.served = max(self.served, report.served)
        new.reruns = self.reruns.settling(report.reruns)
        if self.version != report.version:
            if self.clock.token == report.clock.token and report.runs > self.runs:
                new.clock = Clock(self.clock.token, None, report.clock.anchor)
            return new
        if report.ended and self.restart:
            is_paused = self.paused or self.restart.paused
            return replace(self.restart, run_token=report.run_token, paused=is_paused)
        # A `run_now` that came during its last run is still owed.
        new.ended = None if new.asked > new.served or new.reruns.owed else report.ended
        new.call, new.progress = report.call, report.progress
        new.queue, new.priority = report.queue, report.priority
        new.failures, new.waits = report.failures, report.waits
        new.losses, new.isolated = report.losses, report.isolated
        new.last_error, new.halts = report.last_error, report.halts
        new.paused = self.paused or report.halts > self.halts
        if report.halts > self.halts or report.trouble != "paused by an error":
            new.trouble = report.trouble
        new.options = self.options.declaring(report.options.declared)
        if self.asked == report.asked:
            new.asked_at = report.asked_at
        if self.clock.token == report.clock.token:
            new.clock = report.clock
        return new

    def stop_entries(self, before: "AgentRecord") -> list[Entry]:
        """What `on_stop` hears of the run since `before`."""
        stopped = self.ended or self.halts > before.halts
        return list(filter(None, [self.entry()])) if stopped else []

    def entry(self, heartbeat: Heartbeat | None = None) -> Entry | None:
        """`heartbeat` is given while a worker holds a run."""
        if self.ended == "removed":
            return None
        running = heartbeat is not None and not heartbeat.waiting
        state: State = "waiting"
        if self.ended:
            state = "finished"
        elif self.paused:
            state = "paused"
        elif running:
            state = "running"
        elif (
            self.failures
            or self.reruns.failures
            or (self.clock.retry_at and self.last_run and not self.waits)
        ):
            state = "retrying"
        heartbeat = heartbeat or Heartbeat()
        trouble, error = diagnose(self.trouble, self.last_error, self.losses, heartbeat)
        return Entry.of(
            self.id,
            "agent",
            self.call,
            queue=self.queue,
            state=state,
            schedule=self.options.merged.get("every"),
            next_run=None if running else utc(self.due),
            last_run=utc(self.last_run),
            last_error=error,
            runs=self.runs,
            progress=heartbeat.progress or self.progress,
            trouble=trouble,
        )


@dataclass(slots=True)
class Signal:
    """A command or an add on its way to an agent, with the last report that its sender saw."""

    run_token: Annotated[str, Field(alias="turn")]
    command: Annotated[Command | None, Field(alias="order")] = None
    add: AgentRecord | None = None
    # Whether the sender saw a run in progress.
    during_run: bool = False

    @property
    def name(self) -> str:
        return self.command.verb if self.command else "add"


def receive(
    agent: AgentRecord,
    inbox: list[Signal],
    now: float,
    run_token: str | None,
    report: AgentRecord | None,
) -> AgentRecord:
    """Take signals out of `inbox`, and the report of the run with this `run_token` if it is in.

    Temporal hands a workflow its signals ahead of an activity's result, whatever their order was.
    A signal sent by someone who had seen that result must not be undone by it, so it waits.
    """
    while inbox and inbox[0].run_token != run_token:
        signal = inbox.pop(0)
        if signal.command:
            agent = agent.obeying(signal.command, now)
        elif signal.add:
            # If another run has reported since, the next one begins after the add anyway.
            during_run = signal.during_run and signal.run_token == agent.run_token
            agent = agent.added_again(signal.add, during_run=during_run)
    return receive(agent.settling(report), inbox, now, None, None) if report else agent
