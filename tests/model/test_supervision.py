"""Whose fault a dead process or a lost worker is, and what follows a job's run."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from nextcall.base.limits import DEFAULT_LOST_AFTER
from nextcall.model import records
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.decisions import after_job
from nextcall.model.jobs.heartbeats import JobHeartbeat
from nextcall.model.options import Settings
from nextcall.model.outcomes import Outcome
from nextcall.model.supervision import (
    LastHeartbeat,
    ProcessDeath,
    RunInFlight,
    must_kill,
    outcome_of,
)

NOW = 100.0
CHANCES = st.floats(0, 1)
CAUSES = st.sampled_from(["crash", "overdue", "out of time"])
OUTCOMES = st.sampled_from(["retry", "failed", "unknown", "returned"]).map(Outcome)


def run(times_out_at, seen_at=NOW):
    return RunInFlight(timeout=5, times_out_at=times_out_at, seen_at=seen_at, unwind=2)


HEALTHY, HUNG = run(NOW + 10), run(NOW - 10)
HELD_UP_PAST_ITS_TIMEOUT = run(NOW - 3, seen_at=NOW - 4)


def test_a_process_is_killed_only_once_no_run_is_worth_waiting_for():
    assert must_kill([HUNG, HELD_UP_PAST_ITS_TIMEOUT], NOW, DEFAULT_LOST_AFTER)
    assert must_kill([HUNG, run(NOW + 10, seen_at=0)], NOW, DEFAULT_LOST_AFTER)
    assert not must_kill([HUNG, HEALTHY], NOW, DEFAULT_LOST_AFTER)
    assert not must_kill(
        [replace(HUNG, waits_for_gil=True), run(NOW + 10, seen_at=0)], NOW, DEFAULT_LOST_AFTER
    )
    assert not must_kill([run(NOW + 10, seen_at=0)], NOW, DEFAULT_LOST_AFTER) and not must_kill(
        [], NOW, DEFAULT_LOST_AFTER
    )


@given(CAUSES, st.integers(2, 100))
def test_among_several_runs_only_one_that_ignored_its_timeout_spends_an_attempt(cause, in_flight):
    death = ProcessDeath(cause, NOW, in_flight, "died")
    endings = [outcome_of(one, death).ending for one in (HEALTHY, HELD_UP_PAST_ITS_TIMEOUT, HUNG)]
    assert endings == ["returned", "returned", "failed"]


def test_a_lone_run_owns_a_crash_but_not_a_shutdown():
    assert outcome_of(HEALTHY, ProcessDeath("crash", NOW, 1, "died")).ending == "failed"
    stopped = outcome_of(HEALTHY, ProcessDeath("out of time", NOW, 1, "died"))
    assert (stopped.ending, stopped.isolate) == ("returned", False)


def test_the_default_timeout_rides_out_twenty_seconds_and_resumes_within_forty_five():
    contact = LastHeartbeat(0, DEFAULT_LOST_AFTER)
    assert contact.heartbeat_at + 20 < contact.interrupt_at < contact.kill_at < contact.lost_at < 42


@given(CHANCES)
def test_lost_workers_spend_nothing_wait_ever_longer_and_kill_only_at_ten(chance):
    counts = [Attempts().after_losses(losses, NOW, chance) for losses in range(1, 11)]
    waits = [one.retry_at - NOW for one in counts[:9]]
    assert waits[0] == 0 and waits == sorted(waits) and waits[-1] <= 60
    assert [one.needs_isolation for one in counts] == [False] + [True] * 9
    assert {one.spent for one in counts} == {0} and counts[9].retry_at is None


@given(st.lists(OUTCOMES), st.integers(1, 5), CHANCES)
def test_a_job_dies_at_exactly_its_last_failure(outcomes, allowed, chance):
    attempts, failures = Attempts(), 0
    for outcome in outcomes:
        decision = after_job(attempts, outcome, Settings(attempts=allowed), NOW, chance)
        attempts, failures = decision.attempts, failures + (outcome.ending == "failed")
        assert (attempts.spent, decision.step == "dead") == (failures, failures == allowed)
        if decision.step == "dead":
            break
        assert attempts.retry_at > NOW


def test_the_heartbeat_details_of_a_format_1_suspect_are_read():
    stored = '{"tally": {"spent": 1, "losses": 2, "alone": true}, "answered": 3, "left": [4]}'
    details = records.load(JobHeartbeat, stored)
    assert (details.attempts, details.left) == (Attempts(spent=1, losses=2), [4])
    assert b'"tally":' in records.dump(details)
