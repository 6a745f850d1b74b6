"""What becomes of the runs when their worker or their server stops."""

import pytest

from tests.waiting import until

JOBS = "worker/stopping_jobs.py"


def test_sigterm_gives_grace_sets_stopping_and_hands_back_the_rest(service):
    s = service.use(JOBS, with_lifespan=True)
    worker = service.worker("--grace", "2s")
    polite, stubborn = s.app.add(s.polite()), s.app.add(s.stubborn())
    service.noted(2, "start")
    service.stop(worker)
    assert service.notes()[-1] == "closed"
    assert s.app.get(polite).call == s.polite(1)
    assert (s.app.get(stubborn).state, s.app.get(stubborn).last_error) == ("waiting", None)


def test_a_thread_that_will_not_end_neither_holds_the_worker_nor_spends_an_attempt(service):
    s = service.use(JOBS)
    worker = service.worker("--grace", "0")
    id = s.app.add(s.blocked(), key="k")
    service.noted(1)
    service.stop(worker)
    service.worker()
    service.entry(id, state="finished")
    assert service.notes() == [1, 1]


@pytest.mark.long
def test_a_long_job_is_kept_by_heartbeats_and_moves_after_a_kill(service):
    s = service.use(JOBS)
    first = service.worker()
    id = s.app.add(s.blocks_its_loop(), key="k")
    service.noted(1, "start")
    s.app.add(s.ticks())
    service.noted(1, "kept")
    assert service.notes("start") == [first.pid] and len(service.notes("tick")) > 2
    second = service.worker()
    first.kill()
    service.entry(id, state="finished")
    assert service.notes("start") == [first.pid, second.pid]


def test_a_worker_waits_for_the_server_and_all_ride_out_its_restart(alone):
    s = alone.use("shop_jobs.py")
    worker = alone.worker(wait=False)
    until(lambda: "waiting for the server" in worker.log())
    for round in "ab":
        alone.server.start()
        alone.entry(s.app.add(s.sync(round)), runs=1)
        alone.entry(s.app.add(s.mail(round), key=round), state="finished")
        alone.server.kill()
    alone.stop(worker)
