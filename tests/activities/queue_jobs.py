"""Queued jobs that note what they were given, and what they know about their run."""

import os
import signal
import threading
import time

from nextcall import current
from tests.kit import declare_queues, first_time, hold, make_app, note

app = make_app()
declare_queues(app)


@app.job(backoff=0.1)
def work(n: int, takes: float = 0):
    time.sleep(takes)
    note(n)


@app.job(backoff=0.1)
def uneven(n: int):
    """Number 0 waits for the test, and number 5 fails once."""
    if n == 0:
        hold()
    if n == 5 and first_time(n):
        raise OSError("once")
    note(n)


@app.job
def slow(n: int):
    time.sleep(1)
    note(n, os.getpid())


@app.job
def note_ids(n: int):
    note(n, current().id, current().run_key)


@app.job
def note_size(text: str):
    note(len(text))


@app.job
def note_lateness():
    note(time.time() - current().scheduled_at.timestamp())


@app.job(attempts=1)
def end_while_the_supervisor_is_held_up(n: int, fails: bool):
    note(time.time())
    os.kill(os.getppid(), signal.SIGSTOP)
    threading.Timer(0.3, os.kill, (os.getppid(), signal.SIGCONT)).start()
    if fails:
        raise OSError("as asked")


@app.job(attempts=1)
def held(n: int):
    note("start", n, current().attempt)
    hold()
    note("done", n)


@app.job
def report_progress():
    current().progress(3, total=4)
    hold()
