"""Jobs that are still running when their worker is stopped or killed."""

import asyncio
import os
import time
from contextlib import asynccontextmanager

from nextcall import Call, current
from tests.kit import first_time, hold, make_app, note, setting

LOST_AFTER = float(os.environ["NEXTCALL_LOST_AFTER"])


@asynccontextmanager
async def lifespan():
    yield
    note("closed")


app = make_app(lifespan=lifespan) if setting("with_lifespan") else make_app()


@app.agent(every="1h")
def polite(n: int = 0) -> Call:
    note("start")
    while not current().stopping:
        time.sleep(0.02)
    return polite(n + 1)


@app.agent(every="1h")
async def stubborn() -> Call:
    note("start")
    await asyncio.sleep(600)


@app.job(attempts=1)
def blocked():
    is_first = first_time("block")
    note(current().attempt)
    if is_first:
        time.sleep(600)


@app.job
async def blocks_its_loop():
    note("start", os.getppid())
    if first_time("long"):
        time.sleep(1.5 * LOST_AFTER)
        note("kept")
        hold()


@app.agent(every=0.2)
def ticks() -> Call:
    note("tick")
    return ticks()
