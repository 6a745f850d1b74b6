"""An agent's runs on real workers: which of them start, with what code and from what checkpoint."""

import os
import signal

import pytest

JOBS = "activities/agent_jobs.py"


def test_a_run_that_was_queued_before_a_pause_or_a_removal_does_not_start(service):
    s = service.use(JOBS, queues={"other": {}})
    paused, removed = (s.app.add(s.weekly(shop), key=shop) for shop in "pr")
    service.drain("other")  # Their workflows run, and leave their activities in the default queue.
    s.app.pause(paused)
    s.app.remove(removed)
    service.drain()
    assert service.notes() == []
    assert s.app.get(paused).state == "paused"


def test_editing_the_code_takes_effect_and_a_rename_keeps_the_agent(service):
    s = service.use(JOBS)
    id = s.app.add(s.weekly())
    service.drain()
    s = service.use("activities/renamed_agent_jobs.py")
    s.app.run_now(s.daily())
    service.drain()
    assert s.app.add(s.daily()) == id
    (entry,) = s.app.list(name="daily")
    assert (entry.schedule, entry.name, service.notes()[1]) == ("1d", "daily", ["new", 1])


@pytest.mark.parametrize("other_release", ["no_jobs.py", "activities/mismatched_agent_jobs.py"])
def test_an_agent_waits_for_a_worker_that_can_run_it_and_says_why(service, other_release):
    s = service.use(JOBS)
    id = s.app.add(s.weekly("b"))
    service.use(other_release)
    old = service.worker()
    assert "weekly" in service.entry(id, trouble="unknown").last_error
    service.stop(old)
    service.use(JOBS)
    service.worker()
    assert service.entry(id, runs=1).last_error is None


@pytest.mark.long
def test_a_migration_goes_on_from_its_checkpoint_after_a_kill(service):
    s = service.use(JOBS)
    id = s.app.add(s.migrate())
    assert service.worker().wait(60) == -signal.SIGKILL
    service.worker()
    entry = service.entry(id, state="finished")
    assert (entry.progress.done, entry.runs) == (200, 201)
    steps = service.notes()
    assert len({tuple(step) for step in steps}) == len({key for _, key in steps}) == 201
    assert len(steps) < 201 + 90


def test_quick_steps_are_stored_while_a_slow_one_follows_and_a_kill_does_not_repeat_them(service):
    s = service.use("activities/removal_jobs.py")
    worker = service.worker()
    id = s.app.add(s.migrate())
    service.entry(id, state="running", call=s.migrate(2), runs=2)
    os.killpg(worker.pid, signal.SIGKILL)
    service.open()
    service.worker()
    assert service.entry(id, state="finished").runs == 3
    assert service.notes("step") == [0, 1, 2, 2]
