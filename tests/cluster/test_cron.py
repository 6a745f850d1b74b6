"""Cron jobs of many tenants, on a server that starts only ten firings a second."""

from datetime import UTC, datetime, timedelta

import pytest
from temporalio.client import ScheduleBackfill

from nextcall.client import cron_entries
from tests.waiting import until


def backfill(service, id, *spans):
    backfills = [ScheduleBackfill(*span) for span in spans]
    service.ask(lambda client: client.get_schedule_handle(id).backfill(*backfills))


def never_soon():
    return f"0 {(datetime.now(UTC).hour + 12) % 24} * * *"


@pytest.mark.parametrize("overlap", ["skip", "queue", "allow"])
def test_a_firing_that_the_server_started_late_is_not_missed(service, s, overlap):
    """A backfill starts a firing after its time, as the server does behind 6,000 other tenants."""
    now, ids = datetime.now(UTC).replace(second=0, microsecond=0), {}
    for how, at in {"late": now - timedelta(minutes=10), "stale": now - timedelta(hours=2)}.items():
        options = {"cron": f"{at.minute} {at.hour} * * *", "missed": "skip", "overlap": overlap}
        ids[how] = s.app.add(s.report(how), **options)
        backfill(service, ids[how], (at - timedelta(minutes=1), now))
    service.worker()
    service.entry(ids["late"], runs=1, skipped=0, result="late")
    service.entry(ids["stale"], runs=0, skipped=1)
    assert service.notes("report") == [["late", (now - timedelta(minutes=10)).timestamp()]]


def test_status_reports_firings_past_the_buffer_until_the_job_is_resumed(service, s):
    def skipping():
        return [problem for problem in s.app.status().problems if problem.kind == "skipping"]

    id = s.app.add(s.report("ok"), cron=never_soon(), missed="all")
    assert skipping() == []
    # The buffer would take 17 hours to fill. Backfills past 1,000 are counted in the same way.
    now = datetime.now(UTC)
    backfill(service, id, *[(now - timedelta(seconds=1), now)] * 1007)
    (problem,) = until(skipping)
    assert (problem.id, problem.why[:34]) == (id, "7 missed firings were not made up,")
    assert s.app.resume(id) == 1
    assert skipping() == []


def test_a_long_list_gives_the_same_entries_as_get(service, s, monkeypatch):
    service.worker()
    kinds = ["ok", "twice", "dead", "retrying", "held", "paused", "updated", "resumed", "all"]
    idle = [f"idle {n}" for n in range(cron_entries.READ_EACH)]
    ids = {
        how: s.app.add(s.report(how), cron=never_soon(), key=how, tz="Etc/GMT+1")
        for how in (*kinds, *idle)
    }
    s.app.update(ids["all"], missed="all")
    for how in kinds:
        s.app.run_now(ids[how])
    states = {"retrying": {"state": "retrying"}, "held": {"state": "running"}}
    for how in kinds:
        service.entry(ids[how], **states.get(how, {"runs": 1, "state": "waiting"}))
    s.app.run_now(ids["twice"])
    service.entry(ids["twice"], runs=2)
    for how in ("paused", "resumed", idle[0]):
        s.app.pause(ids[how])
    s.app.resume(ids["resumed"])
    s.app.update(ids["updated"], call=s.report("another"))
    s.app.update(ids[idle[1]], cron="0 3 1 1 *")
    expected = [s.app.get(id) for id in sorted(ids.values())]

    # A new app has no memory of its own writes, which it would read one by one.
    app, read, described = service.use("cluster/jobs.py").app, cron_entries.read, []

    def counting(server, id):
        described.append(id)
        return read(server, id)

    def is_the_same_and_quick():
        described.clear()
        return app.list(kind="cron") == expected and len(described) < len(kinds)

    monkeypatch.setattr(cron_entries, "read", counting)
    until(is_the_same_and_quick)
