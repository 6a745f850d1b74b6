"""What reading a store returns: a record, its entries, and what the store knows about it."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

from nextcall.base.limits import ERROR_CHARS
from nextcall.base.text import one_line
from nextcall.base.times import utc
from nextcall.calls.call import CallData
from nextcall.model import ids
from nextcall.model.agents.record import AgentRecord
from nextcall.model.crons.log import Drops, FiringLog
from nextcall.model.crons.record import CronRecord
from nextcall.model.jobs.batches import BatchCount, BatchRecord
from nextcall.model.jobs.lines import Line
from nextcall.model.jobs.record import DeadJobs, JobRecord
from nextcall.model.views.entries import Entry


@dataclass
class Found:
    """What is stored under one id. It has no entry if it was removed, and a pack has several."""

    id: str
    entries: list[Entry]

    @property
    def is_live(self) -> bool:
        """Whether it is neither finished nor removed. A dead job is live: it can be resumed."""
        return bool(self.entries) and self.entries[0].state != "finished"

    @property
    def has_its_key(self) -> bool:
        """Whether an `add` with the same key would meet this entry."""
        return self.is_live

    def filtered(self, matches: Callable[[Entry], bool]) -> Self | None:
        """Keep only the entries that pass the test. Return None if none does."""
        return self if any(map(matches, self.entries)) else None

    @property
    def life(self) -> str | None:
        """The token that tells an agent or a job from the others that have had its id."""
        return None

    def is_same_as(self, other: "Found | None") -> bool:
        return other is not None and other.life == self.life

    def waits_behind(self, other: "Found | None") -> bool:
        """Whether this job is in the line of the one that has its key now."""
        line = other.line if isinstance(other, FoundJobs) else None
        return bool(line and line.has(self.life or ""))

    def belongs_to(self, batch: BatchRecord) -> bool:
        return False

    def note_holder(self, since: float, worker: str) -> None:
        """Record in its running entries which worker runs them, and since when."""
        self.entries = [
            replace(one, running_since=utc(since), worker=worker) if one.state == "running" else one
            for one in self.entries
        ]


@dataclass
class FoundAgent(Found):
    record: AgentRecord

    @property
    def life(self) -> str:
        return self.record.life


@dataclass
class FoundCron(Found):
    record: CronRecord
    # The store's own description of the schedule, which `Store.differs` needs.
    described: Any = None
    # Since when its open run has been waiting for a worker.
    waiting_since: float | None = None
    # What `status` shows in place of the entry's last error.
    complaint: str | None = None
    # Whether it has lost firings to a full buffer since it was last resumed.
    has_overflowed: bool = False

    def note_skips(self, log: FiringLog, dropped_since: Drops, *, are_recent: bool) -> None:
        """Put the count of skipped firings into the entry.

        `dropped_since` counts those that the server dropped after `log` was written.
        """
        self.entries = [replace(self.entries[0], skipped=log.skipped + sum(dropped_since.values()))]
        if are_recent and log.keeps_skipping(dropped_since):
            self.report_skipping(
                "its latest firings were skipped again and again; see `nextcall runs`"
            )

    def report_skipping(self, why: str) -> None:
        """Have `status` report the skipped firings, unless the cron job has some other trouble."""
        if self.entries[0].trouble in (None, "skipping"):
            self.entries, self.complaint = [replace(self.entries[0], trouble="skipping")], why


@dataclass
class FoundJobs(Found):
    """A job, or the jobs that a pack has left. A pack keeps its `id` as its jobs get done."""

    record: JobRecord
    # The store's token for these very jobs, since a key may be used again.
    run_id: str = ""
    # Whether a worker holds the record.
    is_held: bool = False
    # Whether it was removed, and is only here because a run has not ended.
    is_removed: bool = False
    # The ids of the jobs that a worker has taken out of the pack for `remove`.
    taken_out: list[str] = field(default_factory=list)
    part_ids: list[str] = field(default_factory=list)
    # If only some of a pack's jobs were selected, these are the others. A verb must leave them be.
    rest: JobRecord | None = None
    # What else waits for the job's id, and whether `remove` must leave that be.
    line: Line | None = None
    keeps_line: bool = False
    # Whether it stands for all jobs with its key, as when `wait` is given the id of appended ones.
    is_whole_key: bool = False

    @property
    def life(self) -> str:
        return self.record.life

    def is_same_as(self, other: Found | None) -> bool:
        return other is not None and (self.is_whole_key or other.life == self.life)

    def belongs_to(self, batch: BatchRecord) -> bool:
        return self.record.member_of == batch.life

    @property
    def takes_line(self) -> bool:
        """Whether removing it also removes the jobs behind it."""
        return not self.keeps_line and not isinstance(self, FoundDead)

    @property
    def may_be_paused(self) -> bool:
        return not isinstance(self, FoundBatch) and any(map(_waits_in_a_group, self.entries))

    def note_paused_groups(self, pause_keys: Container[str]) -> None:
        self.entries = [
            replace(entry, state="paused", next_run=None)
            if _waits_in_a_group(entry) and ids.pause_key(entry.group or "") in pause_keys
            else entry
            for entry in self.entries
        ]

    def filtered(self, matches: Callable[[Entry], bool]) -> Self | None:
        selected = list(map(matches, self.entries))
        if all(selected) or not any(selected):
            return self if any(selected) else None
        pack, others = self.record, [not one for one in selected]
        return replace(
            self,
            record=pack.only(list(compress(pack.items, selected))),
            entries=list(compress(self.entries, selected)),
            rest=pack.only(list(compress(pack.items, others))),
        )


@dataclass
class FoundDead(FoundJobs):
    record: DeadJobs
    # The ids of the pack's jobs that were resumed or removed alone.
    tombstones: list[str] = field(default_factory=list)
    # If the dead job has a line, this stands for that in a list of the jobs that are not dead.
    waiting: FoundJobs | None = None

    @property
    def has_its_key(self) -> bool:
        """A job that has died frees its key, unless its line keeps that for it."""
        return bool(self.line and self.line.is_held_by_dead)


@dataclass
class FoundBatch(FoundJobs):
    record: BatchRecord
    # How far a worker has counted its jobs.
    count: BatchCount | None = None


@dataclass
class Unreadable(Found):
    """Stands for what is stored under one of our ids and cannot be read. It can be removed."""

    why: str

    @classmethod
    def of(cls, id: str, why: str) -> "Unreadable":
        parsed = ids.of(id)
        kind: Any = "job" if parsed.kind == "dead" else parsed.kind
        entry = Entry.of(
            id,
            kind,
            CallData(parsed.name),
            queue="",
            state="dead" if parsed.kind == "dead" else "waiting",
            last_error=one_line(f"it cannot be read: {why}", ERROR_CHARS),
            trouble="unknown",
        )
        return cls(id, [entry], why)


def _waits_in_a_group(entry: Entry) -> bool:
    return entry.group is not None and entry.state in ("waiting", "retrying")


def found_jobs(id: str, entries: Iterable[Entry], record: JobRecord) -> FoundJobs:
    """Return the kind of `FoundJobs` that fits the record."""
    if isinstance(record, DeadJobs):
        return FoundDead(id, list(entries), record)
    if isinstance(record, BatchRecord):
        return FoundBatch(id, list(entries), record)
    return FoundJobs(id, list(entries), record)


def once_each(found: Iterable[Found], kinds: Sequence[str]) -> list[Found]:
    """Return what a scan for these kinds has read, without repeats and without other kinds.

    Both can occur, because reading a job that has just died gives its dead job.
    """
    found = list(found)
    found += [one.waiting for one in found if isinstance(one, FoundDead) and one.waiting]
    return list({one.id: one for one in found if ids.of(one.id).kind in kinds}.values())
