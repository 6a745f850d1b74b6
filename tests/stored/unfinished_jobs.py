"""The service whose unfinished work is kept in this folder. Old recordings must fit its calls."""

from datetime import datetime

import sqlalchemy as sa

from nextcall import Fatal, current
from nextcall.sqlalchemy import use_outbox
from tests.kit import here, is_open, make_app, note

app = make_app()
app.queue("held")

metadata = sa.MetaData()
engine = sa.create_engine(f"sqlite:///{here() / 'outbox.db'}")
use_outbox(app, engine, metadata)


@app.on_add
def name_the_tenant() -> dict[str, str]:
    return {"tenant": "acme"}


@app.job
def work(name: str) -> None:
    if name.startswith("fatal") and not is_open("fixed"):
        raise Fatal("refused")
    note("worked", name, current().headers["tenant"])


@app.job
def remind(at: datetime) -> None:
    note("reminded", at.isoformat(), str(at.tzinfo))


@app.job
def summarise() -> None:
    counts = current().batch
    note("then", counts.total, counts.finished, counts.dead)
