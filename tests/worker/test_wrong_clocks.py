"""Every decision goes by the server's clock, even on a machine that is two minutes off."""

import time

import pytest

from nextcall.base.loops import hub
from tests.support import FAKETIME, give_a_wrong_clock
from tests.waiting import until

pytestmark = pytest.mark.skipif(not FAKETIME, reason="it needs libfaketime")


@pytest.fixture(params=[120, -120])
def skew(request, service):
    """The service's processes have a wrong clock, and the test's own has the right one."""
    give_a_wrong_clock(service, request.param)
    return request.param


def is_due_in_about_100_s(entry, began):
    """A back-off is up to a quarter shorter, for its jitter."""
    return began + 74 < entry.next_run.timestamp() < time.time() + 101


def test_a_worker_runs_fresh_jobs_and_keeps_their_waits(service, skew):
    s, began = service.use("worker/wrong_clock_jobs.py"), time.time()
    s.app.add(s.fresh("first"))
    s.app.add(s.add_others())
    s.app.add_many(map(s.flaky, range(3)))
    s.app.add_many(map(s.rated, range(100)))
    asking, agent = s.app.add(s.ask_to_wait(), key=1), s.app.add(s.tick())
    service.worker()

    assert sorted(service.noted(2, "fresh")) == ["at once", "first"]
    service.noted(100, "rated")
    waiting = [
        service.entry(asking, state="retrying"),
        service.entry(agent, runs=1),
        service.entry(f"{service.name}/job/-/fresh/delayed", state="waiting"),
    ]
    until(lambda: [entry.runs for entry in s.app.list(kind="job", name="flaky")] == [1, 1, 1])
    for entry in (*waiting, *s.app.list(kind="job", name="flaky")):
        assert is_due_in_about_100_s(entry, began), entry


@pytest.mark.long
def test_a_worker_is_counted_until_it_is_killed_and_no_longer(service, skew):
    def workers():
        return s.app.status().queues[0].workers

    s = service.use("worker/wrong_clock_jobs.py")
    worker = service.worker()
    until(lambda: "default" in hub().wait(s.app.temporal().served_queues()))  # It has sent one.
    assert len(workers()) == 1
    worker.kill()
    until(lambda: not workers(), 45)


def test_since_counts_back_from_the_servers_time_in_a_first_verb(service, skew):
    s = service.use("worker/wrong_clock_jobs.py")
    s.app.add(s.flaky(1))
    with_a_wrong_clock, service.env = service.env, {}
    service.drain()
    service.env = with_a_wrong_clock
    assert len(service.json("list", "--by", "error", "--since", "100s")) == 1


def test_a_service_adds_and_reports_by_the_servers_clock_from_its_first_verb(service, skew):
    s, began = service.use("worker/wrong_clock_jobs.py"), time.time()
    its_time = float(service.python("service.py").stdout)
    assert began + skew < its_time < time.time() + skew
    problems = service.json("status", status=1)["problems"]
    assert {problem["kind"] for problem in problems} == {"unserved"}
    service.env.clear()
    service.worker()
    assert service.noted(1, "fresh") == ["at once"]
    service.entry(s.tick(), runs=1)
    assert is_due_in_about_100_s(s.app.get(s.fresh("delayed"), key="delayed"), began)
