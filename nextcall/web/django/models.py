from datetime import UTC, datetime

from django.conf import settings
from django.db import models

from nextcall.base.clock import clock


def as_stored(seconds: float) -> datetime:
    """Convert a time to the form of `timezone.now()`.

    With USE_TZ off, that is naive and in the zone of the process.
    """
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment if settings.USE_TZ else moment.astimezone().replace(tzinfo=None)


def now_by_temporal() -> datetime:
    return as_stored(clock.now())


class OutboxRow(models.Model):
    """A record that was added inside a transaction. It stays here until Temporal has it."""

    entry: "models.CharField[str, str]" = models.CharField(max_length=255, db_index=True)
    record: "models.TextField[str, str]" = models.TextField()
    created: "models.DateTimeField[datetime, datetime]" = models.DateTimeField(
        default=now_by_temporal
    )
    # Why the row can never be sent, if so. Such a row is kept, and skipped. No error is NULL,
    # or "" in a row that release 0.1.0 stored.
    error: "models.TextField[str | None, str | None]" = models.TextField(null=True)
    # The rows of one transaction share this token.
    batch: "models.CharField[str | None, str | None]" = models.CharField(
        max_length=32, null=True, db_index=True
    )
    # These two are described by `nextcall.outbox.table.Row`.
    claimed_at: "models.FloatField[float | None, float | None]" = models.FloatField(null=True)
    checkpoint: "models.TextField[str | None, str | None]" = models.TextField(null=True)
    # The witness rows that must exist before the row is sent, as JSON. See `multi_database.py`.
    awaits: "models.TextField[str | None, str | None]" = models.TextField(null=True)

    class Meta:
        db_table = "nextcall_outbox"
