"""A batch on the virtual clock, where each job is a record of its own and can simply be counted."""

from dataclasses import dataclass, field

from nextcall.model.current import BatchResult
from nextcall.model.jobs.batches import BatchCount, BatchRecord, RecordState, Seal
from nextcall.model.jobs.heartbeats import Ended
from nextcall.model.views import show
from nextcall.model.views.found import FoundBatch


@dataclass
class OpenBatch:
    record: BatchRecord
    seal: Seal | None = None
    # The ids of its jobs that have not ended.
    remaining: set[str] = field(default_factory=set)
    count: BatchCount = field(default_factory=BatchCount)

    def note_end(self, id: str, ended: Ended | None) -> None:
        """`ended` is None for a job that was removed."""
        self.remaining.remove(id)
        state = RecordState(removed=1)
        if ended:
            state = RecordState(dead=bool(ended.dead), expired=len(ended.heartbeat.expired))
        self.count = self.count.plus([state])

    def note_resumed(self, id: str) -> None:
        self.remaining.add(id)
        self.count = self.count.plus([RecordState(dead=-1)])

    @property
    def result(self) -> BatchResult | None:
        """The batch's result, or None until it has ended."""
        if self.seal is None or self.seal.error or self.remaining:
            return None
        return self.count.result(self.record.id, self.seal.total)

    def found(self) -> FoundBatch:
        total, error = (self.seal.total, self.seal.error) if self.seal else (None, None)
        entry = show.open_batch(self.record, total, len(self.remaining), error)
        return FoundBatch(self.record.id, [entry], self.record)
