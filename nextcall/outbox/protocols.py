"""What an app asks of its outbox."""

from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from nextcall.base.errors import InvalidError
from nextcall.calls.call import Call
from nextcall.model.records import Sent
from nextcall.outbox.background import BackgroundSender
from nextcall.outbox.table import Database

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session
    from sqlalchemy.orm import Session, scoped_session

# `session=` takes these types. They are strings, because SQLAlchemy may not be installed.
SyncSession: TypeAlias = "Session | scoped_session[Any]"
AnySession: TypeAlias = "SyncSession | AsyncSession | async_scoped_session[Any]"


class Relayed(Protocol):
    """What a worker and the verbs ask of every outbox."""

    def background(self) -> BackgroundSender[Any]:
        """Return what sends this process's commits."""

    def relay(self, older_than: float) -> int | None:
        """Send the rows that their commit did not. Return how many, or None after a failure."""

    def databases(self) -> list[Database]:
        """Return the databases that may hold rows, without connecting to any."""


class Outbox(Relayed, Protocol):
    """A table in the service's own database, for what is added inside a transaction."""

    def takes(self, record: Sent) -> bool:
        """Keep the record until the commit, if this thread is in a transaction.

        An unkeyed job is given a place in a pack, so read the record's id after this call.
        """

    def pending(self, ids: Sequence[str]) -> list[Sent]:
        """Return the first records that wait for these ids, as this thread sees the table."""

    def send_finished_blocks(self) -> None:
        """Send what this thread has added in blocks that only a test's transaction keeps open."""


class SessionOutbox(Relayed, Protocol):
    """An outbox for transactions that the caller names, with `session=`."""

    def add(self, session: object, record: Sent) -> str: ...

    async def add_async(self, session: object, record: Sent) -> str: ...

    def pending(self, session: object, ids: Sequence[str]) -> list[Sent]:
        """Return the first records that wait for these ids, as the session sees it."""

    async def pending_async(self, session: object, ids: Sequence[str]) -> list[Sent]: ...

    def add_many(
        self, session: object, calls: Iterable[Call], options: Mapping[str, Any]
    ) -> int: ...

    async def add_many_async(
        self,
        session: object,
        calls: Iterable[Call] | AsyncIterable[Call],
        options: Mapping[str, Any],
    ) -> int: ...


def required(outbox: SessionOutbox | None) -> SessionOutbox:
    if outbox is None:
        raise InvalidError(
            "session= needs an outbox table; call "
            "nextcall.sqlalchemy.use_outbox(app, engine, Base.metadata) where the app is set up"
        )
    return outbox
