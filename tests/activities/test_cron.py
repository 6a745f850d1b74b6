"""Cron jobs on real Schedules."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.client import ScheduleBackfill

from nextcall import App, Call
from tests.support import most_at_once, until


def declare(expression="0 3 1 1 *", options="", body="pass"):
    return f"""
        @app.cron({expression!r}, {options})
        def tidy():
            note("at", current().scheduled_at.isoformat())
            {body}
    """


def described(service, id):
    return service.ask(lambda client: client.get_schedule_handle(id).describe())


def settled(service, firings):
    query = f"WorkflowId STARTS_WITH '{service.name}/' AND ExecutionStatus = 'Completed'"
    until(lambda: service.ask(lambda client: client.count_workflows(query)).count == firings)


def test_a_real_schedule_fires_and_after_an_edit_only_at_the_new_times(service):
    s = service.write(declare("* * * * *"))
    worker = service.worker()
    (at,) = service.noted(1, "at", timeout=90)[:1]
    assert at.endswith(":00+00:00")
    entry = service.entry(s.tidy(), runs=1)
    assert (entry.last_error, entry.last_run >= datetime.fromisoformat(at)) == (None, True)
    service.stop(worker)
    s = service.write(declare("30 4 1 1 *", "tz='Asia/Tokyo'"))
    assert "would change" in service.cli("sync", "--dry-run").stdout
    assert s.app.get(entry.id).schedule == "* * * * *"
    service.worker()
    upcoming = described(service, entry.id).info.next_action_times
    assert {f"{at:%m-%d %H:%M}" for at in upcoming} == {"12-31 19:30"}
    assert s.app.get(entry.id).next_run == upcoming[0]


def test_an_unchanged_sync_writes_nothing_and_a_deploy_keeps_a_pause(service):
    s = service.write(declare("30 2 * * *", "tz='Europe/Berlin', jitter='1m'"))
    (change,) = s.app.sync()
    s.app.pause(change.id)
    token = described(service, change.id).raw_description.conflict_token
    assert s.app.sync() == []
    service.drain()
    assert described(service, change.id).raw_description.conflict_token == token
    s = service.write(declare("45 2 * * *"))
    service.drain()
    assert (s.app.get(change.id).state, s.app.get(change.id).schedule) == ("paused", "45 2 * * *")


def test_an_update_racing_a_pause_loses_neither(service):
    s = service.write()
    id = s.app.add(Call("job"), cron="0 0 1 1 *")
    with ThreadPoolExecutor(3) as pool:
        for minute in range(1, 9):
            verbs = [
                pool.submit(s.app.update, id, cron=f"{minute} 0 1 1 *"),
                pool.submit(s.app.pause, id),
                pool.submit(s.app.update, id, call=Call("job", minute)),
            ]
            assert [verb.result() for verb in verbs] == [None, 1, None]
            entry = s.app.get(id)
            assert (entry.state, entry.schedule) == ("paused", f"{minute} 0 1 1 *")
            assert entry.call == Call("job", minute)
            s.app.resume(id)


def test_prune_spares_run_time_schedules_and_other_apps(service):
    job = "\n        @app.job\n        def report(): ..."
    s = service.write(declare() + job)
    (declared,) = s.app.sync()
    made = s.app.add(s.report(), cron="0 0 1 1 *", group="t7")
    other = App(service.name + "x", address=service.address)
    other.cron("0 0 1 1 *", name="tidy")(lambda: None)
    (theirs,) = other.sync()
    s = service.write(job)
    until(lambda: len(s.app.list()) == 2)
    service.drain()
    assert [(c.action, c.id) for c in s.app.sync()] == [("stale", declared.id)]
    assert "drifted" in [problem.kind for problem in s.app.status().problems]
    assert [c["id"] for c in service.json("sync", "--prune")] == [declared.id]
    assert [bool(s.app.get(id)) for id in (declared.id, made)] == [False, True]
    assert other.get(theirs.id)


def test_a_renamed_cron_job_keeps_its_one_schedule(service):
    (old,) = service.write(declare()).app.sync()
    s = service.write(declare(options="name='sweep', aliases=['tidy']"))
    assert [(c.action, c.id) for c in s.app.sync(prune=True)] == [("change", old.id)]
    assert s.app.get(s.tidy()).id == old.id


@pytest.mark.parametrize(
    ("overlap", "runs", "at_once"), [("skip", 1, 1), ("queue", 2, 1), ("allow", 2, 2)]
)
def test_run_now_obeys_overlap(service, overlap, runs, at_once):
    body = "note('edge', 'in'); hold(); note('edge', 'out')"
    s = service.write(declare(options=f"overlap={overlap!r}", body=body))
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
        ("", 1),
        ("overlap='queue'", 1),
        ("overlap='allow'", 1),
        ("missed='all'", 4),
        ("missed='all', overlap='allow'", 4),
        ("missed='skip'", 0),
    ],
)
def test_the_firings_that_an_outage_missed(service, options, runs):
    """A backfill gives the Schedule four firings in the past, as an outage would leave them."""
    hour = (datetime.now(UTC).hour + 12) % 24
    s = service.write(declare(f"0 {hour} * * *", options))
    (change,) = s.app.sync()
    now = datetime.now(UTC)
    missed = ScheduleBackfill(now - timedelta(days=4), now)
    service.ask(lambda client: client.get_schedule_handle(change.id).backfill(missed))
    until(lambda: described(service, change.id).info.num_actions)
    service.worker()
    settled(service, 4 if "all" in options or "overlap" in options else 1)
    assert len(set(service.notes("at"))) == len(service.notes("at")) == runs
    if "allow" not in options:  # There the firings know nothing of each other.
        service.entry(change.id, runs=runs)


@pytest.mark.parametrize("verb", ["pause", "remove"])
def test_a_firing_that_waited_for_a_worker_does_not_run_after_a_pause_or_removal(service, verb):
    s = service.write("@app.job\ndef report(): note('ran')")
    id = s.app.add(s.report(), cron="0 0 1 1 *")
    s.app.run_now(id)
    (action,) = until(lambda: described(service, id).info.recent_actions)
    getattr(s.app, verb)(id)
    service.worker()
    service.ask(lambda client: client.get_workflow_handle(action.action.workflow_id).result())
    assert service.notes() == []


def test_a_run_that_keeps_asking_for_a_retry_gives_way_and_a_pause_leaves_no_burst(alone):
    s = alone.write(declare("*/10 * * * *", body="if not is_open('go'): raise Retry(after='1m')"))
    with s.app.testing(now=datetime(2027, 1, 1, 0, 5, tzinfo=UTC)) as t:
        t.advance("30m")
        (dead,) = s.app.list(state="dead")
        assert "blocked its schedule" in dead.last_error
        alone.open()
        t.advance("6m")
        s.app.pause(s.tidy())
        before = len(t.runs)
        t.advance("7d")
        s.app.resume(s.tidy())
        t.advance("10m")
        assert len(t.runs) == before + 1


def test_a_declaration_may_change_its_queue_and_keeps_the_arguments_it_was_switched_on_with(
    service,
):
    optional = "\n        @app.cron({!r}, enabled=False)\n        def purge(days: int = 30): ..."
    s = service.write(declare() + optional.format("0 3 1 1 *"))
    s.app.sync()
    id = s.app.add(s.purge(days=7))
    s = service.write(declare(options="queue='slow'") + optional.format("0 4 1 1 *"))
    assert [change.action for change in s.app.sync()] == ["change", "change"]
    assert (s.app.get(id).call, s.app.get(id).schedule) == (s.purge(days=7), "0 4 1 1 *")
    assert (s.app.get(s.tidy()).queue, s.app.sync()) == ("slow", [])
