"""Loads the tables of a TOML file, and runs them on the test clock."""

from datetime import UTC, datetime

from nextcall import App, Call

NEVER = 'expression = "0 0 1 1 *"'
# A test clock that starts here is far from the next firing of that expression.
MIDYEAR = datetime(2040, 7, 1, tzinfo=UTC)


def load(tmp_path, text, app=None):
    (tmp_path / "jobs.toml").write_text(text)
    app = app or App("ops")
    app.load(tmp_path / "jobs.toml")
    return app


def runs_of(tmp_path, table, wait=0):
    app = load(tmp_path, f"[cron.job]\n{NEVER}\n{table}")
    with app.testing(now=MIDYEAR, raise_errors=False) as t:
        app.run_now(Call("job"))
        t.advance(wait)
        return t.runs
