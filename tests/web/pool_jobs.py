"""A program that holds jobs as a request would, and then exits as a web process does."""

import sys

from nextcall import Fatal, current
from nextcall.web import overflow, pauses, pool
from nextcall.web.requests import HeldJobs
from tests.kit import hold, make_app, note, setting

app = make_app()


@app.job
def job(how: str):
    note("run", current().id, current().run_key)
    if how == "dies":
        raise Fatal("never")
    hold()


@app.on_stop
def stopped(entry):
    if entry.state == "dead":
        note("stored", app.get(entry.id) is not None)


if __name__ == "__main__":
    pauses._PATIENCE = setting("wait_for_pause", pauses._PATIENCE)
    overflow._PATIENCE = setting("wait_at_exit", overflow._PATIENCE)
    for how in sys.argv[1:]:
        request = HeldJobs(app)
        with request.collecting():
            app.after_response(job(how), group="acme")
        request.finish()
    hold("exit")
    pool.pool_of(app).close(grace=0)
