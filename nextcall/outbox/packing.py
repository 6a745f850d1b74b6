"""Joins the outbox rows of jobs without a key into packs.

Each `add` writes a row of its own, so that a savepoint can roll it back. The job gets its place at
that moment, and with it the id that `add` returns. A sender joins the rows that it finds.
"""

import threading
from collections.abc import Iterable
from dataclasses import dataclass

from nextcall.base.loops import PerProcess
from nextcall.model.jobs import joining
from nextcall.model.jobs.record import JobRecord
from nextcall.model.records import Record
from nextcall.outbox.table import Row

# This bounds both a pack of rows, and the number of packs to search for a job's id.
_PLACES_UNDER_A_TOKEN = 500


class PlacesOfAProcess:
    """The places for all transactions of a process, so that their jobs can share packs."""

    def __init__(self) -> None:
        # A forked child that went on with its parent's places would give out the same ids.
        self._own = PerProcess(lambda: (threading.Lock(), joining.Places(_PLACES_UNDER_A_TOKEN)))

    def assign(self, record: Record) -> None:
        if joining.is_joinable(record):
            lock, places = self._own()
            with lock:
                places.assign(record)


@dataclass
class Message:
    """One record to store, and the rows that it stands for."""

    record: Record
    rows: list[Row]


def join(rows: Iterable[tuple[Row, Record]]) -> list[Message]:
    """Join the rows into as few records as possible.

    A row that was claimed before stays as it is, since it may have been sent that way.
    """
    messages: list[Message] = []
    joinable: list[tuple[Row, JobRecord]] = []
    for row, record in rows:
        if joining.is_joinable(record) and row.checkpoint is None:
            joinable.append((row, record))
        else:
            messages.append(Message(record, [row]))
    return messages + [
        Message(joining.join([job for _, job in pack]), [row for row, _ in pack])
        for pack in joining.sort_into_packs(joinable, lambda pair: pair[1])
    ]
