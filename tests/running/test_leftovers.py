"""A run starts from what the app set up, and gets nothing of another run."""

from contextvars import Context

import pytest

from nextcall import JobError

JOBS = "running/leaving_jobs.py"


def pay_after_a_failure(s):
    paid = []
    for pay in (s.pay_plainly, s.pay_on_the_loop, s.pay_on_a_thread):
        with pytest.raises(JobError, match="declined"):
            s.app.run(pay("declined"))
        paid.append("good")
        assert s.app.run(pay("good")) == paid


def test_what_a_failed_run_left_in_a_session_is_not_committed_and_holds_no_lock(service):
    s = service.use(JOBS)
    service.worker("--concurrency", "1")
    pay_after_a_failure(s)


def test_nor_is_it_in_a_test_whose_own_thread_locals_the_runs_see(offline):
    s = offline.use(JOBS)
    with s.app.testing() as t:
        pay_after_a_failure(s)
        s.local.left = "by the test"
        s.app.add_many(map(s.leave, range(2)))
        t.advance()
    assert offline.notes("found") == ["by the test"] * 2


def test_no_job_of_a_pack_finds_the_thread_locals_of_another_or_of_the_lifespan(service):
    s = service.use(JOBS)
    s.app.add_many(map(s.leave, range(200)))
    s.app.add_many(map(s.leave, range(3)), isolated=True)
    worker = service.worker()
    assert service.noted(203, "found") == [None] * 203
    service.stop(worker)
    assert set(service.notes("closed")) == {"by the lifespan"}


@pytest.mark.parametrize("async_lifespan", [False, True])
def test_each_run_and_hook_starts_from_what_the_import_and_the_lifespan_set(
    service, async_lifespan
):
    s = Context().run(service.use, JOBS, async_lifespan=async_lifespan, sets_precision=True)
    s.app.add_many(look() for look in (s.look, s.look_async) for _ in range(2))
    service.worker()
    assert [row[1:] for row in service.noted(8, "saw")] == [[{"service": "shop"}, "eu", 5]] * 8


def test_blocking_calls_of_async_runs_hold_up_no_other_run(service):
    s = service.use(JOBS)
    service.worker()
    s.app.add(s.export())
    service.noted(1, "exporting")
    assert s.app.run(s.mail()) == "sent"
