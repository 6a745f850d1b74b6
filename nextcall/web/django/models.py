from datetime import datetime

from django.db import models


class OutboxRow(models.Model):
    """A record that was added inside a transaction. It stays here until Temporal has it."""

    entry: "models.CharField[str, str]" = models.CharField(max_length=255, db_index=True)
    record: "models.TextField[str, str]" = models.TextField()
    created: "models.DateTimeField[datetime, datetime]" = models.DateTimeField(auto_now_add=True)
    # If the row can never be sent, this says why. Such a row is kept, and skipped. Release 0.1
    # writes "" for no error and sends those rows without a claim, so we write NULL, which hides a
    # row from its relay.
    error: "models.TextField[str | None, str | None]" = models.TextField(null=True)
    # The rows of one transaction share this token.
    batch: "models.CharField[str | None, str | None]" = models.CharField(
        max_length=32, null=True, db_index=True
    )
    # These two are described by `nextcall.outbox.table.Row`.
    claimed_at: "models.FloatField[float | None, float | None]" = models.FloatField(null=True)
    checkpoint: "models.TextField[str | None, str | None]" = models.TextField(null=True)
    # This lists, as JSON, the witness rows that must exist before the row is sent. See
    # `multi_database.py`.
    awaits: "models.TextField[str | None, str | None]" = models.TextField(null=True)

    class Meta:
        db_table = "nextcall_outbox"
