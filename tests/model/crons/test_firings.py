"""Which firings run, and how those that do not are counted."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextcall.model.crons.firings import Firing, after_cron_run
from nextcall.model.crons.log import MISSED, OVERLAPPED, FiringLog
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.heartbeats import Ended
from nextcall.model.outcomes import Outcome
from tests.model.examples import HOUR, hourly_cron


def firing(at=HOUR, busy=(0, 0), previous=None, **options):
    previous = previous or FiringLog()
    return Firing(cron=hourly_cron(**options), at=at, started=at, busy=busy, previous=previous)


@pytest.mark.parametrize(
    ("options", "late", "reason"),
    [
        ({"missed": "skip"}, 59, None),
        ({"missed": "skip"}, 61, MISSED),
        ({"missed": "all", "overlap": "queue"}, 86400, None),
        ({"missed": "once", "overlap": "allow"}, 3599, None),
        ({"missed": "once", "overlap": "allow"}, 3600, "a later firing stands for it"),
        ({"missed": "once", "overlap": "skip"}, 86400, None),
    ],
)
def test_a_late_firing_follows_its_missed_option(options, late, reason):
    assert firing(**options).reason_to_skip(HOUR + late) == reason


@pytest.mark.parametrize(
    ("overlap", "reason"), [("skip", OVERLAPPED), ("queue", None), ("allow", None)]
)
def test_a_firing_during_a_run_follows_its_overlap_option(overlap, reason):
    during = firing(busy=(HOUR - 10, HOUR + 10), overlap=overlap)
    assert during.reason_to_skip(HOUR + 10) == reason


def test_the_servers_own_delay_does_not_make_a_firing_missed():
    assert replace(firing(missed="skip"), started=HOUR + 600).reason_to_skip(HOUR + 601) is None


def test_a_run_now_is_never_skipped():
    assert firing(at=HOUR + 7, missed="skip").reason_to_skip(HOUR + 86400) is None


def test_a_pause_drops_a_new_firing_holds_a_retry_and_lets_a_later_run_now_through():
    paused = replace(hourly_cron(), paused_at=HOUR + 1)
    assert firing().step(paused, has_run=False) == "drop"
    assert firing().step(paused, has_run=True) == "wait"
    assert firing(at=HOUR + 7).step(paused, has_run=False) == "run"
    assert firing(at=HOUR + 7).step(paused, has_run=False, was_sent_before_pause=True) == "drop"
    assert firing().step(replace(hourly_cron(), life="another"), has_run=True) == "drop"


@given(st.lists(st.sampled_from(["run", "skip", "dropped by the server"]), max_size=30))
def test_every_firing_is_counted_once_as_run_or_as_skipped(fates):
    log, dropped, fates = FiringLog(), 0, ["run", *fates, "run"]
    for number, fate in enumerate(fates):
        at = HOUR + 3600 * number
        if fate == "run":
            log = firing(at, previous=log).after_run(Ended(), at, at + 1, {OVERLAPPED: dropped}).log
        elif fate == "skip":
            log = firing(at, previous=log).after_skip(MISSED, at, {OVERLAPPED: dropped}).log
        else:
            dropped += 1
    assert (log.runs, log.runs + log.skipped) == (fates.count("run"), len(fates))


def test_a_run_that_only_asks_for_retries_dies_once_it_has_blocked_its_schedule():
    cron, retry = hourly_cron(), Outcome("retry", wait=60)

    def step(now):
        before = Attempts(first_run=HOUR)
        return after_cron_run(cron, before, retry, cron.options.settings, now, 0).step

    assert (step(HOUR + 60), step(HOUR + 30 * 86400)) == ("again", "dead")
