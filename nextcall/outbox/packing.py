"""Joins the unkeyed jobs of a transaction into packs.

Each `add` writes a row of its own, so that a savepoint can roll it back. The job gets its place in
a pack at that moment, and with it the id that `add` returns. The sender joins the rows that remain.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from nextcall.base.limits import PACK_BYTES, PACK_JOBS
from nextcall.model.jobs.record import JobRecord
from nextcall.model.records import Record
from nextcall.outbox.table import Row

# One transaction fills at most this many packs at a time, which bounds its memory.
_OPEN_PACKS = 1000


@dataclass
class _OpenPack:
    root: str
    jobs: int = 0


class Places:
    """Gives out places in packs. None is given twice, even if its row was rolled back."""

    def __init__(self) -> None:
        self._packs: dict[Hashable, _OpenPack] = {}

    def assign(self, record: Record) -> None:
        if not isinstance(record, JobRecord) or not record.packable:
            return
        if len(self._packs) >= _OPEN_PACKS:
            self._packs.clear()
        likeness = record.likeness
        pack = self._packs.get(likeness)
        if pack is None or pack.jobs + len(record.items) > PACK_JOBS:
            pack = self._packs[likeness] = _OpenPack(record.root)
        record.root = pack.root
        record.items = [(place, *item[1:]) for place, item in enumerate(record.items, pack.jobs)]
        pack.jobs += len(record.items)


@dataclass
class Message:
    """One record to store, and the rows that it stands for."""

    record: Record
    rows: list[Row]
    size: int


def join(rows: Iterable[tuple[Row, Record]]) -> list[Message]:
    """Join the rows into as few records as possible.

    A row that was claimed before stays as it is, since it may have been sent that way.
    """
    messages: list[Message] = []
    filling: dict[str, Message] = {}
    for row, record in rows:
        message = Message(record, [row], len(row.record.encode()))
        if isinstance(record, JobRecord) and record.packable and row.checkpoint is None:
            pack = filling.get(record.root)
            if pack and pack.size + message.size <= PACK_BYTES:
                assert isinstance(pack.record, JobRecord)
                pack.record.merge(record, record.items)
                pack.rows.append(row)
                pack.size += message.size
                continue
            filling[record.root] = message
        messages.append(message)
    return messages
