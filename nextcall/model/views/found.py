"""What reading a store returns: a record, its entries, and what the store knows about it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

from nextcall.base.limits import ERROR_CHARS
from nextcall.base.text import one_line
from nextcall.base.times import utc
from nextcall.calls.call import CallData
from nextcall.model import ids
from nextcall.model.crons.log import Drops, FiringLog
from nextcall.model.jobs.batches import BatchCount
from nextcall.model.jobs.record import JobRecord
from nextcall.model.records import Record, is_batch
from nextcall.model.views.entries import Entry


@dataclass(frozen=True)
class Unreadable:
    """Stands for what is stored under one of our ids and cannot be read. It can be removed."""

    id: str
    why: str

    def entry(self) -> Entry:
        id = ids.of(self.id)
        kind: Any = "job" if id.kind == "dead" else id.kind
        return Entry.of(
            self.id,
            kind,
            CallData(id.name),
            queue="",
            state="dead" if id.kind == "dead" else "waiting",
            last_error=one_line(f"it cannot be read: {self.why}", ERROR_CHARS),
            trouble="unknown",
        )


@dataclass
class Found:
    """A record and its entries: several for a pack, and none for an agent that was removed."""

    record: Record | Unreadable
    entries: list[Entry]
    # If a cron job's open run is waiting for a worker, this says since when.
    waiting_since: float | None = None
    # This is the id that the record is stored under. A pack keeps that id as its jobs get done.
    id: str = ""
    # These are the ids of the parts that a pack has handed on.
    part_ids: list[str] = field(default_factory=list)
    # This is the store's own description of a schedule, which `Store.differs` needs.
    described: Any = None
    # `status` shows this text in place of the entry's last error.
    complaint: str | None = None
    # This says whether a cron job has lost firings to a full buffer since it was last resumed.
    has_overflowed: bool = False
    # This says whether a worker holds the record.
    is_held: bool = False
    # If only some of a pack's jobs were selected, this has the others. A verb must leave those
    # unchanged.
    rest: JobRecord | None = None
    # For a pack of dead jobs, these are the ids of the jobs that were resumed or removed alone.
    tombstones: list[str] = field(default_factory=list)
    # For a batch, this says how far a worker has counted its jobs.
    count: BatchCount | None = None

    def __post_init__(self) -> None:
        self.id = self.id or self.record.id

    def note_skips(self, log: FiringLog, dropped_since: Drops, *, are_recent: bool) -> None:
        """Put a cron job's count of skipped firings into its entry.

        `dropped_since` counts those that the server dropped after `log` was written.
        """
        self.entries = [replace(self.entries[0], skipped=log.skipped + sum(dropped_since.values()))]
        if are_recent and log.keeps_skipping(dropped_since):
            self.report_skipping(
                "its latest firings were skipped again and again; see `nextcall runs`"
            )

    def note_holder(self, since: float, worker: str) -> None:
        """Record in its running entries which worker runs them, and since when."""
        self.entries = [
            replace(one, running_since=utc(since), worker=worker) if one.state == "running" else one
            for one in self.entries
        ]

    def report_skipping(self, why: str) -> None:
        """Have `status` report a cron job's skipped firings, unless it has some other trouble."""
        if self.entries[0].trouble in (None, "skipping"):
            self.entries, self.complaint = [replace(self.entries[0], trouble="skipping")], why

    def filtered(self, matches: Callable[[Entry], bool]) -> "Found | None":
        """Keep only the entries that pass the test. Return None if none does."""
        selected = list(map(matches, self.entries))
        if all(selected) or not any(selected):
            return self if any(selected) else None
        assert isinstance(self.record, JobRecord)
        pack, others = self.record, [not one for one in selected]
        return replace(
            self,
            record=pack.only(list(compress(pack.items, selected))),
            entries=list(compress(self.entries, selected)),
            rest=pack.only(list(compress(pack.items, others))),
        )

    @property
    def is_batch(self) -> bool:
        return is_batch(self.record)

    @property
    def member_of(self) -> str | None:
        return self.record.member_of if isinstance(self.record, JobRecord) else None

    @property
    def is_live(self) -> bool:
        """Whether it is neither finished nor removed.

        A dead job is live, since it can be resumed.
        """
        return bool(self.entries) and self.entries[0].state != "finished"


def once_each(found: Iterable[Found], kinds: Sequence[str]) -> list[Found]:
    """Return what a scan for these kinds has read, without repeats and without other kinds.

    Both can occur, because reading a job that has just died gives its dead job.
    """
    return list({one.id: one for one in found if ids.of(one.id).kind in kinds}.values())
