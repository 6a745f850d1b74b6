"""The outbox table: its columns, and the queries that a sender makes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import sqlalchemy as sa

from nextcall.base.clock import clock
from nextcall.outbox.table import IDS_PER_QUERY, MOST_FAILED_ROWS, Claim, FailedRow, Row

# Django's outbox has other columns, and may be in the same database, so the names differ.
NAME = "nextcall_sqlalchemy_outbox"

# Such a function gives a connection in a transaction, which commits at the end of the block.
Begin = Callable[[], AbstractContextManager[sa.Connection]]


def define_table(metadata: sa.MetaData) -> sa.Table:
    key = f"{metadata.schema}.{NAME}" if metadata.schema else NAME
    if key in metadata.tables:
        return metadata.tables[key]
    return sa.Table(
        NAME,
        metadata,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        # The rows of one transaction share this token.
        sa.Column("batch", sa.String(32), nullable=False, index=True),
        # When the row was written, in Unix seconds.
        sa.Column("created", sa.Double(), nullable=False),
        # These four are described by `nextcall.outbox.table.Row`. MySQL's TEXT holds only 64 kB.
        sa.Column("entry", sa.String(255), nullable=False),
        sa.Column(
            "record", sa.Text().with_variant(sa.Text(2**24), "mysql", "mariadb"), nullable=False
        ),
        sa.Column("claimed_at", sa.Double()),
        sa.Column("checkpoint", sa.Text()),
        # Why the row can never be sent, if so. Such a row is kept, and skipped.
        sa.Column("error", sa.Text()),
        # Otherwise SQLite uses an id again, and a slow sender would delete a row that is new.
        sqlite_autoincrement=True,
    )


@cache
def insert_into(table: sa.Table) -> sa.Insert:
    """This is on every request's way, so it is built once, and does not ask for the row's id."""
    return sa.insert(table).inline()


@contextmanager
def begin_on(connect: Callable[[], sa.Connection]) -> Iterator[sa.Connection]:
    """Begin a transaction on a connection of our own."""
    with connect() as connection:
        # A claim is several statements, which must take effect together.
        if connection._is_autocommit_isolation() and connection.default_isolation_level:
            connection.execution_options(isolation_level=connection.default_isolation_level)
        with connection.begin():
            yield connection


@contextmanager
def begin_through(bind: sa.Engine | sa.Connection) -> Iterator[sa.Connection]:
    """Work through what a session is bound to, and join any transaction that is open there."""
    if isinstance(bind, sa.Engine):
        with begin_on(bind.connect) as connection:
            yield connection
    else:
        with nullcontext() if bind.in_transaction() else bind.begin():
            yield bind


class _ClaimLostError(Exception):
    """Rolls a claim back, because another sender has taken one of its rows."""


class SQLAlchemyTable:
    def __init__(self, table: sa.Table, begin: Begin) -> None:
        self._table = table
        self._begin = begin

    def exists(self) -> bool:
        with self._begin() as connection:
            schema = connection.schema_for_object(self._table)
            return sa.inspect(connection).has_table(self._table.name, schema)

    def read(self, *, after: int, limit: int, batches: Sequence[str], before: float) -> list[Row]:
        row = self._table.c
        is_due = (row.created <= before) | (row.created > clock.now())
        return self._read(
            limit,
            row.id > after,
            row.claimed_at.is_(None) | (row.claimed_at <= before),
            row.batch.in_(batches) if batches else is_due,
        )

    def read_entries(self, entries: Sequence[str], limit: int) -> list[Row]:
        return self._read(limit, self._table.c.entry.in_(entries))

    def _read(self, limit: int, *conditions: sa.ColumnElement[bool]) -> list[Row]:
        row = self._table.c
        query = sa.select(row.id, row.entry, row.record, row.claimed_at, row.checkpoint)
        query = query.where(row.error.is_(None), *conditions).order_by(row.id).limit(limit)
        with self._begin() as connection:
            return [Row(*values) for values in connection.execute(query)]

    def claim(self, claims: Sequence[Claim], now: float) -> bool:
        # This only writes. SQLite does not wait for the write lock in a transaction that has read.
        try:
            with self._begin() as connection:
                for claim in claims:
                    self._apply(connection, claim, now)
        except _ClaimLostError:
            return False
        return True

    def _apply(self, connection: sa.Connection, claim: Claim, now: float) -> None:
        first, *others = claim.rows
        row = self._table.c
        update = (
            sa.update(self._table)
            .where(row.id == first.id, row.claimed_at == first.claimed_at)
            .values(
                entry=claim.entry, record=claim.record, checkpoint=claim.checkpoint, claimed_at=now
            )
        )
        if connection.execute(update).rowcount != 1:
            raise _ClaimLostError
        other_ids = [other.id for other in others]
        if self._delete(connection, other_ids, row.claimed_at.is_(None)) != len(others):
            raise _ClaimLostError

    def delete(self, ids: Sequence[int]) -> None:
        with self._begin() as connection:
            self._delete(connection, ids)

    def _delete(
        self, connection: sa.Connection, ids: Sequence[int], *conditions: sa.ColumnElement[bool]
    ) -> int:
        deleted = 0
        for start in range(0, len(ids), IDS_PER_QUERY):
            is_listed = self._table.c.id.in_(ids[start : start + IDS_PER_QUERY])
            statement = sa.delete(self._table).where(is_listed, *conditions)
            deleted += connection.execute(statement).rowcount
        return deleted

    def fail(self, id: int, error: str, checkpoint: str | None) -> None:
        update = sa.update(self._table).where(self._table.c.id == id)
        with self._begin() as connection:
            connection.execute(update.values(error=error, checkpoint=checkpoint))

    def failed_rows(self) -> list[FailedRow]:
        row = self._table.c
        query = sa.select(row.id, row.entry, row.error).where(row.error.is_not(None))
        with self._begin() as connection:
            found = connection.execute(query.order_by(row.id).limit(MOST_FAILED_ROWS))
            return [FailedRow(*values) for values in found]
