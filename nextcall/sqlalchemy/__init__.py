"""Makes `add(..., session=)` part of a SQLAlchemy transaction."""

from sqlalchemy import Engine, MetaData, Table
from sqlalchemy.ext.asyncio import AsyncEngine

from nextcall.app import App
from nextcall.base.errors import InvalidError
from nextcall.sqlalchemy.outbox import SQLAlchemyOutbox
from nextcall.sqlalchemy.table import define_table

__all__ = ["use_outbox"]


def use_outbox(app: App, engine: Engine | AsyncEngine, metadata: MetaData) -> Table:
    """Let `add` and `add_many` take `session=`, and return the table that joins `metadata`.

    Workers use `engine` to send the rows that a commit could not. Nothing connects here.
    """
    for value, classes, wanted in (
        (app, App, "a nextcall App first"),
        (engine, (Engine, AsyncEngine), "an Engine or an AsyncEngine second"),
        (metadata, MetaData, "a MetaData third, such as Base.metadata"),
    ):
        if not isinstance(value, classes):
            raise InvalidError(f"use_outbox takes {wanted}, and got {type(value).__name__}")
    outbox = app.aio.session_outbox
    if not isinstance(outbox, SQLAlchemyOutbox):
        outbox = app.aio.session_outbox = SQLAlchemyOutbox(app)
    table = define_table(metadata)
    outbox.add_database(engine.sync_engine if isinstance(engine, AsyncEngine) else engine, table)
    return table
