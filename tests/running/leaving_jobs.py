"""Jobs that leave things behind, and jobs that look for what the app or another run has left."""

import asyncio
import decimal
import sqlite3
import threading
from contextvars import ContextVar

from tests.kit import here, hold, make_app, note, setting

local = threading.local()
tags = ContextVar("tags")
region = ContextVar("region", default=None)


def plain_lifespan():
    region.set("eu")
    local.left = "by the lifespan"
    yield
    note("closed", local.left)


async def async_lifespan():
    region.set("eu")
    yield


app = make_app(lifespan=async_lifespan if setting("async_lifespan") else plain_lifespan)
tags.set({"service": "shop"})
if setting("sets_precision"):
    decimal.setcontext(decimal.Context(prec=5))


class Session:
    """Like SQLAlchemy's, it is part of a cycle, so that dropping it does not close it."""

    def __init__(self):
        self.cycle = self
        self.connection = sqlite3.connect(here() / "shop.db", timeout=0)
        self.connection.execute("create table if not exists payments (note)")

    def rollback(self):
        self.connection.rollback()


sessions = threading.local()


def pay(label):
    if not hasattr(sessions, "one"):
        sessions.one = Session()
    sessions.one.connection.execute("insert into payments values (?)", [label])
    if label == "declined":
        raise ValueError("the card was declined")
    sessions.one.connection.commit()
    return [row[0] for row in sessions.one.connection.execute("select note from payments")]


@app.job(attempts=1)
def pay_plainly(label: str):
    return pay(label)


@app.job(attempts=1)
async def pay_on_the_loop(label: str):
    return pay(label)


@app.job(attempts=1)
async def pay_on_a_thread(label: str):
    return await asyncio.to_thread(pay, label)


@app.job
def leave(number: int):
    note("found", getattr(local, "left", None))
    local.left = number


def look_and_change(who):
    note("saw", who, tags.get(None), region.get(), decimal.getcontext().prec)
    tags.get({})["user"] = "ada"
    region.set("us")
    decimal.getcontext().prec = 2


@app.job
def look():
    look_and_change("run")


@app.job
async def look_async():
    look_and_change("run")


@app.on_stop
def stopped(entry):
    if entry.name.startswith("look"):
        look_and_change("hook")


@app.job(queue="reports")
async def export():
    def wait():
        note("exporting")
        hold()

    await asyncio.gather(*(asyncio.to_thread(wait) for _ in range(32)))


@app.job(attempts=1, timeout="10s")
async def mail():
    return await asyncio.to_thread(str, "sent")
