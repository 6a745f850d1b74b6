"""Moves rows from an outbox table into the store, so that one row makes one job.

1. Read some rows, and join their unkeyed jobs into packs.
2. Ask the store for a checkpoint of each record's id.
3. Claim the rows. Only one sender's claim succeeds, and it saves the packs and the checkpoints.
4. Store each record with its checkpoint.
5. Delete the rows.

Nothing is sent before step 3, and a repeat of step 4 does nothing. So a claim does not lock its
rows: the relay takes over one that has grown old, whether its sender crashed or is only slow.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from nextcall.base.clock import clock
from nextcall.base.errors import InvalidError
from nextcall.base.limits import PACK_BYTES, PACK_JOBS
from nextcall.base.log import log
from nextcall.base.loops import each, hub
from nextcall.model import records
from nextcall.model.records import Record
from nextcall.model.store import Store
from nextcall.outbox import packing
from nextcall.outbox.packing import Message
from nextcall.outbox.table import IDS_PER_QUERY, Claim, Row, Table

# One row may hold a whole pack, so a query reads only so many.
_ROWS_PER_QUERY = 100
# A claim covers few enough records to be sent before the relay would take it over.
_MESSAGES_PER_CLAIM = 50
_AT_ONCE = 8


class Destination(Protocol):
    """The part of `app.aio` that a sender uses."""

    @property
    def store(self) -> Store: ...

    async def locate(self, record: Record) -> Record: ...


class Sender:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination

    def send(self, table: Table, batches: Sequence[str]) -> int:
        """Send the rows of these transactions that nobody has claimed, and return how many."""
        return sum(
            self._send_all(table, batches[start : start + IDS_PER_QUERY], before=0)
            for start in range(0, len(batches), IDS_PER_QUERY)
        )

    def relay(self, table: Table, older_than: float) -> int:
        """Send the rows that have waited for so many seconds, and return how many."""
        return self._send_all(table, (), before=clock.now() - older_than)

    def _send_all(self, table: Table, batches: Sequence[str], before: float) -> int:
        sent = after = 0
        while rows := _read_page(table, batches, before, after):
            messages = self._messages(_load(table, rows))
            for start in range(0, len(messages), _MESSAGES_PER_CLAIM):
                some = messages[start : start + _MESSAGES_PER_CLAIM]
                answers = hub().wait(each(some, self._prepare, _AT_ONCE))
                claims = _without_refusals(table, some, answers)
                if not table.claim(claims, clock.now()):
                    break  # Another sender has taken some of these rows, so read them again.
                sent += self._deliver(table, claims)
            else:
                after = rows[-1].id
        return sent

    def _messages(self, loaded: list[tuple[Row, Record]]) -> list[Message]:
        if self._destination.store.durable:
            return packing.join(loaded)
        # A test's `added` must show the calls in their order.
        return [Message(record, [row]) for row, record in loaded]

    async def _prepare(self, message: Message) -> Claim | InvalidError:
        first = message.rows[0]
        if first.checkpoint is not None:
            return Claim(message.rows, first.entry, first.record, first.checkpoint)
        try:
            record = await self._destination.locate(message.record)
            checkpoint = await self._destination.store.checkpoint(record)
        except InvalidError as error:
            return error
        return Claim(message.rows, record.id, records.dump(record).decode(), checkpoint)

    def _deliver(self, table: Table, claims: Sequence[Claim]) -> int:
        # Adds of one entry go in their order, because the first one's arguments win.
        by_entry: dict[str, list[Claim]] = defaultdict(list)
        for claim in claims:
            by_entry[claim.entry].append(claim)
        stored: list[Claim] = []
        refused: list[tuple[Claim, InvalidError]] = []

        async def put(claims_of_entry: list[Claim]) -> None:
            for claim in claims_of_entry:
                try:
                    record: Record = records.load(Record, claim.record)
                    await self._destination.store.put_once(record, claim.checkpoint)
                except InvalidError as error:
                    refused.append((claim, error))
                else:
                    stored.append(claim)

        hub().wait(each(by_entry.values(), put, _AT_ONCE))
        for claim, error in refused:
            _fail(table, claim.rows[0], error)
        table.delete([claim.rows[0].id for claim in stored])
        return sum(len(claim.rows) for claim in stored)


def _read_page(table: Table, batches: Sequence[str], before: float, after: int) -> list[Row]:
    """Read enough rows to fill a pack."""
    page: list[Row] = []
    size = 0
    while len(page) < PACK_JOBS and size < PACK_BYTES:
        rows = table.read(after=after, limit=_ROWS_PER_QUERY, batches=batches, before=before)
        page += rows
        if len(rows) < _ROWS_PER_QUERY:
            break
        size += sum(len(row.record) for row in rows)
        after = rows[-1].id
    return page


def _load(table: Table, rows: Sequence[Row]) -> list[tuple[Row, Record]]:
    loaded: list[tuple[Row, Record]] = []
    for row in rows:
        try:
            loaded.append((row, records.load(Record, row.record)))
        except InvalidError as error:
            _fail(table, row, error)
    return loaded


def _without_refusals(
    table: Table, messages: Sequence[Message], answers: Sequence[Claim | InvalidError]
) -> list[Claim]:
    for message, answer in zip(messages, answers, strict=True):
        if isinstance(answer, InvalidError):
            for row in message.rows:
                _fail(table, row, answer)
    return [answer for answer in answers if isinstance(answer, Claim)]


def _fail(table: Table, row: Row, error: InvalidError) -> None:
    log.error("%s cannot be sent, and stays in the outbox: %s", row.entry, error)
    table.fail(row.id, str(error))
