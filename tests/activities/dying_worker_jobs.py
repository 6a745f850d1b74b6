"""A service whose first worker dies after it has stored a pack's first part, before it says so."""

import os
import signal
import sys
import time

from nextcall.client import queues
from tests.kit import first_time, make_app, note

app = make_app()
start = queues.start


async def start_and_die(*args):
    await start(*args)
    if first_time("part"):
        os.kill(os.getpid(), signal.SIGKILL)


if "worker" in sys.argv:
    queues.start = start_and_die


@app.job(backoff=0.1)
def work(n: int):
    if n % 20 == 0 and first_time(n):
        raise OSError("once")
    time.sleep(0.002)
    note(n)
