"""Work of every kind, whose tasks the test deletes from Temporal's database."""

from nextcall import Call, current
from tests.kit import make_app, note

app = make_app()
app.queue("work")


@app.job(queue="work")
def job(name: str):
    note("ran", name)


@app.job(queue="work", backoff="3s")
def fails_once():
    note("attempt", current().attempt)
    if current().attempt == 1:
        raise OSError("down")


@app.agent(queue="work", every="1d")
def agent() -> Call | None:
    note("ran", "agent")
    return None
