"""A batch: many jobs, and one more that is added once they have all ended.

The jobs report to nobody. The batch goes through the records that hold them, waits for each to
close, and then goes on to the parts that it handed on. A closed record never changes, so each job
is counted once, whatever was repeated.
"""

from dataclasses import dataclass, replace

from nextcall.model.outcomes import Progress
from nextcall.model.views.entries import Entry

# This takes the place of the function's name in a batch's id.
BATCH_NAME = "nextcall.batch"


@dataclass(frozen=True, slots=True)
class BatchResult:
    """The value of `current().batch`.

    A job that was removed counts as neither finished nor dead.
    """

    id: str
    total: int
    finished: int
    dead: int


@dataclass(slots=True)
class Seal:
    """What a batch's producer writes once it has stored all the jobs, or has given up."""

    total: int
    # These name the records that hold the jobs: an id, and for a keyed job a space and its run id.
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
    # These are the ids of the records that took over some of its jobs.
    part_ids: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class BatchCount:
    """How far a batch has got in counting its jobs."""

    # These say how many of the seal's roots have been counted, and which of their parts have not.
    roots_begun: int = 0
    parts: tuple[str, ...] = ()
    dead: int = 0
    removed: int = 0
    # The total is copied here once all jobs are counted, because the seal is then deleted.
    total: int | None = None

    def next_name(self, seal: Seal) -> str | None:
        if self.parts:
            return self.parts[-1]
        return seal.roots[self.roots_begun] if self.roots_begun < len(seal.roots) else None

    def after(self, state: RecordState) -> "BatchCount":
        """Return the count after the record that `next_name` named has closed."""
        return BatchCount(
            roots_begun=self.roots_begun + (not self.parts),
            parts=(*self.parts[:-1], *state.part_ids),
            dead=self.dead + state.dead,
            removed=self.removed + state.removed,
        )

    def uncounted(self, seal: Seal) -> list[str]:
        return [*self.parts, *seal.roots[self.roots_begun :]]

    def result(self, id: str, total: int) -> BatchResult:
        return BatchResult(id, total, total - self.dead - self.removed, self.dead)


def open_entry(entry: Entry, total: int | None, remaining: int, abandoned: str | None) -> Entry:
    """Return the entry of a batch that has not ended.

    `total` is None while its jobs are being added.
    """
    entry = replace(entry, next_run=None, last_error=None, trouble=None, runs=0)
    if abandoned:
        why = f"{abandoned}, so its `then` will not run; remove the batch, and add it again"
        return replace(entry, state="waiting", trouble="abandoned", last_error=why)
    done = 0 if total is None else max(total - remaining, 0)
    return replace(entry, state="running" if done else "waiting", progress=Progress(done, total))
