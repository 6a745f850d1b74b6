"""An agent, a cron job that fails and a queued job, for a server that cannot queue jobs."""

from tests.kit import make_app

app = make_app()


@app.agent(every="1h")
def agent() -> None: ...


@app.cron("0 0 1 1 *", attempts=1)
def broken():
    raise OSError("down")


@app.job
def work(): ...
