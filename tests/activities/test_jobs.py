"""Single queued jobs on real workers."""

import time
from datetime import timedelta

import pytest
from temporalio.common import RetryPolicy

from nextcall import App, Call
from tests.waiting import until

JOBS = "activities/queue_jobs.py"


def test_higher_priority_runs_first(service):
    s = service.use(JOBS)
    for priority in (5, 3, 1, 4, 2):
        s.app.add(s.work(priority), priority=priority)
    until(lambda: s.app.status().queues[0].backlog == 5)
    service.drain("--concurrency", "1")
    assert service.notes() == [1, 2, 3, 4, 5]


def test_a_delayed_job_runs_once_across_restarts(alone):
    s = alone.use(JOBS)
    alone.server.start()
    first = alone.worker()
    id = s.app.add(s.note_lateness(), delay="6s")
    first.kill()
    alone.server.kill()
    alone.server.start()
    alone.worker()
    alone.entry(id, state="finished")
    (late,) = alone.notes()
    assert late >= 0


def test_neither_a_deploy_nor_a_missing_name_spends_the_only_attempt(service):
    s = service.use(JOBS)
    first = service.worker("--grace", "0.2s", "--concurrency", "3")
    id = s.app.add(s.held(0), key="k")
    s.app.add_many(s.held(n) for n in range(1, 6))
    service.noted(3, "start")
    service.stop(first)
    service.use("no_jobs.py")
    stranger = service.worker()
    assert "'held'" in service.entry(id, trouble="unknown").last_error
    service.stop(stranger)
    service.use(JOBS)
    service.open()
    service.worker()
    assert sorted(service.noted(6, "done")) == list(range(6))
    assert {attempt for _, attempt in service.notes("start")} == {1}


def test_a_runs_start_is_right_when_the_supervisor_hears_late_of_its_end(service):
    s = service.use(JOBS)
    service.worker()
    for fails, state in [(False, "finished"), (True, "dead")]:
        before = time.time()
        id = s.app.add(s.end_while_the_supervisor_is_held_up(0, fails), key=state)
        entry = service.entry(id, state=state)
        (run,) = s.app.runs(id)
        inside = service.notes()[-1]
        assert before <= entry.last_run.timestamp() <= inside
        assert run.at.timestamp() == pytest.approx(entry.last_run.timestamp(), abs=0.1)
    s.app.add_many(s.end_while_the_supervisor_is_held_up(n, True) for n in range(2))
    dead = until(lambda: len(found := s.app.list(state="dead")) == 3 and found)
    assert max(entry.last_run.timestamp() for entry in dead) <= max(service.notes())


def test_get_shows_the_progress_of_a_running_job(service):
    s = service.use(JOBS)
    service.worker()
    id = s.app.add(s.report_progress(), key="k")
    entry = until(lambda: (entry := s.app.get(id)).progress and entry)
    assert (entry.state, entry.progress.done, entry.progress.total) == ("running", 3, 4)


@pytest.mark.parametrize("payload", [b"\xff\x00", {"v": 1, "kind": "job"}])
def test_a_payload_that_cannot_be_decoded_becomes_a_dead_job(service, payload):
    s = service.use(JOBS)
    service.ask(
        lambda client: client.start_activity(
            "work",
            payload,
            id=f"stranger-{service.name}",
            task_queue=f"{service.name}/default",
            start_to_close_timeout=timedelta(minutes=1),
            retry_policy=RetryPolicy(),
        )
    )
    service.worker()
    (dead,) = until(lambda: s.app.list(state="dead"))
    assert "cannot be decoded" in dead.last_error


def test_a_service_without_the_code_adds_by_name(service):
    service.use(JOBS)
    App(service.name, address=service.address).add(Call("work", n="7"))
    service.drain()
    assert service.notes() == [7]


def test_a_worker_serves_only_its_queues_and_leaves_at_its_time_limit(service):
    s = service.use(JOBS, queues={"other": {}})
    s.app.add(s.work(1))
    s.app.add(s.work(2), queue="other")
    s.app.add(s.work(3), queue="other", delay="1h")
    service.drain("other")
    assert service.worker("other", "--time-limit", "1s", wait=False).wait(60) == 0
    assert service.notes() == [2]
