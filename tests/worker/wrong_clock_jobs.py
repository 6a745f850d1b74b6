"""Jobs whose timing shows which clock is used. With `python service.py`, it adds some."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

from nextcall import Call, Retry, current
from tests.kit import make_app, note

app = make_app()
app.queue("rated", rate="50/s")


@app.job(expires="60s")
def fresh(name: str):
    note("fresh", name)


@app.job(backoff="100s")
def flaky(n: int):
    raise OSError("down")


@app.job
def ask_to_wait():
    raise Retry(format_datetime(current().scheduled_at + timedelta(seconds=100)))


@app.job(queue="rated")
def rated(n: int):
    note("rated", n)


@app.agent(every="100s")
def tick() -> Call:
    return tick()


@app.job
def add_others():
    app.add(fresh("at once"))
    app.add(fresh("delayed"), key="delayed", delay="100s")


if __name__ == "__main__":
    add_others.fn()
    app.add(tick())
    print(datetime.now(UTC).timestamp())
