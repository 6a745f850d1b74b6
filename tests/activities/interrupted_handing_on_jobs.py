"""Jobs of two steps, whose first worker is held up or dies as it stores the second steps.

The setting `fault` says which, and when.
"""

import asyncio
import os
import signal
import sys

from nextcall import Call, Fatal
from nextcall.client import queues
from tests.kit import first_time, is_open, make_app, note, setting

app = make_app()
start = queues.start


async def start_with_a_fault(server, part, **options):
    fault = setting("fault") if part.generation and first_time("part") else None
    if fault == "is held up":
        note("held up")
        while not is_open("store"):
            await asyncio.sleep(0.02)
    if fault != "dies before":
        run_id = await start(server, part, **options)
        note("stored")
    if fault in ("dies before", "dies after"):
        os.kill(os.getpid(), signal.SIGKILL)
    return run_id


if "worker" in sys.argv:
    queues.start = start_with_a_fault


@app.job
def first(n: int) -> Call:
    note("ran", n)
    if setting("is_fatal"):
        raise Fatal("refused")
    # Jobs that wait equally long share a part.
    return second(n).after(3600 * (1 if setting("share_a_part", True) else n + 1))


@app.job
def second(n: int) -> None: ...


@app.on_stop
def alert(entry) -> None:
    note("stopped", entry.call.kwargs.get("n"))
