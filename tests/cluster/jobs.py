"""The service that most tests in this folder run."""

import os
import time

from nextcall import Call, Fatal, current
from tests.kit import hold, make_app, note

RATE = 40

app = make_app()
app.queue("rated", rate=f"{RATE}/s")
app.queue("limited", limit=1)


@app.agent(every="1d")
def failing(n: int) -> Call:
    raise Fatal("revoked")


@app.job
def work(n: int):
    note("work", n)


@app.job(queue="rated")
def rated(n: int):
    note("rated", time.time(), os.environ["WORKER"])


@app.job(queue="limited")
def limited(n: int):
    note("limited", "in", os.environ["WORKER"])
    time.sleep(0.02)
    note("limited", "out", os.environ["WORKER"])


@app.job(queue="limited")
def held(name: str):
    note("held", name)
    hold()


@app.job(backoff="10m")
def report(how: str):
    note("report", how, current().scheduled_at.timestamp())
    if how == "held":
        hold()
    if how in ("dead", "retrying"):
        raise {"dead": Fatal, "retrying": OSError}[how]("broken")
    return how
