"""Functions that never end, and functions that try to end their process."""

import asyncio
import sys
import time
from contextlib import suppress

from nextcall import Call
from tests.kit import make_app

app = make_app()


@app.agent(every="1h", timeout=0.3)
def endless() -> Call:
    while True:
        with suppress(Exception):
            time.sleep(0.02)


@app.agent(every="1h", timeout=0.3)
async def endless_async() -> Call:
    while True:
        with suppress(Exception):
            await asyncio.sleep(0.02)


@app.job(attempts=1)
def leave():
    sys.exit(3)


@app.job(attempts=1)
async def leave_async():
    sys.exit(3)
