from datetime import datetime

from django.db import models


class OutboxRow(models.Model):
    """What an `add` inside a transaction stored, until Temporal has it."""

    entry: "models.CharField[str, str]" = models.CharField(max_length=255, db_index=True)
    record: "models.TextField[str, str]" = models.TextField()
    created: "models.DateTimeField[datetime, datetime]" = models.DateTimeField(auto_now_add=True)
    # Why it can never be sent. Such a row is kept, and skipped.
    error: "models.TextField[str, str]" = models.TextField(default="")

    class Meta:
        db_table = "nextcall_outbox"
