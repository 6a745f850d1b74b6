"""A batch on the virtual clock, where each job is a record of its own and can simply be counted."""

from dataclasses import dataclass, field

from nextcall.model.current import BatchResult
from nextcall.model.jobs.batches import BatchRecord, Seal
from nextcall.model.views import show
from nextcall.model.views.found import FoundBatch


@dataclass
class OpenBatch:
    record: BatchRecord
    seal: Seal | None = None
    # These are the ids of its jobs that have not ended.
    remaining: set[str] = field(default_factory=set)
    dead: int = 0
    removed: int = 0

    @property
    def result(self) -> BatchResult | None:
        """The batch's result, or None until it has ended."""
        if self.seal is None or self.seal.error or self.remaining:
            return None
        total = self.seal.total
        return BatchResult(self.record.id, total, total - self.dead - self.removed, self.dead)

    def found(self) -> FoundBatch:
        total, error = (self.seal.total, self.seal.error) if self.seal else (None, None)
        entry = show.open_batch(self.record, total, len(self.remaining), error)
        return FoundBatch(self.record.id, [entry], self.record)
