"""A queue's limit, limit per group and rate hold across workers, and no group starves."""

import pytest

from tests.link import Link
from tests.support import most_at_once
from tests.waiting import until

JOBS = "worker/limited_jobs.py"


def test_a_limit_holds_across_workers_for_jobs_agents_and_cron_runs(service):
    s = service.use(JOBS, limits={"limit": 2})
    for _ in range(3):
        service.worker()
    cron = s.app.add(s.work(2000), cron="0 0 1 1 *")
    s.app.add_many(s.work(n) for n in range(60))
    s.app.add(s.steps())
    s.app.run_now(cron)
    for n in range(60, 100):
        s.app.add(s.work(n))
    assert len(set(service.noted(111, "done", 120))) == 111
    assert most_at_once(service.notes("edge")) == 2


@pytest.mark.long
def test_a_lease_is_kept_through_a_long_run_and_freed_when_its_worker_is_killed(service):
    s = service.use(JOBS, limits={"limit": 1})
    first = service.worker()
    s.app.add(s.long_at_first(1))
    service.noted(1, "start")
    service.worker()
    s.app.add(s.long_at_first(2))
    s.app.add(s.long_at_first(3))
    service.noted(1, "kept")
    assert service.notes("start") == [1]
    first.kill()
    assert sorted(service.noted(4, "start")) == [1, 1, 2, 3]


def test_a_limit_per_group_leaves_other_groups_free(service):
    s = service.use(JOBS, limits={"limit_per_group": 1})
    service.worker()
    service.worker()
    for group in "abc":
        s.app.add_many((s.work(n, group, 0.1) for n in range(10)), group=group)
        for n in range(4):
            s.app.add(s.work(n, group, 0.1), group=group)
    service.noted(42, "done")
    assert [most_at_once(service.notes(f"edge{group}.")) for group in "abc"] == [1, 1, 1]
    assert most_at_once(service.notes("edge")) > 1


@pytest.mark.parametrize("limits", [{}, {"limit": 2}, {"limit_per_group": 1}], ids=str)
@pytest.mark.long
def test_another_group_is_not_kept_behind_five_thousand_slow_jobs(service, limits):
    s = service.use(JOBS, limits=limits)
    s.app.add_many((s.work(n, takes=1) for n in range(5000)), group="big")
    service.worker("--concurrency", "4")
    before = len(service.noted(2, "done"))
    s.app.add(s.work(-1), group="small")
    done = until(lambda: -1 in (done := service.notes("done")) and done)
    assert done.index(-1) < before + 50
    assert s.app.remove(group="big") > 4800
    until(lambda: s.app.list(kind="job") == [])


def test_a_rate_counts_the_jobs_in_a_pack(service):
    s = service.use(JOBS, limits={"rate": "5/s"})
    service.worker()
    service.worker()
    s.app.add_many(s.note_time(n) for n in range(25))
    starts = service.noted(25)
    assert max(starts) - min(starts) > 3.5  # The server lets one second's worth through at once.


def test_a_queue_with_a_rate_goes_on_while_the_server_is_slow_to_answer(service):
    s = service.use(JOBS, limits={"rate": "200/s"})
    with Link(service.address) as link:
        service.connect_workers_to(link.address)
        service.worker()
        link.latency = 0.25
        for n in range(3):
            s.app.add(s.note_time(n))
        service.noted(3)
