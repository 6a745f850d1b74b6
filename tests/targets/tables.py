"""Loads the tables of a TOML file, and runs them on the test clock."""

from nextcall import App, Call

NEVER = 'expression = "0 0 1 1 *"'


def load(tmp_path, text, app=None):
    (tmp_path / "jobs.toml").write_text(text)
    app = app or App("ops")
    app.load(tmp_path / "jobs.toml")
    return app


def runs_of(tmp_path, table, wait=0):
    app = load(tmp_path, f"[cron.job]\n{NEVER}\n{table}")
    with app.testing(raise_errors=False) as t:
        app.run_now(Call("job"))
        t.advance(wait)
        return t.runs
