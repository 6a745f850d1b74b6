"""Which firings of a real Schedule run."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.client import ScheduleBackfill

from nextcall import App
from nextcall.base.limits import FRESH
from nextcall.running.inline import run_inline
from tests.support import most_at_once
from tests.waiting import until

JOBS = "activities/cron_jobs.py"
DAYS = [datetime(2026, 3, day, tzinfo=UTC) for day in (1, 2, 3, 4)]


def wait_for_firings(service, firings):
    query = f"WorkflowId STARTS_WITH '{service.name}/' AND ExecutionStatus = 'Completed'"
    until(lambda: service.ask(lambda client: client.count_workflows(query)).count == firings)


@pytest.mark.long
def test_a_real_schedule_fires_and_after_an_edit_only_at_the_new_times(service):
    s = service.use(JOBS, tidy="* * * * *")
    worker = service.worker()
    (at,) = service.noted(1, "at", timeout=90)[:1]
    assert at.endswith(":00+00:00")
    entry = service.entry(s.tidy(), runs=1)
    assert (entry.last_error, entry.last_run >= datetime.fromisoformat(at)) == (None, True)
    service.stop(worker)
    s = service.use(JOBS, tidy="30 4 1 1 *", options={"tz": "Asia/Tokyo"})
    assert "would change" in service.cli("sync", "--dry-run").stdout
    assert s.app.get(entry.id).schedule == "* * * * *"
    service.worker()
    upcoming = service.describe_schedule(entry.id).info.next_action_times
    assert {f"{at:%m-%d %H:%M}" for at in upcoming} == {"12-31 19:30"}
    assert s.app.get(entry.id).next_run == upcoming[0]


@pytest.mark.parametrize(
    ("overlap", "runs", "at_once"), [("skip", 1, 1), ("queue", 2, 1), ("allow", 2, 2)]
)
def test_run_now_obeys_overlap(service, overlap, runs, at_once):
    s = service.use(JOBS, options={"overlap": overlap}, behaviour="wait")
    service.worker()
    id = s.app.get(s.tidy()).id
    s.app.run_now(id)
    service.entry(id, state="running")
    s.app.run_now(id)
    service.noted(at_once, "edge")
    service.open()
    service.entry(id, runs=runs, state="waiting")
    assert (len(service.notes("at")), most_at_once(service.notes("edge"))) == (runs, at_once)


@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ({}, 1),
        ({"overlap": "queue"}, 1),
        ({"overlap": "allow"}, 1),
        ({"missed": "all"}, 4),
        ({"missed": "all", "overlap": "allow"}, 4),
        ({"missed": "skip"}, 0),
    ],
    ids=str,
)
def test_the_firings_that_an_outage_missed(service, options, runs):
    """A backfill gives the Schedule four firings in the past, as an outage would leave them."""
    hour = (datetime.now(UTC).hour + 12) % 24
    s = service.use(JOBS, tidy=f"0 {hour} * * *", options=options)
    (change,) = s.app.sync()
    now = datetime.now(UTC)
    missed = ScheduleBackfill(now - timedelta(days=4), now)
    service.ask(lambda client: client.get_schedule_handle(change.id).backfill(missed))
    until(lambda: service.describe_schedule(change.id).info.num_actions)
    service.worker()
    wait_for_firings(service, 4 if options.get("missed") == "all" or "overlap" in options else 1)
    assert len(set(service.notes("at"))) == len(service.notes("at")) == runs
    if options.get("overlap") != "allow":  # There the firings know nothing of each other.
        service.entry(change.id, runs=runs)


@pytest.mark.parametrize("change_by", ["update", "pause"])
def test_the_last_missed_firing_runs_if_a_change_has_kept_later_ones_away(service, change_by):
    hour = (datetime.now(UTC).hour + 12) % 24
    s = service.use(JOBS, tidy=f"0 {hour} * * *", options={"overlap": "allow"})
    (change,) = s.app.sync()
    now = datetime.now(UTC)
    missed = ScheduleBackfill(now - timedelta(days=4), now - timedelta(days=2))
    service.ask(lambda client: client.get_schedule_handle(change.id).backfill(missed))
    until(lambda: service.describe_schedule(change.id).info.num_actions == 2)
    last = service.describe_schedule(change.id).info.recent_actions[-1].scheduled_at
    if change_by == "update":
        s.app.update(change.id, cron="0 3 1 1 *")
    else:
        s.app.pause(change.id)
        s.app.resume(change.id)
    service.worker()
    wait_for_firings(service, 2)
    assert service.notes("at") == [last.isoformat()]


@pytest.mark.parametrize("overlap", ["queue", "allow"])
def test_a_firing_that_a_new_expression_has_cancelled_stands_for_no_other(offline, overlap):
    s = offline.use(JOBS, tidy="0 * * * *", options={"overlap": overlap})
    with s.app.testing(now=DAYS[0]) as t:
        s.app.pause(queue="default")
        t.advance("150m")
        s.app.update(s.tidy(), cron="0 3 1 1 *")
        t.advance("1h")
        s.app.resume(queue="default")
        t.advance()
        assert [run.scheduled_at for run in t.runs] == [DAYS[0] + timedelta(hours=2)]


@pytest.mark.parametrize("verb", ["pause", "remove"])
def test_a_firing_that_waited_for_a_worker_does_not_run_after_a_pause_or_removal(service, verb):
    s = service.use(JOBS, tidy=None)
    id = s.app.add(s.report(), cron="0 0 1 1 *")
    s.app.run_now(id)
    (action,) = until(lambda: service.describe_schedule(id).info.recent_actions)
    getattr(s.app, verb)(id)
    # A firing that has only just started runs unchecked, since a verb may take a second to count.
    until(lambda: time.time() > action.started_at.timestamp() + FRESH)
    service.worker()
    service.ask(lambda client: client.get_workflow_handle(action.action.workflow_id).result())
    assert service.notes() == []


def test_a_pause_drops_the_queued_run_nows_that_came_before_it_and_no_later_one(service):
    s = service.use(JOBS, behaviour="wait")
    service.worker()
    id = s.app.get(s.tidy()).id
    s.app.run_now(id, at=DAYS[0])
    service.noted(1, "edge")
    for day in DAYS[1:3]:
        s.app.run_now(id, at=day)
        s.app.pause(id)
    s.app.run_now(id, at=DAYS[3])
    service.open()
    wait_for_firings(service, 4)
    assert service.notes("at") == [DAYS[0].isoformat(), DAYS[3].isoformat()]
    assert s.app.get(id).runs == 2


def test_a_run_that_keeps_asking_for_a_retry_gives_way_and_a_pause_leaves_no_burst(offline):
    s = offline.use(JOBS, tidy="*/10 * * * *", behaviour="ask for a retry")
    with s.app.testing(now=datetime(2027, 1, 1, 0, 5, tzinfo=UTC)) as t:
        t.advance("30m")
        (dead,) = s.app.list(state="dead")
        assert "blocked its schedule" in dead.last_error
        offline.open()
        t.advance("6m")
        s.app.pause(s.tidy())
        before = len(t.runs)
        t.advance("7d")
        s.app.resume(s.tidy())
        t.advance("10m")
        assert len(t.runs) == before + 1


def test_the_time_of_a_pause_does_not_count_against_a_run_that_asks_for_retries(offline):
    s = offline.use(JOBS, tidy="*/10 * * * *", behaviour="ask for a retry")
    with s.app.testing(now=DAYS[0] + timedelta(minutes=5)) as t:
        s.app.pause(s.tidy())
        s.app.run_now(s.tidy())
        t.advance("1h")
        s.app.resume(s.tidy())
        t.advance("10m")
        assert not s.app.list(state="dead")
        t.advance("10m")
        assert len(s.app.list(state="dead")) == 1


def test_a_run_for_a_past_time_waits_behind_a_run_whose_retries_are_paused(offline):
    s = offline.use(JOBS, behaviour="ask for a retry")
    with s.app.testing(now=DAYS[3]) as t:
        s.app.run_now(s.tidy(), at=DAYS[0])
        t.advance()
        s.app.pause(s.tidy())
        s.app.run_now(s.tidy(), at=DAYS[1])
        offline.open()
        t.advance("1h")
        assert len(t.runs) == 1
        s.app.resume(s.tidy())
        t.advance()
        assert [run.scheduled_at for run in t.runs] == [DAYS[0], DAYS[0], DAYS[1]]


def test_a_cron_function_takes_no_steps_when_it_is_called_inline():
    app = App("shop")

    @app.cron("0 3 * * *")
    def tidy():
        return tidy()

    assert "a cron job has no steps" in run_inline(app.registry, None, tidy(), None).error


def test_a_cron_run_takes_no_steps_even_after_it_died_and_was_resumed(offline):
    s = offline.use("testing/going_on_jobs.py")
    with s.app.testing(now=DAYS[0], raise_errors=False) as t:
        s.app.run_now(s.app.add(s.download(7), cron="0 3 1 1 *"))
        for _ in range(2):
            t.advance()
            assert s.app.resume(error="a cron job has no steps") == 1
        assert [run.name for run in t.runs] == ["download", "download"]
