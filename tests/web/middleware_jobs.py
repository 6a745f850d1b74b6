"""The same views on FastAPI and on Flask. `/jobs/a,b` runs those jobs after its response."""

import contextvars
import sys

import fastapi
import flask
from fastapi.responses import StreamingResponse

from nextcall import current
from nextcall.web import ASGIMiddleware, WSGIMiddleware, pool
from tests.kit import first_time, hold, is_open, make_app, note

pool.THREADS, pool.WAITING = 1, 5

app = make_app()
user = contextvars.ContextVar("user", default=None)


@app.job(backoff=0.1)
def job(name: str):
    if name == "waits":
        note("waiting")
        hold()
    if name == "fails" and first_time(name):
        raise OSError("once")
    if name == "adds":
        app.after_response(job("added"), priority=1)
    note("ran", name, "worker" if "worker" in sys.argv else "web", current().attempt, user.get())


def handle(names):
    user.set("ada")
    for place, name in enumerate(names.split(",")):
        app.after_response(job(name), priority=max(1, 5 - place))
    if "raise" in names:
        raise RuntimeError
    return 503 if "503" in names else 200


def chunks():
    yield b"first "
    hold("stream")
    app.after_response(job("streamed"))
    note("sent")
    yield b"last"


api = fastapi.FastAPI()
api.get("/jobs/{names}")(lambda names: fastapi.Response(status_code=handle(names)))
api.get("/stream")(lambda: handle("early") and StreamingResponse(chunks()))
asgi = ASGIMiddleware(api, app)

web = flask.Flask(__name__)
web.add_url_rule("/jobs/<names>", "jobs", lambda names: ("", handle(names)))
web.add_url_rule("/stream", "stream", lambda: handle("early") and chunks())
wsgi = WSGIMiddleware(web, app)
served = flask.Flask("served")  # Flask's own server takes only a Flask app.
served.wsgi_app = wsgi

if "gunicorn" in sys.argv[0] and is_open("preload"):
    app.list()  # The parent has used the facade before it forks.
