"""What follows a job's run, or the loss of its worker."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextcall.base.limits import MOST_LOSSES
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.decisions import after_job, after_lost_worker
from nextcall.model.jobs.heartbeats import JobHeartbeat
from nextcall.model.options import Settings
from nextcall.model.outcomes import Outcome

NOW = 1000.0
SETTINGS = Settings.of({"attempts": 3, "backoff": 10, "max_backoff": 60})


def waits_after(*endings, chance=0):
    attempts, waits = Attempts(), []
    for ending in endings:
        attempts = after_job(attempts, Outcome(ending), SETTINGS, NOW, chance).attempts
        waits.append(attempts.retry_at and attempts.retry_at - NOW)
    return waits


@pytest.mark.parametrize(
    ("ending", "step", "spent"),
    [
        ("ok", "done", 0),
        ("expired", "done", 0),
        ("retry", "again", 0),
        ("unknown", "again", 0),
        ("returned", "again", 0),
        ("failed", "again", 1),
        ("fatal", "dead", 1),
    ],
)
def test_only_a_jobs_own_failure_spends_an_attempt(ending, step, spent):
    decision = after_job(Attempts(), Outcome(ending), SETTINGS, NOW, 0)
    assert (decision.step, decision.attempts.spent) == (step, spent)


def test_the_wait_doubles_until_the_attempts_are_spent_and_jitter_only_shortens_it():
    assert waits_after("failed", "failed", "failed") == [10, 20, None]
    assert waits_after("failed", "failed", chance=1) == [7.5, 15]


def test_retry_with_no_wait_doubles_up_to_the_longest_backoff_and_a_failure_ends_the_streak():
    assert waits_after(*["retry"] * 5, "failed", "retry") == [10, 20, 40, 60, 60, 10, 20]


@given(st.lists(st.sampled_from(["retry", "unknown", "returned", "failed"]), max_size=40))
def test_a_job_dies_at_its_last_attempt_whatever_comes_between(endings):
    attempts, failures = Attempts(), 0
    for ending in endings:
        decision = after_job(attempts, Outcome(ending), SETTINGS, NOW, 0.5)
        attempts, failures = decision.attempts, failures + (ending == "failed")
        assert (decision.step == "dead") == (failures == 3)
        if decision.step == "dead":
            break


def test_a_retry_comes_back_just_after_its_expiry_at_the_latest():
    expiring = replace(SETTINGS, expires_at=NOW + 2)
    assert after_job(Attempts(), Outcome("failed"), expiring, NOW, 0).attempts.retry_at == NOW + 2.5


@pytest.mark.parametrize(
    ("losses", "of_a_job", "of_a_pack"),
    [(1, "run", "run"), (2, "wait", "wait"), (3, "wait", "split"), (MOST_LOSSES, "dead", "split")],
)
def test_repeated_losses_make_a_job_wait_and_die_and_a_pack_split(losses, of_a_job, of_a_pack):
    details = JobHeartbeat()
    assert details.note_delivery(losses + 1, NOW, 0)
    steps = [after_lost_worker(details.attempts, NOW, is_pack=is_pack) for is_pack in (False, True)]
    assert (steps, details.attempts.spent) == ([of_a_job, of_a_pack], 0)


def test_a_delivery_that_a_worker_answered_is_no_loss():
    assert not JobHeartbeat().put_back(Attempts(), delivery=4).note_delivery(5, NOW, 0)
