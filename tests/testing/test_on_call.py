"""What an operator does, on a server and on the test clock alike."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from nextcall import InvalidError, NotFoundError

JOBS = "testing/on_call_jobs.py"
TUESDAY = datetime(2026, 3, 3, 3, tzinfo=ZoneInfo("Europe/Berlin"))


def times(notes):
    return [datetime.fromisoformat(text) for text in notes]


def test_a_paused_queue_starts_nothing_and_loses_nothing(world):
    s = world
    sleeper = s.app.add(s.digest(2), key=2, paused=True)
    assert s.pause_queue("mail") == 1
    s.app.add(s.send_mail("ada"))
    s.app.add(s.digest(1), key=1)
    s.app.run_now(s.invoice())
    s.app.add(s.resize("a.png"))
    s.reach(lambda: s.notes("resize"))
    status = s.app.status()
    assert status.healthy
    assert [queue.name for queue in status.queues if queue.paused] == ["mail"]
    assert s.notes() == [["resize", "a.png"]]

    assert s.app.resume(queue="mail") == 1
    s.reach(lambda: s.notes("mail") and s.notes("digest") and s.notes("invoice"))
    assert s.notes("mail") == [["ada", 1]]
    assert s.app.get(sleeper).state == "paused"
    assert s.app.resume(queue="mail") == 0


def test_a_star_holds_every_queue_and_one_can_be_let_go(world):
    s = world
    assert s.pause_queue("*") == 3
    s.app.add(s.send_mail("ada"))
    s.app.add(s.resize("a.png"))
    s.app.resume(queue="default")
    s.reach(lambda: s.notes("resize"))
    assert not s.notes("mail")
    assert s.app.resume(queue="*") == 2
    s.reach(lambda: s.notes("mail"))


def test_a_queue_with_another_filter_still_selects_entries(world):
    s = world
    id = s.app.add(s.digest(1), delay="1h")
    assert s.app.pause(queue="mail", kind="agent") == 1
    s.entry(id, state="paused")
    assert not any(queue.paused for queue in s.app.status().queues)


def test_a_keyed_job_shows_each_attempt_of_each_time_that_it_was_added(world):
    s = world
    id = s.app.add(s.charge(7), key=7)
    s.entry(id, state="finished")
    runs = s.app.runs(s.charge(7), key=7)
    assert [(run.attempt, run.outcome, run.result) for run in runs] == [
        (2, "ok", 700),
        (2, "retry", None),
        (1, "failed", None),
    ]
    assert runs[-1].error == "OSError: the bank is closed"
    assert all(run.call == s.charge(7) and run.scheduled_at <= run.at for run in runs[:2])
    s.app.add(s.charge(8), key=7)
    s.reach(lambda: len(s.app.runs(id)) == 6)
    assert [run.result for run in s.app.runs(id, last=4)] == [800, None, None, 700]


def test_an_agents_runs_go_back_through_continue_as_new(world):
    s = world
    id = s.app.add(s.count())
    s.entry(id, state="finished")
    runs = s.app.runs(id, last=100)
    assert sum(run.count for run in runs) == 60
    assert runs[-1].call == s.count()
    assert [run.at for run in runs] == sorted((run.at for run in runs), reverse=True)
    assert s.app.runs(id, last=3) == runs[:3]


def test_quick_steps_are_counted_and_the_one_that_failed_stands_alone(world):
    s = world
    id = s.app.add(s.migrate())
    s.entry(id, state="paused")
    last, *steps = s.app.runs(id, last=100)
    assert (last.outcome, last.call, last.count) == ("fatal", s.migrate(40), 1)
    assert "row 40 is broken" in last.error
    assert sum(run.count for run in steps) == 40
    assert {run.outcome for run in steps} == {"ok"}


def test_a_cron_job_runs_again_for_each_time_that_is_asked_for(world):
    s = world
    days = [TUESDAY, TUESDAY + timedelta(days=1), TUESDAY + timedelta(hours=1)]
    for day in days:
        s.app.run_now(s.invoice(), at=day)
    s.reach(lambda: len(s.app.runs(s.invoice())) == 3)
    assert times(s.notes("invoice")) == days
    runs = s.app.runs(s.invoice())
    assert [run.scheduled_at for run in reversed(runs)] == days
    assert {(run.outcome, run.result) for run in runs} == {("ok", "12 invoices")}
    s.app.run_now(s.invoice(), at=TUESDAY)
    s.reach(lambda: len(s.notes("invoice")) == 4)


def test_a_second_run_for_one_time_is_refused_and_not_lost_if_runs_may_overlap(world):
    s = world
    s.pause_queue("mail")
    s.app.update(s.invoice(), overlap="allow")
    s.app.run_now(s.invoice(), at=TUESDAY)
    with pytest.raises(InvalidError, match="has not ended"):
        s.app.run_now(s.invoice(), at=TUESDAY)
    s.app.resume(queue="mail")
    s.entry(s.invoice(), runs=1)
    s.app.run_now(s.invoice(), at=TUESDAY)
    s.reach(lambda: times(s.notes("invoice")) == [TUESDAY, TUESDAY])


def test_an_agent_runs_again_for_each_time_that_is_asked_for(world):
    s = world
    id = s.app.add(s.digest(1), paused=True)
    days = [TUESDAY, TUESDAY + timedelta(days=1)]
    s.app.pause(queue="mail")
    for day in days:
        s.app.run_now(id, at=day)
    s.app.resume(queue="mail")
    s.entry(id, runs=2, state="paused", next_run=None)
    assert times(at for _, at in s.notes("digest")) == days
    assert [run.scheduled_at for run in reversed(s.app.runs(id))] == days


def test_error_and_since_select_for_every_verb(world):
    s = world
    s.app.add_many(s.deliver(user) for user in range(20))
    s.reach(lambda: len(s.app.list(state="dead")) == 20)
    assert len(s.app.list(error="REFUSED")) == 18
    assert len(s.app.list(state="dead", since="1h")) == 20
    assert not s.app.list(state="dead", since=datetime.now(UTC) + timedelta(days=1))
    assert s.app.remove(error="no user") == 2
    s.open_gate("mended")
    assert s.app.resume(error="refused", since="1h") == 18
    s.reach(lambda: len(s.notes("delivered")) == 18)
    assert not s.app.list(state="dead")


def test_bad_input_names_its_cause(world):
    s = world
    with pytest.raises(NotFoundError, match=r"no queue 'mial'.*did you mean 'mail'"):
        s.app.pause(queue="mial")
    with pytest.raises(InvalidError, match="in the future"):
        s.app.run_now(s.invoice(), at=datetime.now(UTC) + timedelta(days=1))
    with pytest.raises(InvalidError, match="naive"):
        s.app.run_now(s.invoice(), at=TUESDAY.replace(tzinfo=None))
    with pytest.raises(NotFoundError, match="digest has no history"):
        s.app.runs(s.digest(99))
    assert s.app.runs(s.app.add(s.resize("a.png"), delay="1d")) == []
    with pytest.raises(InvalidError, match="last=0"):
        s.app.runs(s.invoice(), last=0)
    with pytest.raises(InvalidError, match="since='soon'"):
        s.app.list(since="soon")
    assert s.app.runs(s.invoice()) == []


def test_cron_jobs_follow_their_missed_after_a_pause(offline):
    s = offline.use(JOBS)
    with s.app.testing(now=TUESDAY - timedelta(hours=1)) as t:
        t.advance("2h")
        s.app.pause(queue="mail")
        t.advance("3d")
        assert s.app.status().healthy
        s.app.resume(queue="mail")
        t.advance()
        assert s.app.status().healthy
        t.advance("1d")
        runs = s.app.runs(s.invoice())
        assert [run.outcome for run in runs] == ["ok", "skipped", "skipped", "skipped", "ok"]
        assert all("missed" in run.error for run in runs[1:4])
        assert s.app.get(s.invoice()).skipped == 3


def test_a_run_for_a_past_time_leaves_the_agents_own_run_as_it_was(offline):
    s = offline.use(JOBS)
    with s.app.testing(raise_errors=False) as t:
        id, began = s.app.add(s.report()), t.now
        t.advance()
        before = s.app.get(id)
        s.app.run_now(id, at=TUESDAY)
        t.advance()
        assert (s.app.get(id).next_run, s.app.get(id).state) == (before.next_run, "retrying")
        s.app.run_now(id)
        s.app.run_now(id, at=TUESDAY)
        offline.open("mended")
        t.advance()
    first, past, past_again, retry = offline.notes("report")
    assert times([first[0], past[0], past_again[0], retry[0]]) == [began, TUESDAY, TUESDAY, began]
    assert [first[1], past[1], past_again[1], retry[1]] == [1, 1, 1, 2]
    assert first[2] == retry[2]
    assert len({first[2], past[2], past_again[2]}) == 3


def test_a_cron_run_that_died_and_was_resumed_shows_its_success(world):
    s = world
    id = s.app.add(s.deliver(1), cron="0 3 1 1 *")
    s.app.run_now(id)
    s.reach(lambda: s.app.list(state="dead"))
    s.open_gate("mended")
    assert s.app.resume(error="refused") == 1
    s.reach(lambda: [run.outcome for run in s.app.runs(id)] == ["ok", "failed"])


def test_a_cron_run_that_a_pause_has_dropped_is_listed_as_skipped(world):
    s = world
    s.pause_queue("mail")
    s.app.run_now(s.invoice(), at=TUESDAY)
    s.app.pause(s.invoice())
    s.app.resume(queue="mail")
    (run,) = s.reach(lambda: s.app.runs(s.invoice()))
    assert (run.outcome, run.scheduled_at, "paused" in run.error) == ("skipped", TUESDAY, True)


def test_a_cron_run_that_waited_through_an_update_is_listed_with_the_call_that_ran(world):
    s = world
    id = s.app.add(s.send_mail("ada"), cron="0 3 1 1 *", key="a")
    s.pause_queue("mail")
    s.app.run_now(id)
    s.app.update(id, call=s.send_mail("bob"))
    s.app.resume(queue="mail")
    (run,) = s.reach(lambda: s.app.runs(id))
    assert (run.call, run.result) == (s.send_mail("bob"), "sent to bob")
