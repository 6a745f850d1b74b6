"""A result is the job's own, a batch's counts are true, and no job is dropped or stuck."""

import asyncio
import logging
from datetime import UTC, datetime, timedelta

import pytest

from nextcall import InvalidError, JobError, NotFoundError, Retry
from tests.waiting import until

JOBS = "testing/same_job_jobs.py"


def test_a_job_that_adds_its_own_key_runs_once_more_and_keeps_its_retries(world):
    s = world
    id = s.app.add(s.poll(0, 3), key="status")
    s.entry(id, state="finished", result=3)
    assert s.notes("poll") == [0, 1, 1, 2, 3]


def test_run_gives_its_own_jobs_result_when_the_key_is_used_again_at_once(world):
    s = world
    assert s.app.run(s.poll(2, 1000), key="status", timeout="1m") == 2


def test_wait_gives_the_agent_that_ended_and_not_the_one_that_was_added_anew(world):
    s = world
    entry = s.app.wait(s.app.add(s.once(), delay=0.2), timeout="1m")
    assert (entry.state, entry.call) == ("finished", s.once())


def test_run_refuses_the_result_of_a_replacement_with_other_arguments(world):
    s = world
    s.app.add(s.replace_echo("other"), delay=2)
    with pytest.raises(NotFoundError, match="replaced by a job with other arguments"):
        s.app.run(s.echo("mine"), key="echo", delay="1h", timeout="1m")


def test_run_takes_the_result_of_a_replacement_with_the_same_arguments(world):
    s = world
    s.app.add(s.replace_echo("same"), delay=2)
    assert s.app.run(s.echo("same"), key="echo", delay="1h", timeout="1m") == "same"


def test_so_does_a_run_whose_job_is_replaced_at_a_later_step(world):
    s = world
    assert s.app.run(s.echo_later("same"), key="echo", timeout="1m") == "SAME"


def test_run_refuses_to_stand_for_an_appended_job_whose_result_may_not_be_kept(world):
    s = world
    s.app.add_many(map(s.echo, "abc"), key="echo", if_exists="append", delay="1h")
    with pytest.raises(InvalidError, match='give run\\(\\) if_exists="append"'):
        s.app.run(s.echo("mine"), key="echo", timeout="1m")


@pytest.mark.parametrize("name", ["wait_for_another", "await_another"])
def test_a_job_may_not_wait_for_another(world, name):
    s = world
    with pytest.raises(JobError, match=f"{name} cannot wait for other work"):
        s.app.run(getattr(s, name)())
    assert not s.app.list(kind="job", name="echo")


@pytest.mark.parametrize("how", ["packed", "single", "keyed", "one of a pack"])
def test_a_batch_waits_for_its_dead_jobs_that_were_resumed_and_counts_them_anew(world, how):
    s = world
    members = [s.member(number) for number in range(3)]
    if how == "single":
        members = [call.after(0) for call in members]
    options = {"key_by": "number"} if how == "keyed" else {}
    id = s.app.batch([*members, s.gate(9)], then=s.then(), **options)
    dead = s.reach(lambda: len(found := s.app.list(state="dead")) == 3 and found)
    s.open_gate("fixed")
    if how == "one of a pack":
        s.app.resume(next(entry.id for entry in dead if entry.call == s.member(0)))
    else:
        s.app.resume(state="dead")
    s.open_gate("last")
    s.reach(lambda: not s.app.list(kind="job", name="gate"))
    runs = len(s.notes("member began"))
    s.reach(lambda: len(s.notes("member began")) > runs + 3)
    assert (s.notes("then"), s.app.get(id).state) == ([], "running")
    s.open_gate("slow member")
    s.reach(lambda: s.notes("then"))
    counts = {"finished": 2, "dead": 2} if how == "one of a pack" else {"finished": 4}
    assert s.notes("then") == [{"total": 4} | counts]


def test_a_batch_counts_expired_jobs_apart(world):
    s = world
    calls = [s.echo("packed"), s.echo("too"), s.gate(9)]
    long_ago = datetime.now(UTC) - timedelta(days=1)
    s.app.batch(calls, then=s.then(), at=long_ago, expires="1h")
    s.reach(lambda: s.notes("then"))
    assert s.notes("then") == [{"total": 3, "expired": 3}]


def test_a_batch_that_is_removed_while_it_is_added_leaves_no_job(world):
    s = world
    id = f"{s.app.name}/job/-/nextcall.batch/import"

    def calls():
        for number in range(12_000):
            if number == 3000:
                s.reach(lambda: s.app.remove(id))
            yield s.echo(str(number))

    with pytest.raises(NotFoundError, match="was removed while its jobs were added"):
        s.app.batch(calls(), then=s.then(), key="import", delay="1h")
    assert s.app.remove(kind="job", dry_run=True) == 0


