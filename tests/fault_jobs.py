"""The service that `test_faults.py` runs."""

import ctypes
import os
import time

from nextcall import Call, current
from nextcall.model.limits import LOST_AFTER
from tests.kit import first_time, is_open, make_app, note

app = make_app()
app.queue("limited", limit=3)


@app.agent(every=0.2)
def walk(agent: int, step: int = 0) -> Call | None:
    note("in", agent, step, os.getpid(), time.time())
    try:
        time.sleep(0.1)
    finally:
        note("out", agent, step, os.getpid(), time.time())
    return None if is_open("end") else walk(agent, step + 1)


@app.job(backoff=0.2, attempts=20)
def work(n: int):
    if n % 20 == 0 and first_time(n):
        raise OSError("once")
    time.sleep(0.01)
    note("job", n)


@app.cron("* * * * *", overlap="queue", missed="all")
def tick():
    note("tick", current().scheduled_at.timestamp())


@app.job(attempts=1, timeout=0.5)
def hang():
    time.sleep(600)


@app.job(attempts=20)
def hold_the_gil(n: int):
    if first_time(f"gil {n}"):
        ctypes.PyDLL(None).sleep(int(LOST_AFTER) + 1)
    note("held", n)
