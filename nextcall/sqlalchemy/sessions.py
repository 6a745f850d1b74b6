"""Checks what is passed as `session=`, asks where it writes, and follows its transactions."""

from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import Connection, Engine, Table, event, update
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, SessionTransaction, scoped_session

from nextcall.base.errors import InvalidError
from nextcall.model import ids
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


@dataclass
class PendingRows:
    """The rows that one transaction has written. All of them go through one connection."""

    bind: Engine | Connection
    connection: Connection
    table: Table
    send: Callable[[str], None]
    token: str = field(default_factory=ids.token)


class _Watcher:
    """Follows the outermost transactions of one session, one after another."""

    def __init__(self, session: Session) -> None:
        self.pending: dict[object, PendingRows] = {}
        self._has_committed = False
        event.listen(session, "after_begin", self.order_commits)
        event.listen(session, "after_commit", self._after_commit)
        event.listen(session, "after_transaction_end", self._after_transaction_end)

    def order_commits(self, session: Session, *event_arguments: object) -> None:
        if outermost := session.get_transaction():
            for rows in self.pending.values():
                commit_last(outermost, rows.connection)

    def _after_commit(self, session: Session) -> None:
        # SQLAlchemy also sends this event when a savepoint is released.
        self._has_committed = not session.in_nested_transaction()

    def _after_transaction_end(self, session: Session, transaction: SessionTransaction) -> None:
        # Only now is the session's connection back in the pool. To ask for a second one any
        # sooner would deadlock once every connection belongs to a session that is committing.
        if transaction.parent is not None:
            return
        pending, self.pending = self.pending, {}
        has_committed, self._has_committed = self._has_committed, False
        if has_committed:
            for rows in pending.values():
                rows.send(rows.token)


def pending_rows(session: Session, outbox: object, make: Callable[[], PendingRows]) -> PendingRows:
    """Return the outbox's rows in the session's transaction, and call `make` if there are none.

    Their `connection` is committed last, and they are sent if that succeeds.
    """
    if _INFO_KEY not in session.info:
        session.info[_INFO_KEY] = _Watcher(session)
    watcher: _Watcher = session.info[_INFO_KEY]
    if outbox not in watcher.pending:
        watcher.pending[outbox] = make()
        watcher.order_commits(session)
    return watcher.pending[outbox]
