"""The newest wins, `expires`, `max_backoff` and headers, on a server and on the test clock."""

import asyncio
import contextvars
from itertools import pairwise

import pytest

from nextcall import InvalidError, JobError

JOBS = "testing/service_jobs.py"


def test_the_newest_arguments_replace_a_waiting_jobs_and_restart_its_delay(world):
    s = world
    s.open_gate("quick")
    id = s.app.add(s.index("a", 1), key="a", delay="1h")
    s.app.add(s.index("a", 2), key="a", delay="2h", if_exists="replace")
    first = s.app.get(id)
    s.app.add(s.index("a", 3), key="a", delay="3h", if_exists="replace")
    s.app.add(s.index("a", 4), key="a", delay="1h")
    s.reach(lambda: [entry.call for entry in s.app.list(kind="job")] == [s.index("a", 3)])
    assert (s.app.get(id).next_run - first.next_run).total_seconds() >= 3600
    assert s.app.run(s.index("a", 5), key="a", if_exists="replace") == 5
    assert s.notes("index") == [["in", 5], ["out", 5]]


def test_if_exists_needs_a_key(world):
    with pytest.raises(InvalidError, match="add key= or key_by="):
        world.app.add(world.index("a", 1), if_exists="replace")


def test_a_job_that_is_late_or_would_be_retried_late_is_dropped(world):
    s = world

    def let_one_expire():
        with pytest.raises(JobError, match="it expired"):
            s.app.run(s.ping(fails=True))
        return s.notes("ping")  # On a busy machine it may expire before its first run.

    assert s.reach(let_one_expire) == [True]
    s.pause_queue("default")
    s.app.add_many(s.ping() for _ in range(3))
    id = s.app.add(s.ping(), key=1)
    s.app.run(s.load(0), delay="1.1s")
    s.app.resume(queue="default")
    entry = s.app.wait(id)
    assert entry.expired and "it expired" in entry.last_error
    s.reach(lambda: not s.app.list(kind="job"))
    assert s.notes("ping") == [True]
    assert s.app.runs(id)[0].outcome == "expired"
    assert not s.app.list(state="dead")


def test_max_backoff_lifts_the_cap(offline):
    s = offline.use(JOBS)
    with s.app.testing(raise_errors=False) as t:
        s.app.add(s.refuse(), attempts=6, backoff="1h", max_backoff="6h")
        t.advance("2d")
        waits = [(b.at - a.at).total_seconds() / 3600 for a, b in pairwise(t.runs)]
        assert waits == [1, 2, 4, 6, 6]


def test_each_job_keeps_its_own_headers_and_nothing_else_of_its_caller(world):
    s = world

    async def add(number):
        s.request_id.set(f"r{number}" if number else None)
        await s.app.aio.add(s.whoami(number), group="acme")

    async def add_all():
        await asyncio.gather(*map(add, range(40)))

    asyncio.run(add_all())
    s.reach(lambda: len(s.notes("whoami")) == 40)
    assert sorted(s.notes("whoami"), key=lambda row: row[0]) == [
        [number, {"request": f"r{number}"} if number else {}, "whoami", "imports", "acme", None]
        for number in range(40)
    ]


def test_headers_over_the_limit_are_refused(world):
    s = world

    def add():
        s.request_id.set("x" * 3000)
        s.app.add(s.whoami(0))

    with pytest.raises(InvalidError, match="the limit is 2,048"):
        contextvars.copy_context().run(add)
    assert not s.app.list(kind="job")


def test_in_add_many_the_last_replaces_and_otherwise_the_first_stays(world):
    s = world
    options = {"key_by": "document", "delay": "1h"}
    s.app.add_many((s.index("kept", version) for version in range(9)), **options)
    s.app.add_many((s.index("new", n) for n in range(9)), if_exists="replace", **options)
    assert {entry.call for entry in s.app.list(kind="job")} == {
        s.index("kept", 0),
        s.index("new", 8),
    }
