"""The programs of an interrupted run end with it, and an isolated run owns its process."""

import pytest

from tests.support import is_alive
from tests.waiting import until

JOBS = "running/program_jobs.py"


@pytest.mark.parametrize("name", ["encode", "encode_plainly"])
def test_a_timed_out_runs_programs_end_before_its_retry_and_its_neighbours_go_on(service, name):
    s = service.use(JOBS)
    service.worker()
    s.app.add(s.neighbour())
    (neighbours,) = service.noted(1, "neighbour")
    dead = service.entry(s.app.add(getattr(s, name)(), key="k"), state="dead", timeout=30)
    assert dead.last_error == "timed out after 1s"
    assert service.notes("alive at the start") == [[], []]
    assert not [pid for pids in service.notes("programs") for pid in pids if is_alive(pid)]
    assert is_alive(neighbours)


def test_a_program_that_a_run_left_does_not_outlive_the_worker(service):
    s = service.use(JOBS)
    worker = service.worker()
    s.app.run(s.neighbour(waits=False))
    service.stop(worker)
    until(lambda: not is_alive(*service.notes("neighbour")), 10)


def test_a_program_in_a_session_of_its_own_does_not_outlive_a_killed_worker(service):
    s = service.use(JOBS)
    worker = service.worker()
    s.app.add(s.neighbour(detached=True))
    (program,) = service.noted(1, "neighbour")
    worker.kill()
    until(lambda: not is_alive(program), 10)


def test_an_isolated_run_can_use_signals_and_leaves_none_to_the_next(service):
    s = service.use(JOBS)
    service.worker()
    first = s.app.run(s.use_an_alarm())
    assert s.app.run(s.use_an_alarm()) == first == [first[0], True, 0]
    assert s.app.run(s.use_a_signal_on_the_loop()) is True


def test_an_isolated_run_leaves_a_blocking_call_cleans_up_and_takes_its_threads_along(service):
    s = service.use(JOBS)
    service.worker()
    dead = service.entry(s.app.add(s.clean_up_slowly(), key="k"), state="dead")
    (process,) = service.notes("cleaned up")
    assert (dead.last_error, is_alive(process)) == ("timed out after 0.3s", False)
