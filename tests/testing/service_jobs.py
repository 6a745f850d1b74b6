"""Jobs whose results, batches, replacements and headers a service relies on."""

from contextvars import ContextVar
from dataclasses import asdict
from datetime import date

from pydantic import BaseModel

from nextcall import Call, Fatal, Retry, current
from tests.kit import first_time, hold, is_open, make_app, note

app = make_app()
request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


@app.on_add
def pass_on_the_request_id() -> dict[str, str] | None:
    return {"request": id} if (id := request_id.get()) else None


class Quote(BaseModel):
    cents: int
    until: date


@app.job
def quote(items: int) -> Quote:
    return Quote(cents=items * 100, until=date(2027, 1, 1))


@app.job
async def double(number: int) -> int:
    return 2 * number


@app.job(attempts=2, backoff="0.05s")
def refuse() -> None:
    raise OSError("the bank is closed")


@app.agent(every="0.05s")
def count(number: int = 0, fail_at: int = -1) -> Call | None:
    if number == fail_at:
        raise Fatal("a bad number")
    return count(number + 1, fail_at) if number < 3 else None


@app.job(queue="imports", attempts=2, backoff="0.05s")
def load(row: int) -> None:
    if row % 10 == 3:
        raise ValueError(f"row {row} is broken")
    if row % 10 == 5 and first_time(f"row-{row}"):
        raise Retry(after=0.05)
    note("loaded", row)


@app.job
def summary(name: str) -> None:
    note("summary", name, asdict(current().batch))


@app.job
def index(document: str, version: int) -> int:
    note("index", "in", version)
    if not is_open("quick"):
        hold(f"version-{version}")
    note("index", "out", version)
    return version


@app.job(key_by="document")
def review(document: str, version: int | None = None) -> Call | None:
    if version is None:
        return review(document, 0).on("approved")
    note("reviewed", version)
    return None


@app.job(expires="1s", backoff="1h")
def ping(fails: bool = False) -> None:
    note("ping", fails)
    if fails:
        raise OSError("no answer")


@app.job(attempts=2, backoff="0.05s", queue="imports")
def whoami(number: int) -> None:
    run = current()
    if run.attempt == 1 and number % 2:
        raise OSError("try again")
    note("whoami", number, dict(run.headers), run.name, run.queue, run.group, request_id.get())
