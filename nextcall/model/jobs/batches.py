"""A batch: many jobs, and one more that is added once they have all ended.

The jobs report to nobody. The batch goes through the records that hold them, waits for each to
close, and then goes on to the parts that it handed on. A closed record never changes, so each job
is counted once, whatever was repeated. Last, it goes through the dead jobs that were resumed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from nextcall.model.current import BatchResult
from nextcall.model.jobs.record import JobRecord

# This takes the place of the function's name in a batch's id.
BATCH_NAME = "nextcall.batch"


@dataclass(slots=True)
class Seal:
    """What a batch's producer writes once it has stored all the jobs, or has given up."""

    total: int
    # The names of the records that hold the jobs: an id, and for a keyed job a space and its run
    # id. For one that had no activity yet, its `life` and the time take the run id's place.
    # A dead job that keeps the key has the word "dead" in that place.
    roots: list[str]
    # If the producer gave up, this says why.
    error: str | None = None


@dataclass(frozen=True, slots=True)
class RecordState:
    """What has become of the jobs of one record so far."""

    # While the record is open, these are the id that an export would give to its remaining jobs,
    # and the number of those jobs.
    open_as: str | None = None
    remaining: int = 0
    dead: int = 0
    removed: int = 0
    expired: int = 0
    # Whether it has passed the namespace's retention, so that we know nothing of it.
    is_missing: bool = False
    # The ids of the records that took over some of its jobs.
    part_ids: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class BatchCount:
    """How far a batch has got in counting its jobs."""

    # How many of the seal's roots have been counted, and which of their parts have not.
    roots_begun: int = 0
    parts: tuple[str, ...] = ()
    dead: int = 0
    removed: int = 0
    expired: int = 0
    # Whether any record was missing.
    has_gaps: bool = False
    # The total is copied here once all jobs are counted, because the seal is then deleted.
    total: int | None = None

    def next_name(self, seal: Seal) -> str | None:
        if self.parts:
            return self.parts[-1]
        return seal.roots[self.roots_begun] if self.roots_begun < len(seal.roots) else None

    def after(self, state: RecordState) -> "BatchCount":
        """Return the count after the record that `next_name` named has closed."""
        begun, parts = self.roots_begun + (not self.parts), (*self.parts[:-1], *state.part_ids)
        return replace(self.plus([state]), roots_begun=begun, parts=parts)

    def plus(self, states: Sequence[RecordState]) -> "BatchCount":
        return replace(
            self,
            dead=self.dead + sum(state.dead for state in states),
            removed=self.removed + sum(state.removed for state in states),
            expired=self.expired + sum(state.expired for state in states),
            has_gaps=self.has_gaps or any(state.is_missing for state in states),
        )

    def uncounted(self, seal: Seal) -> list[str]:
        return [*self.parts, *seal.roots[self.roots_begun :]]

    def result(self, id: str, total: int) -> BatchResult:
        finished = total - self.dead - self.removed - self.expired
        return BatchResult(id, total, finished, self.dead, self.expired)


@dataclass(slots=True, kw_only=True)
class Batch:
    then: JobRecord | None
    then_delay: float = 0
    # The producer stores the seal separately. It is in this field only after an export.
    seal: Seal | None = None
    count: BatchCount = field(default_factory=BatchCount)


@dataclass(slots=True, kw_only=True)
class BatchRecord(JobRecord):
    """A batch's own record. It waits on a queue as a job does, and runs no function."""

    batch: Batch

    def then_after(self, result: BatchResult, now: float) -> JobRecord | None:
        then, at = self.batch.then, now + self.batch.then_delay
        return replace(then, at=at, after_batch=result) if then else None

    def sealed(self, seal: Seal, count: BatchCount) -> "BatchRecord":
        return replace(self, batch=replace(self.batch, seal=seal, count=count))