def test_a_job_whose_time_is_no_longer_in_the_future_dies_at_once(world):
    s = world
    s.pause_queue("default")
    id = s.app.batch([s.remind(datetime.now(UTC) + timedelta(seconds=1))], then=s.then())
    passed = datetime.now(UTC) + timedelta(seconds=1)
    until(lambda: datetime.now(UTC) > passed)
    s.app.resume(queue="default")
    assert s.app.wait(id, timeout="1m").result["dead"] == 1
    (dead,) = s.reach(lambda: s.app.list(state="dead"))
    assert (dead.runs, "an argument is no longer valid" in dead.last_error) == (1, True)


def test_a_job_whose_validator_has_changed_its_mind_spends_its_attempts(world):
    s = world
    call = s.convert("report.doc")
    s.open_gate("deleted")
    s.app.add(call)
    (dead,) = s.reach(lambda: s.app.list(state="dead"))
    assert (dead.runs, "there is no such file" in dead.last_error) == (2, True)


def test_removing_by_error_takes_agents_only_when_asked_by_kind(world):
    s = world
    agent = s.app.add(s.refused_agent(), delay=0)
    s.app.add(s.refused_job())
    s.entry(agent, state="paused")
    s.reach(lambda: s.app.list(state="dead"))
    assert s.app.remove(error="refused", state="paused") == 0
    assert s.app.remove(error="refused") == 1
    assert s.app.get(agent).state == "paused"
    assert s.app.remove(error="refused", kind="agent") == 1


@pytest.mark.parametrize("name", ["group", "name", "queue", "error"])
def test_a_very_long_filter_is_refused(offline, name):
    s = offline.use(JOBS)
    with pytest.raises(InvalidError, match=f"{name}= has 60,000 characters"):
        s.app.list(**{name: "x" * 60_000})


@pytest.mark.parametrize(("name", "most"), [("keep_retrying", 14), ("keep_retrying_agent", 16)])
def test_retry_with_no_wait_backs_off_and_status_shows_a_long_streak(offline, name, most):
    s = offline.use(JOBS)
    with s.app.testing() as t:
        s.app.add(getattr(s, name)(), delay=0)
        t.advance("1m")
        assert s.app.status().healthy
        t.advance("59m")
        (problem,) = s.app.status().problems
        assert 8 < len(t.runs) <= most
        assert (problem.kind, f"{len(t.runs)} times" in problem.why) == ("retrying", True)


def test_retry_with_a_wait_of_its_own_is_no_problem(offline):
    s = offline.use(JOBS)
    with s.app.testing() as t:
        s.app.add(s.keep_retrying("1m"))
        t.advance("1h")
        assert (len(t.runs), s.app.status().healthy) == (61, True)


def test_retry_takes_a_datetime_and_logs_what_it_cannot_read(offline, caplog):
    s, now = offline.use(JOBS), datetime(2030, 1, 1, tzinfo=UTC)

    @s.app.job
    def come_back() -> None:
        raise Retry(after=now + timedelta(hours=2))

    with s.app.testing(now=now) as t, caplog.at_level(logging.WARNING, "nextcall"):
        at_a_time = s.app.add(come_back(), key=1)
        s.app.add(s.keep_retrying("tomorrow"))
        t.advance()
        assert s.app.get(at_a_time).next_run == now + timedelta(hours=2)
    assert "Retry(after='tomorrow') is ignored" in caplog.text


@pytest.mark.parametrize("options", [{}, {"key": "echo"}])
def test_a_repeat_with_an_idempotency_key_adds_nothing_even_after_the_job_has_finished(
    world, options
):
    s = world
    id = asyncio.run(s.app.aio.once("a").add(s.poll(0, 0), **options))
    s.entry(id, state="finished")
    assert asyncio.run(s.app.aio.once("a").add(s.poll(0, 0), **options)) == id
    assert s.app.get(id).state == "finished"
    with pytest.raises(InvalidError, match="used for another request"):
        asyncio.run(s.app.aio.once("a").add(s.poll(5, 0), **options))
    for _ in range(2):
        assert asyncio.run(s.app.aio.once("b").add_many([s.poll(6, 0), s.poll(7, 0)])) == 2
    s.reach(lambda: not s.app.list(kind="job"))
    assert sorted(s.notes("poll")) == [0, 6, 7]
