"""The jobs of a large pack run apart from each other, and none is lost as they move on."""

import random
import signal
from collections import Counter

from tests.waiting import until

JOBS = "activities/queue_jobs.py"


def test_ten_thousand_jobs_all_run_while_workers_are_killed(service):
    s = service.use("activities/dying_worker_jobs.py")
    assert s.app.add_many(s.work(n) for n in range(10_000)) == 10_000
    assert service.worker().wait(60) == -signal.SIGKILL
    chance = random.Random(4)
    for _ in range(3):
        worker, before = service.worker(), len(service.notes())
        enough = before + chance.randrange(1, 1500)
        until(lambda enough=enough: len(service.notes()) >= min(enough, 9000))
        worker.kill()
    service.worker()
    until(lambda: len(set(service.notes())) == 10_000, 180)
    assert s.app.list(state="dead") == []


def test_one_slow_job_holds_up_neither_its_pack_nor_a_retry_in_it(service):
    s = service.use(JOBS)
    service.worker()
    s.app.add_many(s.uneven(n) for n in range(500))
    assert sorted(service.noted(499)) == list(range(1, 500))
    until(lambda: [entry.call for entry in s.app.list(kind="job")] == [s.uneven(0)])


def test_slow_jobs_of_one_add_many_spread_over_two_workers(service):
    s = service.use(JOBS)
    service.worker()
    service.worker()
    s.app.add_many(s.slow(n) for n in range(200))
    runs = service.noted(200)
    assert sorted(n for n, _ in runs) == list(range(200))
    assert sorted(Counter(pid for _, pid in runs).values())[-2] >= 50


def test_list_follows_a_pack_that_keeps_handing_its_jobs_on(service):
    s = service.use(JOBS, queues={"default": {"limit": 1}})
    s.app.add_many((s.work(n, 0.05) for n in range(1000)), group="g")
    service.worker()
    service.noted(1)
    while len(service.notes()) < 80:
        waiting = {entry.call.kwargs["n"] for entry in s.app.list(kind="job")}
        assert waiting | set(service.notes()) == set(range(1000))
    assert s.app.remove(group="g") > 0
    until(lambda: s.app.list(kind="job") == [])
