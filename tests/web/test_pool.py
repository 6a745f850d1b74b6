"""What the web pool does with the jobs that it cannot finish."""

import pytest

from nextcall.web.pool import pool_of
from nextcall.web.requests import HeldJobs
from tests.waiting import until


def test_jobs_that_are_running_at_a_shutdown_keep_their_run_keys(service):
    service.use("web/pool_jobs.py")
    web = service.spawn("service.py", *["waits"] * 4)
    first = service.noted(4, "run")
    service.open("exit")
    assert web.wait(60) == 0
    service.open()
    service.worker()
    assert sorted(service.noted(8, "run")[4:]) == sorted(first)


def test_on_stop_hears_of_a_dead_job_once_it_is_stored(service):
    service.use("web/pool_jobs.py")
    service.spawn("service.py", "dies")
    assert service.noted(1, "stored") == [True]


def test_a_shutdown_with_no_server_logs_each_job_that_it_loses(alone):
    alone.use("web/pool_jobs.py", wait_at_exit=1)
    web = alone.spawn("service.py", *["waits"] * 6)
    running = alone.noted(4, "run")
    alone.open("exit")
    until(lambda: web.log().count("job is lost (") == 6)
    assert all(f"job is lost ({id})" in web.log() for id, _ in running)


@pytest.mark.parametrize(
    ("paused", "state"), [({"queue": "default"}, "waiting"), ({"group": "acme"}, "paused")]
)
def test_a_job_of_a_paused_queue_or_group_goes_to_its_queue(service, paused, state):
    s = service.use("web/pool_jobs.py", wait_for_pause=30)
    s.app.pause(**paused)
    service.spawn("service.py", "waits")
    (waiting,) = until(lambda: s.app.list(kind="job"))
    assert (waiting.state, service.notes("run")) == (state, [])


def test_a_requests_jobs_with_one_key_are_stored_in_their_order(service):
    s = service.use("testing/going_on_jobs.py")
    request = HeldJobs(s.app)
    with request.collecting():
        for event in range(8):
            options = {"key": "a", "if_exists": "append", "priority": 5 - event // 2}
            s.app.after_response(s.deliver("a", event), **options)
    request.finish()
    pool_of(s.app).close()
    service.worker()
    assert service.noted(8, "a") == list(range(8))
