"""Checks what is passed as `session=`, asks where it writes, and follows its transactions."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from sqlalchemy import Connection, Engine, Table, event, update
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, SessionTransaction, scoped_session

from nextcall.base.errors import InvalidError
from nextcall.sqlalchemy.commit_order import commit_last

_INFO_KEY = "nextcall.transaction"


def sync_or_async_session(given: object) -> Session | AsyncSession:
    session = given() if isinstance(given, scoped_session | async_scoped_session) else given
    if not isinstance(session, Session | AsyncSession):
        raise InvalidError(
            f"session= takes a SQLAlchemy Session or AsyncSession, and got {type(given).__name__}"
        )
    return session


def sync_session(given: object, verb: str) -> Session:
    session = sync_or_async_session(given)
    if isinstance(session, AsyncSession):
        raise InvalidError(
            f"app.{verb} cannot use an AsyncSession; write `await app.aio.{verb}(..., session=)`"
        )
    return session


def binds_of(session: Session) -> list[Engine | Connection]:
    """Return what the session was given as `binds=`.

    SQLAlchemy 2.0 keeps that under a private name.
    """
    binds = session.binds if hasattr(session, "binds") else vars(session)["_Session__binds"]
    return list(binds.values())


def bind_for_writing(session: Session, table: Table) -> Engine | Connection:
    """Ask the session where it would write to the table.

    SQLAlchemy's recipe for read replicas sends a statement to the primary only during a flush, or
    if it is an UPDATE or a DELETE. So we give `get_bind` both signs, though we mean to INSERT.
    """
    was_flushing, session._flushing = session._flushing, True
    try:
        return session.get_bind(clause=update(table))
    finally:
        session._flushing = was_flushing


class _CommitListener(Protocol):
    connection: Connection

    def committed(self) -> None: ...


_W = TypeVar("_W", bound=_CommitListener)


class _Watcher:
    """Follows the outermost transactions of one session, one after another."""

    def __init__(self, session: Session) -> None:
        self.listeners: dict[object, _CommitListener] = {}
        self._has_committed = False
        event.listen(session, "after_begin", self.order_commits)
        event.listen(session, "after_commit", self._after_commit)
        event.listen(session, "after_transaction_end", self._after_transaction_end)

    def order_commits(self, session: Session, *event_arguments: object) -> None:
        if outermost := session.get_transaction():
            for listener in self.listeners.values():
                commit_last(outermost, listener.connection)

    def _after_commit(self, session: Session) -> None:
        # SQLAlchemy also sends this event when a savepoint is released.
        self._has_committed = not session.in_nested_transaction()

    def _after_transaction_end(self, session: Session, transaction: SessionTransaction) -> None:
        # Only now is the session's connection back in the pool. To ask for a second one any
        # sooner would deadlock once every connection belongs to a session that is committing.
        if transaction.parent is not None:
            return
        listeners, self.listeners = self.listeners, {}
        has_committed, self._has_committed = self._has_committed, False
        if has_committed:
            for listener in listeners.values():
                listener.committed()


def until_commit(session: Session, key: object, make: Callable[[], _W]) -> _W:
    """Return the value for this key in the session's transaction, and make it if there is none.

    Its `connection` is committed last, and its `committed` method is called if that succeeds.
    """
    if _INFO_KEY not in session.info:
        session.info[_INFO_KEY] = _Watcher(session)
    listeners: dict[object, _W] = session.info[_INFO_KEY].listeners
    if key not in listeners:
        listeners[key] = make()
        session.info[_INFO_KEY].order_commits(session)
    return listeners[key]
