"""An `on_stop` hook that never returns for some jobs."""

import os

from nextcall.worker import hooks
from tests.kit import hold, make_app, note

hooks._PATIENCE = 1

app = make_app()


@app.job
def job(number: int): ...


@app.on_stop
def stopped(entry):
    note("hook", entry.call.kwargs["number"], os.getpid())
    if entry.call.kwargs["number"] >= 0:
        hold()
