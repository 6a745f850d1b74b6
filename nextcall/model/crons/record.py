"""A cron job, and which of its firings run."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from typing import Literal

from nextcall.base.times import utc
from nextcall.calls.call import CallData
from nextcall.model.commands import Command
from nextcall.model.crons.crontimes import next_times
from nextcall.model.crons.log import MISSED, OVERLAPPED, Drops, FiringLog
from nextcall.model.current import Headers
from nextcall.model.jobs.record import JobHeartbeat, JobRecord
from nextcall.model.options import Layers, Overlap
from nextcall.model.views.entries import Entry, Heartbeat, State, diagnose

# A firing that starts more than this many seconds late counts as missed.
PUNCTUAL = 60.0
# If the server starts a firing later than this, we assume an outage and not a backlog.
_LONGEST_START = 3600.0


@lru_cache(maxsize=1024)
def _times(expression: str, tz: str, minute: int, count: int) -> tuple[float, ...]:
    found = next_times(expression, tz, datetime.fromtimestamp(60 * minute, UTC))
    return tuple(at.timestamp() for at in islice(found, count))


@dataclass(slots=True, kw_only=True)
class CronRecord:
    """A cron job's call and options, as its Schedule stores them."""

    v: Literal[1] = 1
    kind: Literal["cron"] = "cron"
    id: str
    call: CallData
    queue: str
    priority: int
    options: Layers
    # This is a digest of the first add's arguments, or None if a key option was given.
    first: str | None
    # This is the `key_by` that was given to `add`, if any.
    key_by: list[str] | None = None
    # This token changes when the cron job is removed and added anew.
    life: str
    # This is "always" if every worker adds the cron job as it starts, "switched" if `add` switched
    # on a declaration with `enabled=False`, and None if the schedule was given to `add`.
    declared: Literal["always", "switched"] | None = None
    call_updated: bool = False
    paused_at: float | None = None
    headers: Headers = field(default_factory=dict)

    def times(self, after: float, count: int) -> list[float]:
        """Return the times of the next `count` firings after the time `after`."""
        settings = self.options.settings
        # Firings are on whole minutes, so a thousand tenants with one expression share one answer.
        return list(_times(settings.cron, settings.tz, int(after // 60), count))

    def added_again(self, new: "CronRecord") -> "CronRecord":
        """Return the record after a second `add`.

        An `add` from a service that lacks the code leaves the declared options and arguments
        unchanged.
        """
        knows = new.declared or not self.declared
        options = self.options.with_added(new.options if knows else new.options.with_declared({}))
        restates = new.declared and not self.call_updated and new.first in (None, self.first)
        call = new.call if restates else self.call
        after = replace(self, call=call, options=options, declared=new.declared or self.declared)
        if new.declared == "always":
            # Such a cron job cannot be removed and added anew, so its queue and priority follow its
            # declaration.
            after.queue, after.priority = new.queue, new.priority
        return after

    def after_command(self, command: Command) -> "CronRecord":
        match command.verb:
            case "pause":
                return replace(self, paused_at=command.time)
            case "resume":
                return replace(self, paused_at=None)
            case "update":
                return replace(
                    self,
                    options=self.options.with_updated(command.changes),
                    call=command.call or self.call,
                    call_updated=self.call_updated or command.call is not None,
                )
        return self

    def job(self, at: float, life: str) -> JobRecord:
        """Return the record of one run, which is then treated like a queued job."""
        return JobRecord(
            root=self.id,
            name=self.call.name,
            items=[(0, self.call.args, self.call.kwargs)],
            queue=self.queue,
            priority=self.priority,
            options=self.options.overrides,
            at=self.time_meant(at),
            life=life,
            headers=self.headers,
        )

    def is_firing(self, at: float) -> bool:
        """Whether the schedule fires at this time. If not, the run was started by `run_now`."""
        return self.times(at - 1, 1) == [at]

    def dropped_since(self, log: FiringLog, totals: Drops) -> Drops:
        """Count, by reason, the firings that the server has dropped since the one with this log."""
        drops = log.dropped_since(totals)
        count = drops.get(OVERLAPPED, 0) if log.began_at else 0
        return log.explain(drops, self.times(log.scheduled_at or log.at, count))

    def time_to_trigger(self, at: float) -> float:
        """Return the time to give Temporal for a `run_now`, in whole seconds.

        A run that is asked for at a firing's own time would be taken for that firing, and be
        skipped as missed. So it goes one second later, and `time_meant` takes that second back.
        """
        second = int(at)
        return second + 1 if self.is_firing(second) else second

    def time_meant(self, nominal: float) -> float:
        """Undo the shift that `time_to_trigger` may have made."""
        return nominal - 1 if self.is_firing(nominal - 1) else nominal

    @property
    def server_overlap(self) -> Overlap:
        """The overlap policy to give the Schedule.

        The server's "skip" would drop missed firings too. If those must be made up, we have the
        server queue every firing, and `Firing.reason_to_skip` drops the ones that overlapped.
        """
        settings = self.options.settings
        makes_up = settings.missed == "all" and settings.overlap == "skip"
        return "queue" if makes_up else settings.overlap

    def is_blocked_since(self, began: float, now: float) -> bool:
        """Whether a run that started at `began` has kept two later firings from running."""
        if self.options.settings.overlap == "allow":
            return False
        return sum(at <= now for at in self.times(began, 2)) == 2

    def entry(
        self, now: float, runs: int, last: JobHeartbeat | None, live: Heartbeat | None, open: bool
    ) -> Entry:
        """Return the cron job's entry.

        `last` has the details of the latest run, and `open` says that this run has not ended.
        `live` is its heartbeat, while a worker holds it.
        """
        settings, last = self.options.settings, last or JobHeartbeat()
        state: State = "waiting"
        upcoming = self.times(now, 1)
        if self.paused_at is not None:
            state, upcoming = "paused", []
        elif live and not live.waiting:
            state = "running"
        elif open and last.attempts.last_run:
            state = "retrying"
        attempts = last.attempts
        trouble, error = diagnose(
            attempts.trouble, attempts.error, attempts.losses, live or Heartbeat()
        )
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
            last_error=error,
            runs=runs,
            progress=last.progress,
            trouble=trouble if open else None,
        )


@dataclass(slots=True, kw_only=True)
class Firing:
    """What a cron job's workflow hands to the worker."""

    v: Literal[1] = 1
    kind: Literal["firing"] = "firing"
    cron: CronRecord
    # These are the time that the firing is for, and the time at which the server started its
    # workflow.
    at: float
    started: float
    # The schedule's earlier runs kept it busy between these two times.
    busy: tuple[float, float]
    # This is the previous firing's log. It is empty for the first firing, and None if the previous
    # one kept no log.
    previous: FiringLog | None = None

    def reason_to_skip(self, now: float) -> str | None:
        """Return why `overlap` or `missed` drops this firing, or None if it should run.

        Call this only once, when a worker first gets the firing.
        """
        cron, settings = self.cron, self.cron.options.settings
        if not cron.is_firing(self.at):
            return None
        if self._overlapped and settings.overlap != "allow":
            return OVERLAPPED if settings.overlap == "skip" else None
        if settings.missed == "skip" and self._was_missed(now):
            return MISSED
        # With overlap="skip" the server has dropped the later firings, so this one stands for them.
        if settings.missed == "once" and settings.overlap != "skip":
            later = cron.times(self.at, 1)
            if later and later[0] + settings.jitter <= now:
                return "a later firing stands for it"
        return None

    def _was_missed(self, now: float) -> bool:
        """Whether the firing is too late to run.

        The server starts only so many firings a second, and that delay does not count. The server
        itself drops the firings that it missed while it was down.
        """
        waited_behind_another = self.previous is None or self.previous.ended_at > self.at
        if waited_behind_another or self.started - self.at > _LONGEST_START:
            return now - self.at > PUNCTUAL + self.cron.options.settings.jitter
        return now - self.started > PUNCTUAL

    @property
    def may_follow_a_gap(self) -> bool:
        """Whether the server may have dropped firings since the last one.

        Only then is it worth reading the server's counts.
        """
        return self.previous is None or bool(self._gap_times(1))

    def begin_log(self, totals: Drops) -> FiringLog:
        """Start this firing's log.

        If `may_follow_a_gap` is true, `totals` must be the server's counts of dropped firings.
        """
        previous = self.previous or FiringLog(runs=None, dropped=totals)
        gap_times = self._gap_times(sum(previous.dropped_since(totals).values()))
        log = previous.begin_next(self.at, gap_times, totals)
        if self.cron.is_firing(self.at):
            log.scheduled_at = self.at
        return log

    def _gap_times(self, most: int) -> list[float]:
        """Return up to `most` times at which the schedule was due since the previous firing."""
        last = self.previous.scheduled_at if self.previous else None
        return [at for at in self.cron.times(last, most) if at < self.at] if last and most else []

    def step(self, latest: CronRecord | None, *, has_run: bool) -> Literal["run", "wait", "drop"]:
        """Decide what to do before an attempt.

        `latest` is the cron job as it is now, or None if it is gone.

        A pause drops a firing that has not run yet, and holds back the retries of one that has.
        Only a `run_now` that came after the pause gets through.
        """
        if latest is None or latest.life != self.cron.life:
            return "drop"
        paused_at = latest.paused_at
        if paused_at is None or (self.started >= paused_at and not latest.is_firing(self.at)):
            return "run"
        return "wait" if has_run else "drop"

    def busy_after(self, began: float, now: float) -> tuple[float, float]:
        """Return `busy` for the next firing.

        If this firing waited behind another, the two count as one span.
        """
        return (self.busy[0] if self._overlapped else began), now

    @property
    def _overlapped(self) -> bool:
        return self.busy[0] < self.at <= self.busy[1]
