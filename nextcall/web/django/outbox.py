"""`add` inside a transaction: a row that commits with it, and is sent after."""

import time
from collections.abc import Sequence
from datetime import timedelta

from django.db import DEFAULT_DB_ALIAS, connections, router, transaction
from django.utils import timezone

from nextcall.app import App
from nextcall.log import log
from nextcall.loops import each, hub
from nextcall.model import records
from nextcall.model.errors import InvalidError, UnavailableError
from nextcall.model.records import Record
from nextcall.web.django.connections import refresh
from nextcall.web.django.models import OutboxRow

# After a send has failed, commits leave their rows to the workers for this long, and do not wait.
_REST = 10.0
_BATCH = 50


def open_transaction() -> str | None:
    """A database on which this thread is in a transaction, other than a TestCase's."""
    aliases = [
        connection.alias
        for connection in connections.all(initialized_only=True)
        if any(not getattr(block, "_from_testcase", False) for block in connection.atomic_blocks)
    ]
    return DEFAULT_DB_ALIAS if DEFAULT_DB_ALIAS in aliases else next(iter(aliases), None)


class DjangoOutbox:
    def __init__(self, app: App) -> None:
        self._app = app
        self._rest_until = 0.0
        self._written: set[str] = set()

    def takes(self, record: Record) -> bool:
        alias = open_transaction()
        if alias is None:
            return False
        self._written.add(alias)
        rows = OutboxRow.objects.using(alias)
        key = rows.create(entry=record.id, record=records.dump(record).decode()).pk

        def send() -> None:
            if time.monotonic() > self._rest_until:
                try:
                    self._send(alias, list(rows.filter(pk=key)))
                except UnavailableError as error:
                    self._rest_until = time.monotonic() + _REST
                    log.warning(
                        "%s stays in the outbox, for a worker to send: %s", record.id, error
                    )

        transaction.on_commit(send, using=alias, robust=True)
        return True

    def relay(self, older_than: float) -> int:
        sent = 0
        aliases = [one for one in connections if router.allow_migrate_model(one, OutboxRow)]
        if self._app.memory:  # A test may use only the databases that it has asked for.
            aliases, self._written = list(self._written), set()
        else:
            refresh(ping=True)
        for alias in aliases:
            before = timezone.now() - timedelta(seconds=older_than)
            due = (
                OutboxRow.objects.using(alias).filter(error="", created__lte=before).order_by("pk")
            )
            while rows := list(due[:_BATCH]):
                sent += self._send(alias, rows)
        return sent

    def _send(self, alias: str, rows: Sequence[OutboxRow]) -> int:
        """Two senders may race for a row, which is harmless: its record has its id already."""

        async def put(row: OutboxRow) -> str:
            try:
                await self._app.aio.put(records.load(Record, row.record))
            except InvalidError as error:
                log.error("%s cannot be sent, and stays in the outbox: %s", row.entry, error)
                return str(error)
            return ""

        errors = hub().wait(each(rows, put, at_once=1))
        table = OutboxRow.objects.using(alias)
        for row, error in zip(rows, errors, strict=True):
            if error:
                table.filter(pk=row.pk).update(error=error)
        return table.filter(pk__in=[row.pk for row in rows], error="").delete()[0]
