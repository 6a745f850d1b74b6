"""A cron job's record, and the times of its firings."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from typing import Annotated, Literal

from pydantic import Field

from nextcall.base.errors import InvalidError
from nextcall.calls.call import CallData
from nextcall.model.commands import Command
from nextcall.model.crons.crontimes import next_times
from nextcall.model.crons.log import OVERLAPPED, Drops, FiringLog
from nextcall.model.current import Headers
from nextcall.model.jobs.record import JobRecord
from nextcall.model.options import Layers, Overlap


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
    # A digest of the first add's arguments, or None if a key option was given.
    first: str | None
    # The `key_by` that was given to `add`, if any.
    key_by: list[str] | None = None
    # A token that changes when the cron job is removed and added anew.
    life: str
    # "always" if every worker adds the cron job as it starts, "switched" if `add` switched on a
    # declaration with `enabled=False`, and None if the schedule was given to `add`.
    declared: Literal["always", "switched"] | None = None
    call_updated: bool = False
    paused_at: float | None = None
    # The end of the last pause. Only the Schedule's note stores it.
    resumed_at: Annotated[float, Field(exclude=True)] = field(default=0, compare=False)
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
            case "resume" if self.paused_at is not None:
                return replace(self, paused_at=None, resumed_at=command.time)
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

    def dropped_since(self, log: FiringLog, totals: Drops, created: float = 0) -> Drops:
        """Count, by reason, the firings that the server has dropped since the one with this log.

        That one may have been for a time before the schedule was `created`.
        """
        drops = log.dropped_since(totals)
        count = drops.get(OVERLAPPED, 0) if log.began_at else 0
        return log.explain(drops, self.times(max(log.scheduled_at or log.at, created), count))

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

    def already_running(self) -> InvalidError:
        """Return the error for a second open run for one time, which Temporal would drop."""
        return InvalidError(f"{self.id} has a run for that time which has not ended; wait for it")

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
        """Whether a run that started at `began` has kept two later firings from running.

        A paused schedule has no firings, so the count begins anew when it is resumed.
        """
        if self.options.settings.overlap == "allow" or self.paused_at is not None:
            return False
        return sum(at <= now for at in self.times(max(began, self.resumed_at), 2)) == 2
