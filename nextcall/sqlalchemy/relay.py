"""Sends rows from one database, on a thread of ours: a worker's relay or a process's sender."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import sqlalchemy as sa
from sqlalchemy.util import greenlet_spawn

from nextcall.base.loops import LoopThread, PerProcess
from nextcall.outbox.sender import Destination, Sender
from nextcall.outbox.table import Database
from nextcall.sqlalchemy.table import SQLAlchemyTable, begin_on

_T = TypeVar("_T")

# An async engine's queries run here. A sender blocks this loop while it waits for Temporal.
_relay_loop = PerProcess(lambda: LoopThread("nextcall-relay-async"))


class DatabaseRelay:
    def __init__(self, destination: Destination, engine: sa.Engine, table: sa.Table) -> None:
        self._engine = engine
        self._sender = Sender(destination)
        self._table = SQLAlchemyTable(table, partial(begin_on, self._connect))
        self._own_pool = PerProcess(lambda: engine.pool.recreate())
        self.database = Database(
            engine.url.database or engine.name,
            table.fullname,
            partial(self._run, self._table.failed_rows),
        )

    def relay(self, older_than: float) -> int:
        return self._run(partial(self._sender.relay, self._table, older_than))

    def may_hold_rows(self) -> bool:
        """Return False only if the database answers, and has no such table."""
        try:
            return self._run(self._table.exists)
        except Exception:
            return True

    def send(self, batches: list[str]) -> None:
        self._run(partial(self._sender.send, self._table, batches))

    def close(self) -> None:
        self._run(self._own_pool().dispose)

    def _run(self, queries: Callable[[], _T]) -> _T:
        if not self._engine.dialect.is_async:
            return queries()
        return _relay_loop().wait(greenlet_spawn(queries))

    def _connect(self) -> sa.Connection:
        # Requests may have taken all of the engine's pool, and an async pool belongs to the first
        # loop that used it. Our connection still has the engine's settings and event listeners.
        return sa.Connection(self._engine, self._own_pool().connect())
