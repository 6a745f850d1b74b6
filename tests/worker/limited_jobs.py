"""Jobs on one queue, whose limits are the setting `limits`."""

import os
import time

from nextcall import Call
from tests.kit import first_time, hold, make_app, note, setting

LOST_AFTER = float(os.environ["NEXTCALL_LOST_AFTER"])

app = make_app()
app.queue("q", **setting("limits"))


@app.job(queue="q")
def work(n: int, group: str = "", takes: float = 0.03):
    """Notes when it begins and ends, for the whole queue and for its group."""
    note("edge", "in")
    note(f"edge{group}.", "in")
    time.sleep(takes)
    note(f"edge{group}.", "out")
    note("edge", "out")
    note("done", n)


@app.agent(every=0, queue="q")
def steps(n: int = 0) -> Call | None:
    work.fn(1000 + n)
    return steps(n + 1) if n < 9 else None


@app.job(queue="q")
def long_at_first(n: int):
    note("start", n)
    if first_time("long"):
        time.sleep(1.5 * LOST_AFTER)
        note("kept")
        hold()


@app.job(queue="q")
def note_time(n: int):
    note(time.time())


@app.job(queue="q")
def note_start(group: str):
    note(group, time.time())
