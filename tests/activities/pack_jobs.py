"""Jobs that fail, wait and die in packs."""

import os
import time

from nextcall import Fatal, Retry, current
from tests.kit import first_time, is_open, make_app, note

app = make_app()
app.queue("rated", rate="200/s")


def note_run(n):
    note("run", n, current().attempt, current().run_key, current().id)


@app.job(backoff=0.1)
def flaky(n: int):
    """Job n fails n % 3 times."""
    note_run(n)
    if current().attempt <= n % 3:
        raise ConnectionError(f"refused {n}")
    note("done", n)


@app.job(backoff=0.1, attempts=1)
def patient(n: int, after: float | None = None):
    note_run(n)
    if first_time(n):
        raise Retry(after)
    note("done", n)


@app.job(backoff=0.1, attempts=2)
def send(n: int):
    note_run(n)
    if not is_open("provider"):
        raise ConnectionError(f"refused {n}")
    note("done", n)


@app.job(backoff="1h")
def mixed(n: int):
    if n % 4 == 1:
        raise ConnectionError(f"refused {n}")
    if n % 4 == 2:
        raise Fatal(f"hopeless {n}")
    if n % 4 == 3:
        raise Retry("2h")
    note("done", n)


@app.job(attempts=1)
def wordy(n: int):
    raise ValueError(f"{n} " + '"я' * 4000)


@app.job(backoff=0.1)
def crash_once(n: int):
    note_run(n)
    if n == 700 and first_time("crash"):
        os._exit(1)
    note("done", n)


@app.job
def plain(n: int):
    note("done", n)
    note("at", time.time())
