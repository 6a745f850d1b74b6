"""Cron times: ours against reference cases, against cronsim, and against the server's."""

import json
import random
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim
from temporalio.api.workflowservice.v1 import ListScheduleMatchingTimesRequest

from nextcall import Call, InvalidError
from nextcall.base.loops import hub
from nextcall.model.crons.crontimes import is_steady, next_times, parse

CASES = json.loads((Path(__file__).parents[1] / "cases" / "cron.json").read_text())
ZONES = [
    "Europe/Berlin",
    "America/New_York",
    "America/Santiago",
    "America/Havana",
    "America/Nuuk",
    "Africa/Cairo",
    "Asia/Beirut",
    "Pacific/Chatham",
    "Australia/Lord_Howe",
]


def ours(expression, tz, after, count=8):
    return list(islice(next_times(expression, tz, after), count))


def the_servers(service, expression, tz, start, end):
    id = service.app.add(
        Call("job"), cron=expression, tz=tz, key=repr([expression, tz]), paused=True
    )
    request = ListScheduleMatchingTimesRequest(schedule_id=id)
    request.start_time.FromDatetime(start)
    request.end_time.FromDatetime(end)
    answer = hub().wait(service.app.temporal().server.rpc("list_schedule_matching_times", request))
    return [at.ToDatetime(UTC) for at in answer.start_time]


def around_clock_changes(seed, count):
    chance = random.Random(seed)
    while count:
        tz, year = chance.choice(ZONES), chance.randrange(2027, 2099)
        days = (datetime(year, 1, 1, tzinfo=ZoneInfo(tz)) + timedelta(days=n) for n in range(365))
        changes = [day for day in days if not is_steady(day, 1439)]
        minute = chance.choice(["0", "30", "15,45", "*/20", "59", "10-50/20"])
        hour = chance.choice(["*", "*/2", "0", "1", "2", "3", "23", "1-3", "0,23", "12"])
        days = chance.choice(["* * *"] * 4 + ["* * 0", "* * 5,6", "* * 0L", "L * 0", "* * 0#2"])
        if changes:
            count -= 1
            start = chance.choice(changes).astimezone(UTC) - timedelta(hours=chance.randrange(30))
            yield f"{minute} {hour} {days}", tz, start


def test_every_reference_case():
    for case in CASES["valid"]:
        found = ours(case["expression"], case["timezone"], datetime.fromisoformat(case["after"]))
        assert found == list(map(datetime.fromisoformat, case["next"])), case


def test_the_server_fires_every_reference_case_at_the_same_times(service):
    service.use("no_jobs.py")
    for case in CASES["valid"]:
        start, *expected = map(datetime.fromisoformat, [case["after"], *case["next"]])
        found = the_servers(service, case["expression"], case["timezone"], start, expected[-1])
        assert found == expected, case


def test_the_server_agrees_around_clock_changes(service):
    service.use("no_jobs.py")
    for expression, tz, start in around_clock_changes(seed=1, count=50):
        end = start + timedelta(days=9)
        expected = list(takewhile(end.__ge__, next_times(expression, tz, start)))
        assert the_servers(service, expression, tz, start, end) == expected, (expression, tz, start)


def test_cronsim_agrees_around_clock_changes():
    for expression, tz, start in around_clock_changes(seed=2, count=400):
        # It steps by whole hours from a local time, which goes astray in zones with other shifts.
        if tz not in ("Australia/Lord_Howe", "Pacific/Chatham"):
            theirs = CronSim(expression, start.astimezone(ZoneInfo(tz)))
            expected = comparable(expression, tz, theirs)
            found = comparable(expression, tz, next_times(expression, tz, start))
            assert found == expected, (expression, tz, start)


def comparable(expression, tz, times):
    """On a day with no midnight, cronsim is an hour off for a job that follows the clock."""

    def has_midnight(at):
        midnight = at.astimezone(ZoneInfo(tz)).replace(hour=0, minute=0, fold=0)
        return midnight.utcoffset() >= midnight.replace(fold=1).utcoffset()

    is_fixed = parse(expression).fixed_time
    instants = (at.astimezone(UTC) for at in times if is_fixed or has_midnight(at))
    # More are taken than compared, because cronsim may repeat a time or give it out of order.
    return sorted(set(islice(instants, 30)))[:12]


@pytest.mark.parametrize(
    "expression",
    [case["expression"] for case in CASES["invalid"]]
    + ["0 0 15W * *", "H * * * *", "R * * * *", "* * * * * *", "٣ * * * *", "0 0 * mon *"],
)
def test_a_malformed_expression_or_one_that_never_fires_is_refused(expression):
    with pytest.raises(InvalidError, match="cron expression"):
        parse(expression)


def test_ranges_that_croniter_misreads():
    assert parse("5-5 3-3/2 * * *") == parse("5 3 * * *")
    assert parse("0 0 * * mon-1") == parse("0 0 * * 1")
    assert parse("0 0 * * 7-7") == parse("0 0 * * 0")
    assert parse("0 0 30 2 1").day_sets
