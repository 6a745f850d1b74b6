"""Agents that count their runs, wait for the test, or kill their worker."""

import os
import signal
import time

from nextcall import Call, current
from tests.kit import declare_queues, first_time, hold, make_app, note

app = make_app()
declare_queues(app)


@app.agent(every="7d")
def weekly(shop: str = "a", n: int = 0) -> Call:
    note(shop, n)
    return weekly(shop, n + 1)


@app.agent(every="1h")
def held(n: int = 0) -> Call:
    note("edge", "in")
    note("call", n)
    try:
        hold()
    finally:
        note("edge", "out")
    return held(n + 1)


@app.agent(every="1h")
def once() -> None:
    note("ran")


@app.agent(every=0)
def migrate(at: int = 0) -> Call | None:
    note(at, current().run_key)
    if at == 150 and first_time("kill"):
        os.kill(os.getppid(), signal.SIGKILL)
        hold()
    time.sleep(0.01)
    current().progress(at, total=200)
    return migrate(at + 1) if at < 200 else None
