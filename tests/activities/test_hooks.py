"""The `on_stop` hooks hear of each dead job and paused agent, whatever crashes."""

import os
import signal

import pytest

JOBS = "activities/removal_jobs.py"

WAYS_TO_STOP = {
    "a job": (lambda s: s.app.add(s.refuse(1)), ["dead"]),
    "a keyed job": (lambda s: s.app.add(s.refuse(1), key=1), ["dead"]),
    "a pack": (lambda s: s.app.add_many([s.refuse(1), s.refuse(2)]), ["dead"] * 2),
    "a cron run": (lambda s: s.app.run_now(s.refuse_yearly()), ["dead"]),
    "an agent": (lambda s: s.app.add(s.refuse_hourly(), delay=0), ["paused"]),
}


@pytest.mark.parametrize("what", WAYS_TO_STOP)
def test_a_hook_that_a_killed_worker_cut_short_is_called_again(service, what):
    s, (stop, states) = service.use(JOBS), WAYS_TO_STOP[what]
    worker = service.worker()
    stop(s)
    service.noted(1, "hook began")
    os.killpg(worker.pid, signal.SIGKILL)
    service.open("hook")
    service.worker()
    assert service.noted(len(states), "alert")[: len(states)] == states
    refused = service.notes("refused")
    assert len(refused) == len(set(refused))


def test_a_hook_whose_process_died_is_called_again(service):
    s = service.use(JOBS)
    service.open("crash")
    service.open("hook")
    service.worker()
    s.app.add(s.refuse(1))
    assert service.noted(1, "alert") == ["dead"]


def test_a_draining_worker_calls_the_hooks_before_it_exits(service):
    s = service.use(JOBS)
    service.open("hook")
    s.app.add(s.refuse(1), key=1)
    service.drain()
    assert service.notes("alert") == ["dead"]
