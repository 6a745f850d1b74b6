"""Sites whose jobs report their event loop, their context and their thread's locals."""

import asyncio
import threading
from contextlib import asynccontextmanager
from contextvars import ContextVar

import fastapi
import flask

from nextcall import current
from nextcall.web import ASGIMiddleware, WSGIMiddleware, pool
from tests.kit import make_app, note

pool.THREADS = 1
local = threading.local()
tags = ContextVar("tags")
tags.set({"service": "shop"})
loops = []


@asynccontextmanager
async def lifespan():
    yield asyncio.get_running_loop()
    note("closed")


app = make_app(lifespan=lifespan)


@app.job
def look():
    note("saw", tags.get(None), getattr(local, "left", None))
    tags.get({})["job"] = local.left = "look"


@app.job
async def compare_loops():
    note("same loop", asyncio.get_running_loop() is current().services is loops[0])
    while not current().stopping:
        await asyncio.sleep(0.02)
    note("ended")


api = fastapi.FastAPI()
asgi = ASGIMiddleware(api, app)


@api.get("/")
async def on_the_loop():
    loops.append(asyncio.get_running_loop())
    await app.aio.after_response(compare_loops())


web = flask.Flask(__name__)
wsgi = WSGIMiddleware(web, app)


@web.get("/")
def on_the_main_thread():
    tags.get({})["user"] = "ada"
    app.after_response(look())
    app.after_response(look())
    return ""
