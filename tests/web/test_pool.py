"""What the web pool does with the jobs that it cannot finish."""

import asyncio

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


def after_one_response(app, calls_and_options):
    request = HeldJobs(app)
    with request.collecting():
        for call, options in calls_and_options:
            app.after_response(call, **options)
    request.finish()
    pool_of(app).close()


def test_a_requests_jobs_with_one_key_are_stored_in_their_order(service):
    s = service.use("testing/going_on_jobs.py")
    appended = [{"key": "a", "if_exists": "append", "priority": 5 - n // 2} for n in range(7)]
    calls = (s.deliver("a", event) for event in range(8))
    after_one_response(s.app, zip(calls, [{"key": "a"}, *appended], strict=True))
    service.worker()
    assert service.noted(8, "a") == list(range(8))


def test_the_plain_adds_that_wait_for_a_busy_key_take_few_requests(service, monkeypatch):
    s, requests = service.use("testing/going_on_jobs.py"), []
    put = s.app.aio.put

    async def slowly(job, **options):
        requests.append(job)
        await asyncio.sleep(0.2)
        return await put(job, **options)

    monkeypatch.setattr(s.app.aio, "put", slowly)
    after_one_response(s.app, [(s.deliver("a", event), {"key": "a"}) for event in range(100)])
    assert len(requests) < 20
    assert s.app.get(requests[0].id).call == s.deliver("a", 0)
