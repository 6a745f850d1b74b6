"""Only type-checked. `mypy --strict` fails on an ignore that is not needed, so each is a test."""

from typing import assert_type

from sqlalchemy import Engine, MetaData, Table
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, scoped_session

from nextcall import App
from nextcall.sqlalchemy import use_outbox

app = App("shop")


@app.job
def welcome(user: int) -> None: ...


def setting_up(engine: Engine, async_engine: AsyncEngine, metadata: MetaData) -> None:
    assert_type(use_outbox(app, engine, metadata), Table)
    use_outbox(app, async_engine, metadata)
    use_outbox(app, "sqlite://", metadata)  # type: ignore[arg-type]


def in_a_view(session: Session, scoped: scoped_session[Session], other: AsyncSession) -> None:
    assert_type(app.add(welcome(1), session=session, delay="1m"), str)
    assert_type(app.add_many([welcome(1)], session=scoped), int)
    app.add(welcome(1), session=other)  # type: ignore[arg-type]
    app.add_many([welcome(1)], session=other)  # type: ignore[arg-type]


async def in_an_async_view(
    session: AsyncSession, scoped: async_scoped_session[AsyncSession], plain: Session
) -> None:
    assert_type(await app.aio.add(welcome(1), session=session), str)
    assert_type(await app.aio.add(welcome(1), session=plain), str)
    assert_type(await app.aio.add_many([welcome(1)], session=scoped), int)
    await app.aio.add(welcome(1), session="session")  # type: ignore[arg-type]
