"""Sends a transaction's rows once it has committed, without failing it or blocking a loop."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.exc import DBAPIError

from nextcall.base.errors import UnavailableError
from nextcall.base.log import log
from nextcall.base.loops import PerProcess, hub
from nextcall.outbox.sender import Destination, Sender
from nextcall.sqlalchemy.table import Begin, SQLAlchemyTable, begin_on, begin_on_borrowed

try:
    from sqlalchemy.util import await_
except ImportError:  # SQLAlchemy 2.0 has only this name, which later versions deprecate.
    from sqlalchemy.util import await_only as await_

_T = TypeVar("_T")

# A commit waits this long for Temporal at each step, and then leaves its rows to the workers.
_PATIENCE = 5.0

_threads = PerProcess(lambda: ThreadPoolExecutor(2, thread_name_prefix="nextcall-outbox"))


class CommitSender:
    """Chooses how to send a commit's rows: by blocking, by awaiting, or on another thread."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._blocking = Sender(destination, _block)
        self._awaiting = Sender(destination, _await)

    def send(self, bind: sa.Engine | sa.Connection, table: sa.Table, batch: str) -> None:
        """Send the rows that a session has just committed through `bind`."""
        sender = self._awaiting if bind.dialect.is_async else self._blocking
        if not self._destination.store.durable:
            # No worker relays to a store in memory, so the rows are sent now or never. That also
            # serves a test suite that keeps each test in an outer transaction, and rolls it back.
            sender.send(SQLAlchemyTable(table, _begin_through(bind)), batch)
        elif isinstance(bind, sa.Connection) and bind.in_transaction():
            # SQLAlchemy has no event that follows a connection's commit, so a worker sends these.
            return
        elif bind.dialect.is_async or not _is_on_an_event_loop():
            _send_or_log(sender, SQLAlchemyTable(table, _begin_through(bind)), batch)
        else:
            rows = SQLAlchemyTable(table, _begin_through(bind.engine))
            _threads().submit(_send_or_log, sender, rows, batch)


def _send_or_log(sender: Sender, table: SQLAlchemyTable, batch: str) -> None:
    """Send the rows, and only log an error.

    The caller's transaction has succeeded, and must not appear to have failed.
    """
    try:
        sender.send_after_commit(table, batch)
    except Exception as error:
        log.warning(
            "this commit's jobs stay in the outbox, for a worker to send: %s", describe(error)
        )


def describe(error: Exception) -> str:
    """Describe an error without the statement's parameters, which hold the jobs' arguments."""
    return str(error.orig if isinstance(error, DBAPIError) else error)


def _begin_through(bind: sa.Engine | sa.Connection) -> Begin:
    if isinstance(bind, sa.Engine):
        return partial(begin_on, bind.connect)
    if bind.in_transaction():
        return lambda: nullcontext(bind)
    return partial(begin_on_borrowed, bind)


def _is_on_an_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _block(work: Coroutine[Any, Any, _T]) -> _T:
    return hub().wait(_within_patience(work))


def _await(work: Coroutine[Any, Any, _T]) -> _T:
    """Wait for the work from inside an `AsyncSession`'s commit.

    That runs in a greenlet, from which sync code can await on the session's loop.
    """
    return await_(hub().run(_within_patience(work)))


async def _within_patience(work: Coroutine[Any, Any, _T]) -> _T:
    try:
        return await asyncio.wait_for(work, _PATIENCE)
    except TimeoutError:
        raise UnavailableError(f"Temporal did not answer within {_PATIENCE:g} s") from None
