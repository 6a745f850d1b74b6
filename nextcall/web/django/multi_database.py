"""Handles an `add` inside transactions on several databases, any of which may still roll back.

The job's row goes to one database. Each other transaction gets a *witness*: a row with no record,
which commits or rolls back with it. The job's row names its witnesses, and is released for sending
once they all exist. So the job needs every commit, and survives a crash after the last one.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from django.db import DatabaseError, transaction
from django.db.backends.base.base import BaseDatabaseWrapper as Connection
from django.db.models import Q, QuerySet

from nextcall.model import ids
from nextcall.web.django.models import OutboxRow, now_by_temporal
from nextcall.web.django.table import DjangoTable, delete_all
from nextcall.web.django.transactions import CommitHook

# Another process cannot tell a transaction that rolled back from one that is still open. So it
# keeps a transaction's leftover rows for longer than any transaction lasts.
_LONGEST_TRANSACTION = timedelta(days=7)


def write_witnesses(others: Sequence[Connection], home: DjangoTable, batch: str) -> str | None:
    """Give each transaction a witness, and return the value for the job row's `awaits`."""
    awaited = [_write_one(connection, home, batch) for connection in others]
    return json.dumps(awaited) if awaited else None


def _write_one(connection: Connection, home: DjangoTable, batch: str) -> tuple[str, str]:
    token = ids.token()

    def write_to(table: DjangoTable) -> None:
        table.rows.create(entry=token, record="", batch=batch)

    with suppress(DatabaseError), transaction.atomic(using=connection.alias):
        write_to(DjangoTable(connection.alias))
        return connection.alias, token
    # A read-only replica has the table, and refuses the row. So its witness goes beside the job's
    # row once it has committed. The hook goes first, so that this is done before the batch is sent.
    CommitHook(lambda: write_to(home)).register(connection, first=True)
    return home.alias, token


def may_be_released(awaits: str | None, home: str) -> bool:
    """Whether none of a row's other transactions has rolled back, as far as this thread sees.

    A replica's witness comes to the row's own database, `home`, only at its commit.
    """
    return all(witness.db == home or witness.exists() for witness in _witnesses(awaits))


def _witnesses(awaits: str | None) -> list[QuerySet[OutboxRow]]:
    awaited = json.loads(awaits or "[]")
    return [DjangoTable(alias).rows.filter(entry=token) for alias, token in awaited]


def release_committed(rows: QuerySet[OutboxRow]) -> None:
    """Release for sending each of these rows whose transactions have all committed."""
    for id, awaits in list(rows.exclude(awaits=None).values_list("pk", "awaits")):
        witnesses = _witnesses(awaits)
        if all(witness.exists() for witness in witnesses):
            rows.filter(pk=id).update(awaits=None)
            for witness in witnesses:
                delete_all(witness)


def discard_leftovers(rows: QuerySet[OutboxRow]) -> None:
    """Delete the witnesses among the rows, and the rows that still wait for one."""
    left = rows.filter(Q(record="") | Q(awaits__isnull=False))
    if left.exists():  # On SQLite, even a DELETE that finds nothing takes the write lock.
        delete_all(left)


def discard_abandoned(table: DjangoTable) -> None:
    discard_leftovers(table.rows.filter(created__lt=now_by_temporal() - _LONGEST_TRANSACTION))
