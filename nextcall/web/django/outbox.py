"""`add` inside a transaction: a row that commits with it, and is sent after."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, cast
from weakref import WeakKeyDictionary

from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, Error, connections, router
from django.db.backends.base.base import BaseDatabaseWrapper as Connection

from nextcall.app import App
from nextcall.base.limits import KEPT_MESSAGES
from nextcall.base.log import log
from nextcall.base.loops import PerProcess
from nextcall.model import ids, records
from nextcall.model.records import Sent
from nextcall.outbox.background import BackgroundSender
from nextcall.outbox.packing import PlacesOfAProcess
from nextcall.outbox.sender import Sender
from nextcall.outbox.table import Database, FailedRow
from nextcall.web.django import multi_database
from nextcall.web.django.connections import refresh
from nextcall.web.django.models import OutboxRow
from nextcall.web.django.table import DjangoTable, is_migrated
from nextcall.web.django.transactions import (
    CommitHook,
    block_in_a_test,
    open_transactions,
    run_hooks_of_finished_blocks,
    waiting_hooks,
)

# After finding that a database has no outbox table, we wait this long before we check again.
_LOOK_AGAIN = 30.0


class _PendingRows:
    """The rows that one connection has written since its rows were last sent."""

    def __init__(self, alias: str) -> None:
        self.table = DjangoTable(alias)
        self.token = ids.token()
        # Some of the rows also depend on transactions in these other databases.
        self.other_aliases: set[str] = set()
        # The commit hooks of these databases have run, so they may hold witness rows.
        self.committed_aliases: set[str] = set()
        # For each database that the rows depend on, the hook that will send them.
        self.hooks: dict[str, CommitHook] = {}
        # For each of those databases, the block that stands for a transaction in a TestCase.
        self.blocks: dict[str, str | None] = {}

    def is_open(self) -> bool:
        """Whether any transaction that the rows depend on has yet to end."""
        now_open = {one.alias: block_in_a_test(one) for one in open_transactions()}
        return not self.blocks.items().isdisjoint(now_open.items())


class DjangoOutbox:
    def __init__(self, app: App) -> None:
        self._app = app
        app.is_in_transaction = lambda: bool(open_transactions())
        self._sender = Sender(app.aio)
        self._places = PlacesOfAProcess()
        self.background = PerProcess(lambda: BackgroundSender(self))
        # A forked child must not send its parent's rows.
        self._batches: PerProcess[WeakKeyDictionary[Connection, _PendingRows]] = PerProcess(
            WeakKeyDictionary
        )
        self._with_table: set[str] = set()
        self._without_table_until: dict[str, float] = {}

    def takes(self, record: Sent) -> bool:
        transactions = open_transactions()
        if not transactions:
            return False
        for connection in transactions:
            self._require_table(connection)
        if block_in_a_test(transactions[0]):
            self.send_finished_blocks()
        home = self._home_of([record.id], transactions[0])
        others = [one for one in transactions if one is not home]
        batch = self._batches().get(home)
        if batch is None:
            batch = self._batches()[home] = _PendingRows(home.alias)
        self._places.assign(record)
        batch.other_aliases.update(connection.alias for connection in others)
        batch.table.insert(
            entry=record.id,
            record=records.dump(record).decode(),
            batch=batch.token,
            awaits=multi_database.write_witnesses(others, batch.table, batch.token),
        )
        for connection in transactions:
            self._send_on_commit(batch, connection)
        return True

    def _home_of(self, entries: Sequence[str], usual: Connection) -> Connection:
        """Return the database in which the open transactions have put these entries' rows so far.

        Only the rows of one table have an order, and nested blocks may change the `usual` one.
        """
        for connection in connections.all(initialized_only=True):
            batch = self._batches().get(connection)
            if batch and connection is not usual and batch.is_open():
                rows = batch.table.waiting.filter(batch=batch.token, entry__in=entries)
                # A row may be left from an inner block whose outer one has rolled back.
                awaits = rows.order_by("-pk").values_list("awaits", flat=True)[:10]
                if any(multi_database.may_be_released(one, connection.alias) for one in awaits):
                    return connection
        return usual

    def _require_table(self, connection: Connection) -> None:
        """Refuse a transaction that no row of ours can join, since a crash would lose its job."""
        alias = connection.alias
        self._without_table_until.pop(alias, None)  # It may have been migrated a moment ago.
        if not self._has_table(connection):
            raise ImproperlyConfigured(
                f"add() inside a transaction needs the table nextcall_outbox, and the database "
                f"{alias!r} lacks it or has an older one; "
                f"run `manage.py migrate --database {alias}`"
            )

    def _has_table(self, connection: Connection) -> bool:
        alias = connection.alias
        if alias in self._with_table:
            return True
        is_unused = connection.settings_dict["ENGINE"] == "django.db.backends.dummy"
        if is_unused or time.monotonic() < self._without_table_until.get(alias, 0):
            return False
        if is_migrated(connection):
            self._with_table.add(alias)
            return True
        self._without_table_until[alias] = time.monotonic() + _LOOK_AGAIN
        return False

    def _send_on_commit(self, batch: _PendingRows, connection: Connection) -> None:
        batch.blocks[connection.alias] = block_in_a_test(connection)
        # One hook serves a run of adds in one block, so `add_many` takes constant memory.
        hook = batch.hooks.get(connection.alias)
        if connection.run_on_commit[-1:] != [(set(connection.savepoint_ids), hook, False)]:
            hook = CommitHook(partial(self._committed, batch, connection.alias))
            hook.register(connection)
            batch.hooks[connection.alias] = hook

    def _committed(self, batch: _PendingRows, alias: str) -> None:
        batch.committed_aliases.add(alias)
        # A hook runs only once, so a later add must register another.
        batch.hooks.clear()
        if batch.is_open():
            return  # The last of these transactions to commit sends the batch.
        if self._release_or_discard(batch):
            self._have_sent(batch, connections[batch.table.alias])

    def _have_sent(self, batch: _PendingRows, home: Connection) -> None:
        is_sqlite = home.vendor == "sqlite"
        is_in_memory = is_sqlite and cast(Any, home).is_in_memory_db()
        # In a test's transaction or its database in memory, no other thread can send the rows.
        if home.in_atomic_block or is_in_memory or not self._app.aio.store.durable:
            self._sender.send(batch.table, [batch.token])
            return
        self.background().note_commit(home.alias, batch.token)
        # SQLite has one writer at a time. So the next transaction could fail when it meets the
        # sender, or could lock it out while a verb waits for these very rows.
        if is_sqlite:
            self.background().wait_briefly()

    def send(self, database: str, batches: list[str]) -> None:
        with _autocommit(connections[database]):
            self._sender.send(DjangoTable(database), batches)

    def close(self) -> None:
        connections.close_all()

    def describe(self, error: Exception) -> str:
        return str(error)

    def _release_or_discard(self, batch: _PendingRows) -> bool:
        """Release the rows whose transactions all committed, and discard the others.

        Return False if an earlier hook has done so already.
        """
        home = connections[batch.table.alias]
        if self._batches().get(home) is not batch:
            return False
        del self._batches()[home]
        if batch.other_aliases:
            multi_database.release_committed(batch.table.rows.filter(batch=batch.token))
            for alias in {batch.table.alias, *batch.committed_aliases}:
                multi_database.discard_leftovers(DjangoTable(alias).rows.filter(batch=batch.token))
        return True

    def send_finished_blocks(self) -> None:
        run_hooks_of_finished_blocks()
        for connection in filter(block_in_a_test, open_transactions()):  # A later block has begun.
            batch = self._batches().get(connection)
            if batch and not batch.is_open():
                self._committed(batch, connection.alias)

    def relay(self, older_than: float) -> int | None:
        sent = self._send_own_rows()
        # Sending a row deletes it, so a test's store in memory must not take others' rows.
        if not self._app.aio.store.durable:
            return sent
        refresh(ping=True)
        counts = {one.alias: self._relay_from(one, older_than) for one in connections.all()}
        # Any other database may be a replica, which shows rows and refuses every claim.
        if counts[DEFAULT_DB_ALIAS] is None:
            return None
        return sent + sum(filter(None, counts.values()))

    def _send_own_rows(self) -> int:
        """Send what this thread has added in a transaction that it has not rolled back."""
        own = connections.all(initialized_only=True)
        for hook in waiting_hooks(own):
            hook()
        sent = 0
        for connection in own:
            batch = self._batches().get(connection)
            if batch and connection.in_atomic_block and self._release_or_discard(batch):
                sent += self._sender.send(batch.table, [batch.token])
        return sent

    def _relay_from(self, connection: Connection, older_than: float) -> int | None:
        """Relay one database's rows. After an error it returns None, so that the others go on."""
        alias, table = connection.alias, DjangoTable(connection.alias)
        is_expected = router.allow_migrate_model(alias, OutboxRow)
        if is_expected:
            self._without_table_until.pop(alias, None)
        try:
            if not self._has_table(connection):
                return 0
            with _autocommit(connection):
                multi_database.release_committed(table.rows)
                multi_database.discard_abandoned(table)
                return self._sender.relay(table, older_than)
        except Error as error:
            log.warning("cannot relay the outbox of the database %r: %s", alias, error)
            if not is_expected and alias != DEFAULT_DB_ALIAS:
                self._without_table_until[alias] = time.monotonic() + _LOOK_AGAIN
            return None

    def databases(self) -> list[Database]:
        table = OutboxRow._meta.db_table
        return [Database(alias, table, partial(self._failed_rows, alias)) for alias in connections]

    def _failed_rows(self, alias: str) -> list[FailedRow]:
        connection = connections[alias]
        try:
            return DjangoTable(alias).failed_rows() if self._has_table(connection) else []
        finally:
            connection.close()

    def pending(self, ids: Sequence[str]) -> list[Sent]:
        home = self._home_of(ids, open_transactions()[0])
        self._require_table(home)
        table = DjangoTable(home.alias)
        if home.vendor == "sqlite":  # There a transaction must write first, to wait for others.
            table.rows.filter(pk=0).update(error=None)
        stored = table.waiting.filter(entry__in=ids).order_by("pk").values_list("record", flat=True)
        return [records.load(Sent, record) for record in stored[: KEPT_MESSAGES + 1]]

    def find(self, entry: str) -> Sent | None:
        """Return the record with this id, if it waits in the outbox to be sent."""
        is_in_transaction = bool(open_transactions())
        for connection in connections.all():
            is_relayed = self._app.aio.store.durable or connection.in_atomic_block
            if is_relayed and self._has_table(connection):
                rows = DjangoTable(connection.alias).waiting.filter(entry=entry)
                # Seen from outside its transactions, a row that awaits a witness does not count.
                if row := (rows if is_in_transaction else rows.filter(awaits=None)).first():
                    found: Sent = records.load(Sent, row.record)
                    return found
        return None


@contextmanager
def _autocommit(connection: Connection) -> Iterator[None]:
    """Turn autocommit on. With AUTOCOMMIT off in the settings, a claim would never be committed."""
    if connection.settings_dict["AUTOCOMMIT"]:
        yield
        return
    connection.rollback()
    connection.set_autocommit(True)
    try:
        yield
    finally:
        connection.close()
