"""A cron job, and which of its firings run."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from typing import Literal

from nextcall.model.calls import CallData
from nextcall.model.commands import Command
from nextcall.model.crontimes import next_times
from nextcall.model.entries import Entry, Heartbeat, State
from nextcall.model.jobs import Attempts, JobHeartbeat, JobRecord
from nextcall.model.options import Layers
from nextcall.model.outcomes import Outcome
from nextcall.model.times import utc

# A firing that starts later than this was missed.
PUNCTUAL = 60.0


@dataclass(slots=True, kw_only=True)
class CronRecord:
    v: Literal[1] = 1
    kind: Literal["cron"] = "cron"
    id: str
    call: CallData
    queue: str
    priority: int
    options: Layers
    first: str | None
    life: str
    # "always" if every worker's start brings it back, "switched" if `add` switched a declaration
    # on, and None if it was made at run time.
    declared: Literal["always", "switched"] | None = None
    call_updated: bool = False
    paused_at: float | None = None

    def times(self, after: float, count: int) -> list[float]:
        settings = self.options.settings
        found = next_times(settings.cron, settings.tz, datetime.fromtimestamp(after, UTC))
        return [at.timestamp() for at in islice(found, count)]

    def added_again(self, new: "CronRecord") -> "CronRecord":
        """Only one who has the declaration may restate it, and with it a table's `params`."""
        knows = new.declared or not self.declared
        options = self.options.adding(new.options if knows else new.options.declaring({}))
        restates = new.declared and not self.call_updated and new.first in (None, self.first)
        call = new.call if restates else self.call
        after = replace(self, call=call, options=options, declared=new.declared or self.declared)
        if new.declared == "always":  # It cannot be removed and added anew, so it follows its code.
            after.queue, after.priority = new.queue, new.priority
        return after

    def obeying(self, command: Command) -> "CronRecord":
        match command.verb:
            case "pause":
                return replace(self, paused_at=command.time)
            case "resume":
                return replace(self, paused_at=None)
            case "update":
                return replace(
                    self,
                    options=self.options.updating(command.changes),
                    call=command.call or self.call,
                    call_updated=self.call_updated or command.call is not None,
                )
        return self

    def job(self, at: float, life: str) -> JobRecord:
        """One run, which from here on is treated like a queued job."""
        return JobRecord(
            root=self.id,
            name=self.call.name,
            items=[(0, self.call.args, self.call.kwargs)],
            queue=self.queue,
            priority=self.priority,
            options=self.options.added | self.options.updated,
            at=at,
            life=life,
        )

    def is_firing(self, at: float) -> bool:
        """False for the time of a `run_now`."""
        return self.times(at - 1, 1) == [at]

    def skips(self, at: float, now: float, busy: tuple[float, float]) -> str | None:
        """Why the firing of `at` should not run, if the previous runs filled the span `busy`."""
        settings = self.options.settings
        if not self.is_firing(at):
            return None
        if busy[0] < at <= busy[1] and settings.overlap != "allow":
            return "the previous run was still going" if settings.overlap == "skip" else None
        if settings.missed == "skip" and now - at > PUNCTUAL + settings.jitter:
            return "it was missed"
        # With overlap="skip" the server has dropped the later firings, so this one stands for them.
        if settings.missed == "once" and settings.overlap != "skip":
            later = self.times(at, 1)
            if later and later[0] + settings.jitter <= now:
                return "a later firing stands for it"
        return None

    def busy_after(
        self, busy: tuple[float, float], at: float, began: float, now: float
    ) -> tuple[float, float]:
        """The span for the next firing. A run that had queued up lengthens the one before it."""
        return (busy[0] if busy[0] < at <= busy[1] else began), now

    def holds(self, at: float, started: float) -> bool:
        """Whether a pause stops this firing. Only a `run_now` that came after it gets through."""
        return self.paused_at is not None and (started < self.paused_at or self.is_firing(at))

    def bounded(self, attempts: Attempts, outcome: Outcome, now: float) -> Attempts:
        """`Retry` spends no attempt, so a run that has cost its schedule two firings dies."""
        if outcome.ending != "retry" or self.options.settings.overlap == "allow":
            return attempts
        if sum(at <= now for at in self.times(attempts.first_run or now, 2)) < 2:
            return attempts
        return replace(
            attempts, retry_at=None, error="kept asking for a retry, and blocked its schedule"
        )

    def entry(
        self, now: float, runs: int, last: JobHeartbeat | None, live: Heartbeat | None, open: bool
    ) -> Entry:
        """`last` is of the latest run: `open` until it ends, and `live` while a worker holds it."""
        settings, last = self.options.settings, last or JobHeartbeat()
        state: State = "waiting"
        upcoming = self.times(now, 1)
        if self.paused_at is not None:
            state, upcoming = "paused", []
        elif live and not live.waiting:
            state = "running"
        elif open and last.attempts.last_run:
            state = "retrying"
        stuck = live.stuck if live else None
        return Entry.of(
            self.id,
            "cron",
            self.call,
            queue=self.queue,
            state=state,
            schedule=settings.cron,
            tz=settings.tz,
            next_run=utc(upcoming[0]) if upcoming else None,
            last_run=utc(last.attempts.last_run),
            last_error=stuck or last.attempts.error,
            runs=runs,
            progress=last.progress,
            trouble="stuck" if stuck else last.attempts.trouble if open else None,
        )


@dataclass(slots=True, kw_only=True)
class Firing:
    """What a cron job's workflow hands to the worker."""

    v: Literal[1] = 1
    kind: Literal["firing"] = "firing"
    cron: CronRecord
    at: float
    started: float
    busy: tuple[float, float]
