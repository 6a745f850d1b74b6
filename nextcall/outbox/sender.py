"""Moves rows from an outbox table into the store, so that one row makes one job.

1. Read some rows, and join their unkeyed jobs into packs.
2. Ask the store for a checkpoint of each record's id.
3. Claim the rows. Only one sender's claim succeeds, and it saves the packs and the checkpoints.
4. Store each record with its checkpoint.
5. Delete the rows.

Nothing is sent before step 3, and a repeat of step 4 does nothing. So a claim does not lock its
rows: the relay takes over one that has grown old, whether its sender crashed or is only slow.

Appended jobs, replacements and messages must arrive in the order of their rows. So a sender that
meets one sends all rows of that entry from the first on, whoever has written or claimed them.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from nextcall.base.clock import clock
from nextcall.base.errors import FullError, InvalidError, NextcallError, NotFoundError
from nextcall.base.limits import PACK_BYTES, PACK_JOBS
from nextcall.base.log import log
from nextcall.base.loops import each, hub
from nextcall.model import ids, records
from nextcall.model.records import Sent, is_in_order
from nextcall.model.store import Store
from nextcall.outbox import packing
from nextcall.outbox.packing import Parcel
from nextcall.outbox.table import IDS_PER_QUERY, Claim, Row, Table

# One row may hold a whole pack, so a query reads only so many.
_ROWS_PER_QUERY = 100
# A claim covers few enough records to be sent before the relay would take it over.
_PARCELS_PER_CLAIM = 50
_AT_ONCE = 8
# For this long, a sender waits for another that has claimed an earlier row of the same entry.
_FRESH_CLAIM = 2.0
_WAIT = 0.02


class Destination(Protocol):
    """The part of `app.aio` that a sender uses."""

    @property
    def store(self) -> Store: ...

    async def locate(self, record: Sent) -> Sent: ...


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
        full: set[str] = set()
        while rows := _read_page(table, batches, before, after):
            loaded, in_order = _load(table, rows), set()
            if self._destination.store.durable:  # A test's store gets only the test's own rows.
                in_order = {row.entry for row, record in loaded if is_in_order(record)}
            entries = sorted(in_order)
            for start in range(0, len(entries), _PARCELS_PER_CLAIM):
                some = entries[start : start + _PARCELS_PER_CLAIM]
                sent += self._send_in_order(table, some, rows[-1].id, full)
            parcels = self._parcels([pair for pair in loaded if pair[0].entry not in in_order])
            for start in range(0, len(parcels), _PARCELS_PER_CLAIM):
                count = self._claim_and_deliver(
                    table, parcels[start : start + _PARCELS_PER_CLAIM], full
                )
                if count is None:
                    break
                sent += count
            else:
                after = rows[-1].id
        return sent

    def _send_in_order(self, table: Table, entries: list[str], last_id: int, full: set[str]) -> int:
        """Send these entries' rows up to `last_id`, except for the entries that are `full`.

        Each round reads from the beginning, since a row with a low id may be committed late.
        """
        sent, waits = 0, 0
        while waits * _WAIT < 2 * _FRESH_CLAIM and (wanted := sorted(set(entries) - full)):
            rows = table.read_entries(wanted, _ROWS_PER_QUERY)
            if not rows or rows[0].id > last_id:
                break
            # Two senders of one row at the same moment could both store it, so we let the first be.
            parcels = packing.first_of_each_entry(_load(table, rows))
            ours = [
                one for one in parcels if (one.rows[0].claimed_at or 0) < clock.now() - _FRESH_CLAIM
            ]
            if count := self._claim_and_deliver(table, ours, full):
                sent += count
            else:
                waits += 1
                time.sleep(_WAIT)
        return sent

    def _claim_and_deliver(self, table: Table, parcels: list[Parcel], full: set[str]) -> int | None:
        """Return how many rows were sent, or None if another sender has taken some of them."""
        if not parcels:
            return 0
        answers = hub().wait(each(parcels, self._prepare, _AT_ONCE))
        claims = _without_refusals(table, parcels, answers)
        return self._deliver(table, claims, full) if table.claim(claims, clock.now()) else None

    def _parcels(self, loaded: list[tuple[Row, Sent]]) -> list[Parcel]:
        if self._destination.store.durable:
            return packing.join(loaded)
        # A test's `added` must show the calls in their order.
        return [Parcel(record, [row]) for row, record in loaded]

    async def _prepare(self, parcel: Parcel) -> Claim | InvalidError:
        first = parcel.rows[0]
        if first.checkpoint is not None:
            return Claim(parcel.rows, first.entry, first.record, first.checkpoint)
        try:
            record = await self._destination.locate(parcel.record)
            checkpoint = await self._destination.store.checkpoint(record)
        except InvalidError as error:
            return error
        return Claim(parcel.rows, record.id, records.dump(record).decode(), checkpoint)

    def _deliver(self, table: Table, claims: Sequence[Claim], full: set[str]) -> int:
        # Adds of one entry go in their order, because the first one's arguments win.
        by_entry: dict[str, list[Claim]] = defaultdict(list)
        for claim in claims:
            by_entry[claim.entry].append(claim)
        stored: list[Claim] = []
        refused: list[tuple[Claim, NextcallError]] = []

        async def put(claims_of_entry: list[Claim]) -> None:
            for claim in claims_of_entry:
                try:
                    record: Sent = records.load(Sent, claim.record)
                    await self._destination.store.put_once(record, claim.checkpoint)
                except FullError as error:
                    log.warning("jobs stay in the outbox: %s", error)
                    full.add(claim.entry)
                except (InvalidError, NotFoundError) as error:
                    refused.append((claim, error))
                else:
                    stored.append(claim)

        hub().wait(each(by_entry.values(), put, _AT_ONCE))
        for claim, error in refused:
            # What has refused an agent or a cron job must end before the row is tried again. By
            # the old checkpoint, that end would look like the end of this very entry.
            is_job = ids.of(claim.entry).kind == "job"
            checkpoint = claim.checkpoint if is_job else None
            _fail(table, replace(claim.rows[0], checkpoint=checkpoint), error)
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


def _load(table: Table, rows: Sequence[Row]) -> list[tuple[Row, Sent]]:
    loaded: list[tuple[Row, Sent]] = []
    for row in rows:
        try:
            loaded.append((row, records.load(Sent, row.record)))
        except InvalidError as error:
            _fail(table, row, error)
    return loaded


def _without_refusals(
    table: Table, parcels: Sequence[Parcel], answers: Sequence[Claim | InvalidError]
) -> list[Claim]:
    for parcel, answer in zip(parcels, answers, strict=True):
        if isinstance(answer, InvalidError):
            for row in parcel.rows:
                _fail(table, row, answer)
    return [answer for answer in answers if isinstance(answer, Claim)]


def _fail(table: Table, row: Row, error: NextcallError) -> None:
    log.error("%s cannot be sent, and stays in the outbox: %s", row.entry, error)
    table.fail(row.id, str(error), row.checkpoint)
