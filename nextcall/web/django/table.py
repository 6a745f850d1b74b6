"""The outbox table of one Django database."""

from collections.abc import Sequence

from django.db import OperationalError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper as Connection
from django.db.models import Q, QuerySet

from nextcall.outbox.table import IDS_PER_QUERY, MOST_FAILED_ROWS, Claim, FailedRow, Row
from nextcall.web.django.models import OutboxRow, as_stored, now_by_temporal

_HAS_NO_ERROR = Q(error=None) | Q(error="")
_INSERT = (
    f"INSERT INTO {OutboxRow._meta.db_table} (entry, record, batch, awaits, created) "
    "VALUES (%s, %s, %s, %s, %s)"
)


class DjangoTable:
    def __init__(self, alias: str) -> None:
        self.alias = alias

    @property
    def rows(self) -> QuerySet[OutboxRow]:
        return OutboxRow.objects.using(self.alias)

    @property
    def waiting(self) -> QuerySet[OutboxRow]:
        return self.rows.filter(_HAS_NO_ERROR).exclude(record="")  # A witness has no record.

    def insert(self, *, entry: str, record: str, batch: str, awaits: str | None) -> None:
        """This is on every request's way, and the ORM would cost more than the query."""
        connection = connections[self.alias]
        created = connection.ops.adapt_datetimefield_value(now_by_temporal())
        with connection.cursor() as cursor:
            cursor.execute(_INSERT, [entry, record, batch, awaits, created])

    def read(self, *, after: int, limit: int, batches: Sequence[str], before: float) -> list[Row]:
        is_due = Q(created__lte=as_stored(before)) | Q(created__gt=now_by_temporal())
        return self._read(
            limit,
            Q(pk__gt=after),
            Q(claimed_at=None) | Q(claimed_at__lte=before),
            Q(batch__in=batches) if batches else is_due,
        )

    def read_entries(self, entries: Sequence[str], limit: int) -> list[Row]:
        return self._read(limit, Q(entry__in=entries))

    def _read(self, limit: int, *conditions: Q) -> list[Row]:
        rows = self.waiting.filter(*conditions, awaits=None)
        columns = rows.values_list("pk", "entry", "record", "claimed_at", "checkpoint")
        return [Row(*values) for values in columns.order_by("pk")[:limit]]

    def claim(self, claims: Sequence[Claim], now: float) -> bool:
        # This only writes. SQLite does not wait for the write lock in a transaction that has read.
        with transaction.atomic(using=self.alias):
            if all(self._apply(claim, now) for claim in claims):
                return True
            transaction.set_rollback(True, using=self.alias)
        return False

    def _apply(self, claim: Claim, now: float) -> bool:
        first, *others = claim.rows
        updated = self.rows.filter(pk=first.id, claimed_at=first.claimed_at).update(
            entry=claim.entry,
            record=claim.record,
            checkpoint=claim.checkpoint,
            claimed_at=now,
        )
        if not updated:
            return False
        unclaimed = self.rows.filter(claimed_at=None)
        return _delete(unclaimed, [row.id for row in others]) == len(others)

    def delete(self, ids: Sequence[int]) -> None:
        _delete(self.rows, ids)

    def fail(self, id: int, error: str, checkpoint: str | None) -> None:
        self.rows.filter(pk=id).update(error=error, checkpoint=checkpoint)

    def failed_rows(self) -> list[FailedRow]:
        rows = self.rows.exclude(_HAS_NO_ERROR).order_by("pk").values_list("pk", "entry", "error")
        return [FailedRow(id, entry, str(error)) for id, entry, error in rows[:MOST_FAILED_ROWS]]


def is_migrated(connection: Connection) -> bool:
    """Whether the database has the outbox table, with every column. A transaction stays usable."""
    table, columns = OutboxRow._meta.db_table, [str(one.column) for one in OutboxRow._meta.fields]
    with connection.cursor() as cursor:
        if connection.vendor != "sqlite":
            if table not in connection.introspection.table_names(cursor):
                return False
            found = connection.introspection.get_table_description(cursor, table)
            return {column.name for column in found}.issuperset(columns)
        # On SQLite, a transaction that begins with a read fails at once if it meets another writer,
        # where one that begins with a write would wait. EXPLAIN does not count as a read.
        try:
            cursor.execute(f"EXPLAIN SELECT {', '.join(columns)} FROM {table}")
        except OperationalError as error:
            if str(error).startswith("no such"):
                return False
            raise
        return True


def delete_all(rows: QuerySet[OutboxRow]) -> int:
    """Delete the rows with a single statement, and return how many there were.

    If the project listens to every model's delete signals, `delete()` reads the rows first and then
    deletes them by id alone, which would take a row that another sender has claimed in between.
    """
    return rows._raw_delete(rows.db)


def _delete(rows: QuerySet[OutboxRow], ids: Sequence[int]) -> int:
    return sum(
        delete_all(rows.filter(pk__in=ids[start : start + IDS_PER_QUERY]))
        for start in range(0, len(ids), IDS_PER_QUERY)
    )
