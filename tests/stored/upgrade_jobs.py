"""A service that runs on the first release and on this one. As a script, it adds some work."""

import os
import sys
from datetime import datetime

from nextcall import Call, Fatal, current
from tests.kit import is_open, make_app, note

RELEASE = os.environ.get("RELEASE", "new")

app = make_app()


@app.agent(every=0.2)
def walk(name: str, step: int = 0) -> Call | None:
    note("step", name, step, RELEASE)
    return None if is_open("end") else walk(name, step + 1)


@app.job(backoff=1, attempts=50)
def work(name: str) -> None:
    if name.startswith("flaky") and not is_open("fixed"):
        note("failed", name, RELEASE)
        raise OSError("down")
    if name.startswith("fatal") and not is_open("fixed"):
        raise Fatal("refused")
    note("worked", name, RELEASE)


@app.job
def remind(at: datetime) -> None:
    note("worked", f"in {at.tzinfo}", RELEASE)


@app.cron("0 0 1 1 *")
def report() -> None:
    note("report", current().run_key, RELEASE)


def add_every_old_kind(label):
    """Only what the first release could add. It notes the names of the jobs."""
    app.add(walk(label))
    app.add(walk(f"paused {label}"), paused=True)
    for how in ("plain", "flaky", "fatal"):
        names = [f"{how} {label} {number}" for number in range(20)]
        app.add(work(names[0]))
        app.add(work(names[1]), key=names[1])
        app.add(work(names[2]), delay=1)
        app.add_many(map(work, names[3:]))
        note("added", names)


if __name__ == "__main__":
    add_every_old_kind(sys.argv[1])
