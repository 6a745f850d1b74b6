"""A batch on the virtual clock, where each job is a record of its own and can simply be counted."""

from dataclasses import dataclass, field

from nextcall.model.jobs.batches import BatchResult, Seal, open_entry
from nextcall.model.jobs.record import JobRecord
from nextcall.model.views.found import Found


@dataclass
class OpenBatch:
    record: JobRecord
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

    def found(self) -> Found:
        (entry,) = self.record.entries()
        total, error = (self.seal.total, self.seal.error) if self.seal else (None, None)
        return Found(self.record, [open_entry(entry, total, len(self.remaining), error)])
