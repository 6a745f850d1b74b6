"""The service that `test_edges.py` runs."""

from datetime import datetime

from nextcall import Call, Retry, current
from tests.kit import first_time, is_open, make_app, note

app = make_app()
app.queue("mail", limit=1)


class EmptyError(Exception):
    def __len__(self):
        return 0


class UnprintableError(Exception):
    def __str__(self):
        raise self


class Busy(Retry):
    def __init__(self, seconds):
        self.after = seconds


ERRORS = {
    "empty": EmptyError(),
    "unprintable": UnprintableError(),
    "busy": Busy(0.1),
    "oddly busy": Busy(object()),
}


@app.agent(every="1h")
def flush(verb: str, cursor: int = 0) -> Call | None:
    """Has a verb applied to itself during its last run."""
    note("flush", cursor, current().run_key)
    if cursor == 0:
        return flush(verb, 1).after(0.05)
    if first_time(verb):
        app.add(flush(verb)) if verb == "add" else app.run_now(flush(verb))
    return None


@app.agent(every="1h")
def close_books(at: datetime | None) -> None:
    """Is added again for tomorrow during its last run, and is asked to run too."""
    note("closed", current().scheduled_at.year)
    if first_time("closed"):
        app.add(close_books(at), delay="1d")
        app.run_now(close_books(at), at=at)


@app.agent(every="1h")
async def raises(error: str) -> Call | None:
    raise ERRORS[error]


@app.job(backoff=0.1, attempts=1)
def raises_once(error: str):
    if first_time(error):
        raise ERRORS[error]


@app.agent(every=0)
def collect() -> Call:
    return deliver().after(0)


@app.agent(every="1h", queue="mail", priority=1)
def deliver() -> Call:
    note("deliver", app.get(current().id).queue)
    return deliver()


@app.agent(every="1h")
def sync(tenant: str, cursor: int = 0) -> Call:
    return sync(tenant, cursor)


@app.job(attempts=1)
def report(tenant: str = ""):
    note("report", current().run_key)
    if not is_open("fixed"):
        raise OSError("down")
