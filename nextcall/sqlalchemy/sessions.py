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


@dataclass
class _Transaction:
    """What a session's outermost transaction has written to each outbox."""

    pending: dict[object, PendingRows] = field(default_factory=dict)
    has_committed: bool = False


def pending_rows(session: Session, outbox: object, make: Callable[[], PendingRows]) -> PendingRows:
    """Return the outbox's rows in the session's transaction, and call `make` if there are none.

    Their `connection` is committed last, and they are sent if that succeeds.
    """
    pending: dict[object, PendingRows] = session.info.setdefault(_INFO_KEY, _Transaction()).pending
    if outbox not in pending:
        pending[outbox] = make()
        _order_commits(session)
    return pending[outbox]


# These listen to all sessions, since listening to each new one would slow every request down.


@event.listens_for(Session, "after_begin")
def _order_commits(session: Session, *event_arguments: object) -> None:
    if (ours := session.info.get(_INFO_KEY)) and (outermost := session.get_transaction()):
        for rows in ours.pending.values():
            commit_last(outermost, rows.connection)


@event.listens_for(Session, "after_commit")
def _note_commit(session: Session) -> None:
    if ours := session.info.get(_INFO_KEY):
        # SQLAlchemy also sends this event when a savepoint is released.
        ours.has_committed = not session.in_nested_transaction()


@event.listens_for(Session, "after_transaction_end")
def _send_if_committed(session: Session, transaction: SessionTransaction) -> None:
    # Only now is the session's connection back in the pool. To ask for a second one any sooner
    # would deadlock once every connection belongs to a session that is committing.
    ours = session.info.pop(_INFO_KEY, None) if transaction.parent is None else None
    if ours and ours.has_committed:
        for rows in ours.pending.values():
            rows.send(rows.token)
