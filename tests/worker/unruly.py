"""A service with `unruly_jobs.py`, and ways to start its function as each kind of work."""

from collections import namedtuple

import psutil
import pytest

from tests.waiting import until

KINDS = ("agent", "cron", "job", "pack")
every_kind = pytest.mark.parametrize("kind", KINDS)

Start = namedtuple("Start", "attempt pid at")


class Unruly:
    def __init__(self, service):
        self.service = service
        self.module = service.use("worker/unruly_jobs.py")
        self.app = self.module.app

    def add(self, kind, how, label, **options):
        s = self.module
        if kind == "agent":
            options.pop("attempts", None)
            return self.app.add(s.agent(how, label), **options)
        if kind == "cron":
            id = self.app.add(s.job(how, label), cron="0 0 1 1 *", **options)
            self.app.run_now(id)
            return id
        if kind == "job":
            return self.app.add(s.job(how, label), key=label, **options)
        calls = [s.job("nothing", f"before {label}"), s.job(how, label)]
        self.app.add_many([*calls, s.job("nothing", f"after {label}")], **options)
        return None

    def add_neighbours(self, how="wait", **options):
        """One of each kind, labelled by its kind. Returns once they all run."""
        for kind in KINDS:
            self.add(kind, how, kind, **options)
        self.wait_for_starts(1, *KINDS)

    def starts(self, label):
        return [Start(*row[1:]) for row in self.service.notes("start") if row[0] == label]

    def wait_for_starts(self, count, *labels, timeout=60):
        until(lambda: all(len(self.starts(label)) >= count for label in labels), timeout)

    def wait_until_done(self, *labels):
        until(lambda: set(labels) <= set(self.service.notes("done")))

    def attempts(self, *labels):
        """For each label, the attempt that each of its runs saw."""
        return [[start.attempt for start in self.starts(label)] for label in labels]

    def failure(self, kind, id):
        """The entry of what has failed: a dead job, or else an agent that is retrying."""
        if kind == "agent":
            return self.service.entry(id, trouble="failing")
        (dead,) = until(lambda: self.app.list(state="dead"))
        return dead


def descendants(process):
    return [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
