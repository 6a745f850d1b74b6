"""Cron jobs whose declarations a test chooses, and changes from one deploy to the next.

The settings `tidy` and `purge` are those jobs' cron expressions, or None for no declaration.
`options` are the other options of `tidy`, and `behaviour` is what it does.
"""

from nextcall import Retry, current
from tests.kit import hold, is_open, make_app, note, setting

app = make_app()


@app.job
def report():
    note("ran")


if expression := setting("tidy", "0 3 1 1 *"):

    @app.cron(expression, **setting("options", {}))
    def tidy():
        note("at", current().scheduled_at.isoformat())
        match setting("behaviour"):
            case "wait":
                note("edge", "in")
                hold()
                note("edge", "out")
            case "ask for a retry" if not is_open("go"):
                raise Retry(after="1m")


if expression := setting("purge"):

    @app.cron(expression, enabled=False)
    def purge(days: int = 30): ...
