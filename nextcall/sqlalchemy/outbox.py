"""`add(..., session=)`: a row that commits with the session's transaction, and is sent after."""

import asyncio
from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError, UnboundExecutionError
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session
from sqlalchemy.util import await_only

from nextcall.app import App
from nextcall.base.clock import clock
from nextcall.base.errors import InvalidError, PartlyAddedError
from nextcall.base.limits import KEPT_MESSAGES
from nextcall.base.log import log
from nextcall.base.loops import PerProcess, hub
from nextcall.calls.call import Call
from nextcall.facade.bulk import in_chunks
from nextcall.model import ids, records
from nextcall.model.records import Sent
from nextcall.outbox.background import BackgroundSender
from nextcall.outbox.packing import PlacesOfAProcess
from nextcall.outbox.sender import Sender
from nextcall.outbox.table import Database
from nextcall.sqlalchemy.relay import DatabaseRelay
from nextcall.sqlalchemy.sessions import (
    PendingRows,
    bind_for_writing,
    binds_of,
    pending_rows,
    sync_or_async_session,
    sync_session,
)
from nextcall.sqlalchemy.table import SQLAlchemyTable, begin_through, insert_into


class SQLAlchemyOutbox:
    def __init__(self, app: App) -> None:
        self._app = app
        self._places = PlacesOfAProcess()
        self.background = PerProcess(lambda: BackgroundSender(self))
        self._tables: dict[sa.Engine, sa.Table] = {}
        self._relays: dict[sa.Engine, DatabaseRelay] = {}

    def add_database(self, engine: sa.Engine, table: sa.Table) -> None:
        self._tables[engine] = table
        self._relays[engine] = DatabaseRelay(self._app.aio, engine, table)

    def add(self, session: object, record: Sent) -> str:
        self._write(sync_session(session, "add"), [record])
        return record.id

    async def add_async(self, session: object, record: Sent) -> str:
        session = sync_or_async_session(session)
        if ids.is_too_long(record.id):  # The sender would find that out only after the commit.
            record = await hub().run(self._app.aio.locate(record))
        await self._write_async(session, [record])
        return record.id

    def pending(self, session: object, ids: Sequence[str]) -> list[Sent]:
        return self._pending(sync_session(session, "send"), ids)

    async def pending_async(self, session: object, ids: Sequence[str]) -> list[Sent]:
        session = sync_or_async_session(session)
        if isinstance(session, AsyncSession):
            return await session.run_sync(self._pending, ids)
        return self._pending(session, ids)

    def _pending(self, session: Session, ids: Sequence[str]) -> list[Sent]:
        connection, batch = self._join(session)
        table = SQLAlchemyTable(batch.table, lambda: nullcontext(connection))
        rows = table.read_entries(ids, KEPT_MESSAGES + 1)
        return [records.load(Sent, row.record) for row in rows]

    def add_many(self, session: object, calls: Iterable[Call], options: Mapping[str, Any]) -> int:
        session = sync_session(session, "add_many")
        bulk, stored = self._app.aio.bulk(options), 0
        try:
            for count, planned in bulk.plan(calls):
                self._write(session, planned)
                stored += count
        except Exception as error:
            raise PartlyAddedError(stored, error) from error
        return stored

    async def add_many_async(
        self,
        session: object,
        calls: Iterable[Call] | AsyncIterable[Call],
        options: Mapping[str, Any],
    ) -> int:
        session = sync_or_async_session(session)
        bulk, stored = self._app.aio.bulk(options), 0
        try:
            async for chunk in in_chunks(calls):
                for count, planned in bulk.plan(chunk):
                    await self._write_async(session, planned)
                    stored += count
        except Exception as error:
            raise PartlyAddedError(stored, error) from error
        return stored

    async def _write_async(self, session: Session | AsyncSession, new: Sequence[Sent]) -> None:
        if isinstance(session, AsyncSession):
            await session.run_sync(self._write, new)
        else:
            self._write(session, new)

    def _write(self, session: Session, new: Sequence[Sent]) -> None:
        """Insert the records' rows.

        An unkeyed job gets its place in a pack here, so read its id only afterwards.
        """
        if not new:
            return
        connection, batch = self._join(session)
        for record in new:
            self._places.assign(record)
        common = {"batch": batch.token, "created": clock.now()}
        rows = [{"entry": one.id, "record": records.dump(one).decode(), **common} for one in new]
        connection.execute(insert_into(batch.table), rows)

    def _join(self, session: Session) -> tuple[sa.Connection, PendingRows]:
        batch = pending_rows(session, self, partial(self._begin_batch, session))
        # Asking for the connection again makes it join any savepoint that has begun since. Unlike
        # `session.execute`, this flushes nothing, so it also works during a flush.
        return session.connection(bind_arguments={"bind": batch.bind}), batch

    def _begin_batch(self, session: Session) -> PendingRows:
        first_table = next(iter(self._tables.values()))
        bind = self._choose_bind(session, first_table)
        table = self._tables.get(bind.engine, first_table)
        connection = session.connection(bind_arguments={"bind": bind})
        return PendingRows(bind, connection, table, partial(self._committed, bind, table))

    def _choose_bind(self, session: Session, table: sa.Table) -> sa.Engine | sa.Connection:
        """Return the bind to write to, preferring one whose engine the workers relay from."""
        # A session with `binds=` names an engine for each model, and our table has no model.
        relayed = [one for one in binds_of(session) if one.engine in self._tables]
        try:
            bind = bind_for_writing(session, table)
        except UnboundExecutionError:
            if not relayed:
                raise InvalidError(
                    "the session has no engine for the outbox table; "
                    "bind it to the engine that use_outbox was given"
                ) from None
            return relayed[0]
        # An engine that we do not know may still lead to the same database, as a test's does.
        return bind if bind.engine in self._tables or not relayed else relayed[0]

    def _committed(self, bind: sa.Engine | sa.Connection, table: sa.Table, batch: str) -> None:
        """Have the rows sent. The transaction has succeeded, and must not appear to have failed."""
        # SQLAlchemy has no event that follows a connection's commit, so a worker sends such rows.
        is_in_outer_transaction = isinstance(bind, sa.Connection) and bind.in_transaction()
        if not self._app.aio.store.durable:
            # No worker relays to a store in memory, so the rows are sent now or never. That also
            # serves a test suite that keeps each test in an outer transaction, and rolls it back.
            self._send_now(bind, table, batch)
        elif is_in_outer_transaction:
            return
        elif isinstance(bind.engine.pool, sa.StaticPool | sa.SingletonThreadPool):
            try:  # The database is in memory, where no other thread can safely read it.
                self._send_now(bind, table, batch)
            except Exception as error:
                log.warning("committed jobs stay in the outbox: %s", self.describe(error))
        else:
            self.background().note_commit((bind.engine, table), batch)
            self._let_the_sender_write(bind.dialect)

    def _let_the_sender_write(self, dialect: sa.Dialect) -> None:
        """SQLite has one writer at a time, so the next transaction could lock the sender out."""
        if dialect.name != "sqlite":
            return
        if dialect.is_async:
            await_only(asyncio.to_thread(self.background().wait_briefly))
        else:
            self.background().wait_briefly()

    def _send_now(self, bind: sa.Engine | sa.Connection, table: sa.Table, batch: str) -> None:
        Sender(self._app.aio).send(SQLAlchemyTable(table, partial(begin_through, bind)), [batch])

    def send(self, database: tuple[sa.Engine, sa.Table], batches: list[str]) -> None:
        if known := self._relays.get(database[0]):
            known.send(batches)
            return
        with closing(DatabaseRelay(self._app.aio, *database)) as relay:
            relay.send(batches)

    def close(self) -> None:
        for relay in list(self._relays.values()):
            relay.close()

    def describe(self, error: Exception) -> str:
        """Describe an error without the statement's parameters, which hold the jobs' arguments."""
        return str(error.orig if isinstance(error, DBAPIError) else error)

    def databases(self) -> list[Database]:
        return [relay.database for relay in self._relays.values()]

    def relay(self, older_than: float) -> int | None:
        sent, has_failed = 0, False
        for engine, database in list(self._relays.items()):
            try:
                sent += database.relay(older_than)
            except Exception as error:
                # One database's trouble must not hold up the rows of the others.
                has_failed |= database.may_hold_rows()
                log.warning(
                    "cannot relay the outbox of the database %r: %s",
                    engine.url.database,
                    self.describe(error),
                )
        return None if has_failed else sent
