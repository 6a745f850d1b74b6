"""A queue's limit, limit per group and rate hold across workers, and no group starves."""

import pytest

from nextcall.base.loops import hub
from nextcall.client import queues
from nextcall.model.jobs.packs import LONGEST
from tests.link import Link
from tests.servers.choice import PARTITIONS
from tests.support import add_together, most_at_once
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


@pytest.mark.parametrize(
    "limits", [{}, {"limit": 2}, {"limit_per_group": 1}, {"rate_per_group": "2/s"}], ids=str
)
@pytest.mark.long
def test_another_group_is_not_kept_behind_five_thousand_slow_jobs(service, limits):
    s = service.use(JOBS, limits=limits)
    s.app.add_many((s.work(n, takes=1) for n in range(5000)), group="big")
    service.worker("--concurrency", "4")
    before = len(service.noted(2, "done"))
    s.app.add(s.work(-1), group="small")
    done = until(lambda: -1 in (done := service.notes("done")) and done)
    # Groups take turns only within a partition, and each poll goes to one of them at random.
    assert done.index(-1) < before + 50 * PARTITIONS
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


@pytest.mark.parametrize("limits", [{}, {"limit": 1}], ids=str)
def test_a_pack_goes_on_though_each_answer_takes_longer_than_it_may_start_jobs(service, limits):
    s = service.use(JOBS, limits=limits)
    with Link(service.address) as link:
        service.connect_workers_to(link.address)
        service.worker()
        link.latency = LONGEST * 2 / 3  # Each way.
        s.app.add_many(s.note_time(n) for n in range(20))
        service.noted(20)


@pytest.mark.parametrize(
    ("limits", "latency"),
    [({"limit": 1, "rate": "12/m"}, 0.2), ({"rate": "10/s", "rate_per_group": "15/m"}, 0.4)],
    ids=str,
)
def test_rare_starts_are_not_all_missed_while_the_server_is_slow(service, limits, latency):
    s = service.use(JOBS, limits=limits)
    with Link(service.address) as link:
        service.connect_workers_to(link.address)
        service.worker()
        link.latency = latency
        for n in range(3):
            s.app.add(s.note_time(n), group="acme")
        service.noted(3)


def test_a_limit_per_group_holds_for_jobs_that_were_packed_with_other_groups(service):
    s = service.use(JOBS, limits={"limit_per_group": 1})
    groups = [f"g{n}" for n in range(10)]
    add_together(s.app, [(s.work(n, group, 0.1), group) for n in range(4) for group in groups])
    service.worker()
    service.worker()
    service.noted(40, "done")
    assert {most_at_once(service.notes(f"edge{group}.")) for group in groups} == {1}
    assert most_at_once(service.notes("edge")) > 1


@pytest.mark.parametrize("limits", [{}, {"rate": "12/s"}], ids=str)
def test_a_rate_per_group_holds_across_workers_and_leaves_other_groups_their_own(service, limits):
    s = service.use(JOBS, limits={"rate_per_group": "4/s", **limits})
    s.app.add_many((s.note_start("a") for _ in range(12)), group="a")
    add_together(s.app, [(s.note_start(group), group) for _ in range(3) for group in "bcdefghij"])
    for _ in range(6):
        s.app.add(s.note_start("b"), group="b")
    service.worker()
    service.worker()
    service.noted(12 + 27 + 6, timeout=180)  # A slow server makes both rates miss many starts.
    for group in "ab":
        starts = service.notes(group)
        # A busy machine may hold up the first start, or bunch some together.
        assert max(starts) - min(starts) > (len(starts) - 4) / 4
    assert min(service.notes("b")) < max(service.notes("a"))


@pytest.mark.parametrize("limits", [{"limit": 1}, {"rate": "5/s"}], ids=str)
def test_a_limited_queue_does_not_store_its_waiting_jobs_again_and_again(service, limits):
    s = service.use(JOBS, limits=limits)
    s.app.add_many(s.work(n, takes=0.2) for n in range(1000))
    worker = service.worker()
    service.noted(15, "done")
    s.app.pause(queue="q")
    store = s.app.temporal()
    stored = hub().wait(queues.listed(store.server, (f"{service.name}/job/",)))
    seen = [hub().wait(queues.describe(store.server, id, whole=True)) for id in stored]
    sizes = [len(hub().wait(queues.input_of(store.server, one)).items) for one in seen]
    # The pause may make the pack that is running hand on all that it has left.
    assert 1000 < sum(sizes) < 2500
    service.stop(worker)
    waiting = {entry.call.kwargs["n"] for entry in s.app.list(kind="job")}
    assert sorted([*waiting, *service.notes("done")]) == list(range(1000))
