"""Writes, reads and checks the records that are stored."""

from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import compress
from typing import Annotated, Any, Protocol, TypeVar

import pydantic

from nextcall.model import ids, options
from nextcall.model.agents import AgentRecord
from nextcall.model.arguments import reasons
from nextcall.model.batches import BatchCount, Seal
from nextcall.model.calls import CallData
from nextcall.model.commands import Command
from nextcall.model.crons import CronRecord
from nextcall.model.entries import Entry, Selection
from nextcall.model.errors import InvalidError
from nextcall.model.firings import Drops, FiringLog
from nextcall.model.jobs import JobRecord
from nextcall.model.limits import ERROR_CHARS
from nextcall.model.runs import Ran
from nextcall.model.text import one_line
from nextcall.model.times import utc

Record = Annotated[AgentRecord | CronRecord | JobRecord, pydantic.Field(discriminator="kind")]

_T = TypeVar("_T")


adapter: Callable[[Any], pydantic.TypeAdapter[Any]] = cache(pydantic.TypeAdapter)


def dump(value: object) -> bytes:
    """Return the JSON to store. A field with an alias is stored under that alias."""
    return adapter(type(value)).dump_json(value, by_alias=True)


def load(shape: type[_T] | Any, data: bytes | str) -> _T:
    """Parse stored JSON. Unknown fields are ignored, so that a release can be rolled back."""
    try:
        loaded: _T = adapter(shape).validate_json(data)
    except pydantic.ValidationError as error:
        raise InvalidError(f"not a record that this nextcall can read: {reasons(error)}") from None
    return loaded


def is_batch(record: object) -> bool:
    return isinstance(record, JobRecord) and record.batch is not None


def check(record: AgentRecord | CronRecord | JobRecord) -> None:
    """Refuse a record that has the right fields, but values that we would never write."""
    if isinstance(record, JobRecord) and not (record.items and ids.parse(record.root)):
        raise InvalidError("a job needs an id and a call")
    if ids.parse(record.id) is None:
        raise InvalidError(f"{record.id!r} is not an id")
    merged = record.options if isinstance(record, JobRecord) else record.options.merged
    stored = options.for_runs(merged)
    options.check("job", {"expires": stored.pop("expires", None)}, frozenset({"expires"}))
    # A job that was a cron run has its schedule's options too.
    options.check("agent" if record.kind == "agent" else "cron", stored, frozenset(merged))


def check_same(known: AgentRecord | CronRecord, new: AgentRecord | CronRecord) -> None:
    """Refuse a second `add` that has other arguments and no key option.

    We cannot tell whether it means the same entry or another one.
    """
    ended = isinstance(known, AgentRecord) and known.ended
    if not ended and None not in (known.first, new.first) and known.first != new.first:
        raise InvalidError(
            f"{known.id} was first added with other arguments; pass key= or key_by= "
            "to say whether this is the same entry, or change it with update(call=)"
        )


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
        """Say in its running entries which worker has them, and since when."""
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
        held = list(map(matches, self.entries))
        if all(held) or not any(held):
            return self if any(held) else None
        assert isinstance(self.record, JobRecord)
        pack, others = self.record, [not one for one in held]
        return replace(
            self,
            record=pack.only(list(compress(pack.items, held))),
            entries=list(compress(self.entries, held)),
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


@dataclass
class QueueStatus:
    name: str
    workers: list[str] = field(default_factory=list)
    backlog: int = 0
    oldest_wait: float = 0
    paused: bool = False


class Store(Protocol):
    """The place that keeps records. That is Temporal, or memory in tests."""

    # This says whether what is stored outlives this process.
    durable: bool

    def now(self) -> float: ...

    async def put(self, record: Record, *, pack: bool = False) -> str:
        """Store a record, or add it again, and return its id.

        With `pack`, a job may join a pack and so get another id.
        """

    async def checkpoint(self, record: Record) -> str:
        """Return a token for what last happened under the record's id, to pass to `put_once`."""

    async def put_once(self, record: Record, checkpoint: str) -> None:
        """Like `put`, but a repeat with the same checkpoint does nothing, however late."""

    async def open_batch(self, batch: JobRecord) -> bool:
        """Store a batch, before its jobs. Return False if a batch with its key is open."""

    async def put_member(self, jobs: JobRecord) -> str:
        """Store jobs of a batch, and return the name under which its seal should list them."""

    async def note_producer_alive(self, batch: JobRecord) -> None:
        """Record that the batch's jobs are still being added."""

    async def seal_batch(self, batch: JobRecord, seal: Seal) -> None: ...

    async def read(self, id: str) -> Found | None: ...

    def changes(self, id: str) -> AsyncGenerator[None, None]:
        """Yield whenever the entry may have ended. Stop if nothing can change any more."""

    async def scan(
        self, kinds: Sequence[str], selection: Selection, *, thorough: bool = False
    ) -> list[Found]:
        """Return the records that match the selection, and possibly others.

        With `thorough`, include even those that were only just added.
        """

    async def send(self, record: AgentRecord | CronRecord, command: Command) -> bool:
        """Apply a command to an agent or a cron job. Return False if it is gone."""

    async def drop(self, found: Found) -> bool:
        """Remove queued jobs, or something unreadable. Return False if it has ended already."""

    async def revive(self, found: Found) -> bool:
        """Resume dead jobs.

        If a job with the same key is open, leave the job dead and return False.
        """

    async def runs(self, id: str, last: int) -> list[Ran] | None:
        """Return an entry's latest runs, newest first, or None if the id is unknown."""

    async def queue(self, name: str) -> QueueStatus: ...

    async def served_queues(self) -> set[str]:
        """Return the queues that have a worker, as far as the store knows."""

    async def is_paused(self, queue: str) -> bool:
        """Whether this very queue has been paused."""

    async def should_be_paused(self, queue: str) -> bool:
        """Like `is_paused`, but also obey a later "*" that did not know of this queue."""

    async def set_paused(self, queue: str, paused: bool) -> None:
        """Pause or resume a queue.

        The state of "*" applies to each queue that is not set afterwards.
        """

    async def differs(self, found: Found) -> bool:
        """Whether the stored schedule fires at other times than the record says."""
