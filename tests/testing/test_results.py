"""`run` and `wait`, on a server and on the test clock alike."""

import asyncio
from datetime import date

import pytest

from nextcall import App, Call, InvalidError, JobError, NotFoundError, WaitTimeoutError, current

JOBS = "testing/service_jobs.py"


def test_run_gives_the_result_with_its_annotated_type(world):
    s = world
    assert s.app.run(s.quote(3)) == s.Quote(cents=300, until=date(2027, 1, 1))
    assert s.app.run(s.double(4), timeout="30s") == 8
    assert asyncio.run(s.app.aio.run(s.double(5), delay="0.1s")) == 10


def test_run_raises_with_the_error_of_a_job_that_died(world):
    s = world
    with pytest.raises(JobError, match="is dead: OSError: the bank is closed") as raised:
        s.app.run(s.refuse())
    assert raised.value.entry.runs == 2
    assert "in refuse" in raised.value.entry.traceback


def test_a_timeout_leaves_the_job_alone(world):
    s = world
    s.app.run(s.double(0))  # The first request also has to connect.
    with pytest.raises(WaitTimeoutError, match=r"within 0\.1s") as raised:
        s.app.run(s.double(1), delay="2s", timeout="0.1s")
    assert s.app.wait(raised.value.id).result == 2


def test_wait_ends_with_an_agent_that_finished_or_was_paused_by_an_error(world):
    s = world
    assert s.app.wait(s.app.add(s.count()), timeout="1m").state == "finished"
    s.app.add(s.count(0, 2), key="bad")
    entry = asyncio.run(s.app.aio.wait(s.count(0, 2), key="bad"))
    assert (entry.state, entry.runs) == ("paused", 2)


def test_what_cannot_be_waited_for_is_refused(world):
    s = world
    with pytest.raises(InvalidError, match="count is an agent"):
        s.app.run(s.count())
    with pytest.raises(InvalidError, match="no session="):
        s.app.run(s.double(1), session=object())
    with pytest.raises(InvalidError, match="never ends"):
        s.app.wait(s.app.add(s.double(1), cron="0 3 1 1 *"))
    with pytest.raises(NotFoundError):
        s.app.wait(s.double(1), key="unknown")
    assert not s.app.list(kind="job")


def test_a_job_that_finished_in_a_pack_has_no_result(world):
    s = world
    s.app.pause(queue="default")
    s.app.add_many([s.double(1), s.double(2)], delay="1s")
    first, _ = s.reach(lambda: s.app.list(kind="job"))
    s.app.resume(queue="default")
    s.reach(lambda: s.app.get(first.id).state == "finished")
    finished = s.app.get(first.id)
    assert finished.result is None and "add it with key=" in finished.result_error


def test_a_job_that_is_removed_ends_the_wait_with_an_error(service):
    s = service.use(JOBS)
    id = s.app.add(s.double(1), key=1)

    async def remove_while_waiting():
        has_begun = asyncio.Event()
        s.app.aio.before_waiting = lambda id, timeout: has_begun.set()
        waiting = asyncio.create_task(s.app.aio.wait(id, timeout="1m"))
        await has_begun.wait()
        await s.app.aio.remove(id)
        await waiting

    with pytest.raises(NotFoundError, match="was removed"):
        asyncio.run(remove_while_waiting())


def test_follow_prints_the_result(service):
    service.use(JOBS)
    service.worker()
    assert service.cli("add", "double(21)", "--follow").stdout.split()[1:] == ["42"]


def test_a_missing_return_is_the_jobs_error():
    app = App("shop")

    @app.job
    def forgets() -> str: ...

    with app.testing(), pytest.raises(JobError, match="should be a valid string"):
        app.run(forgets())


def test_a_bare_call_in_a_union_does_not_hide_its_other_types():
    app = App("shop")

    @app.job
    def deadline() -> Call | date:
        return date(2027, 1, 1)

    with app.testing():
        assert app.run(deadline()) == date(2027, 1, 1)


@pytest.mark.parametrize("total", ["", []])
def test_progress_refuses_an_empty_total_that_is_no_number(total):
    app = App("shop")

    @app.job
    def download() -> None:
        current().progress(1, total)

    with pytest.raises(InvalidError, match="takes numbers"):
        download.fn()


def test_a_retry_gets_its_message_as_it_was_sent():
    app, seen = App("shop"), []

    @app.job(attempts=2)
    def pay() -> None:
        seen.append(current().message.data.pop("cents", None))
        if current().attempt == 1:
            raise OSError("down")

    with app.testing(raise_errors=False) as t:
        app.send(app.add(pay().on("paid"), key=1), "paid", {"cents": 900})
        t.advance("1h")
    assert seen == [900, 900]
