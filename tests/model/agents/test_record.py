"""Properties of the agent's state machine, under any order of verbs and runs."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextcall import Call
from nextcall.calls.call import CallData
from nextcall.declaring import plans
from nextcall.declaring.registry import Registry
from nextcall.model import records
from nextcall.model.agents.record import AgentRecord
from nextcall.model.agents.signals import Signal, receive
from nextcall.model.commands import Command
from nextcall.model.messages import Message, MessageRecord
from nextcall.model.outcomes import Outcome
from nextcall.model.views import show

RETURNED, UPDATED = CallData("a", ["returned"]), CallData("a", ["updated"])
VERBS = st.lists(st.sampled_from(["pause", "resume", "run_now", "update", "remove", "add"]))
OUTCOMES = st.sampled_from(
    [
        Outcome("ok", next=RETURNED),
        Outcome("ok", next=RETURNED, wait=5),
        Outcome("ok"),
        *(Outcome(ending, error="why") for ending in ("retry", "failed", "fatal", "unknown")),
    ]
)


def new(now=0, **options):
    agent = plans.plan(Registry("app"), Call("a"), {"every": 60, **options}, now)
    return replace(agent, life=f"life {now}")


def signal(verb, run_token=""):
    command = Command(verb=verb, time=1, token="t", call=UPDATED if verb == "update" else None)
    return Signal(run_token, add=new(1)) if verb == "add" else Signal(run_token, command)


def during_a_run(verbs, outcome, run_token="", **options):
    agent = new(**options)
    report = replace(agent, run_token="run_token").after(outcome, 0, 2)
    return receive(agent, [signal(verb, run_token) for verb in verbs], 3, "run_token", report)


@given(VERBS, OUTCOMES, st.booleans())
def test_the_operator_wins(verbs, outcome, catch_up):
    after = during_a_run(verbs, outcome, catch_up=catch_up)
    assert records.load(AgentRecord, records.dump(after)) == after
    if "remove" in verbs:
        assert after.call != RETURNED
        assert (after.ended == "removed") == (
            "add" not in verbs[::-1][: verbs[::-1].index("remove")]
        )
    elif "update" in verbs:
        assert (after.call, after.ended) == (UPDATED, None)
    elif outcome.next:
        assert after.call == RETURNED
    if verbs[-1:] == ["pause"]:
        assert after.due is None


@given(VERBS, OUTCOMES)
def test_a_signal_that_saw_a_report_is_applied_after_it(verbs, outcome):
    in_order = receive(during_a_run([], outcome), list(map(signal, verbs)), 3, None, None)
    together = during_a_run(verbs, outcome, run_token="run_token")
    assert show.agent(together) == show.agent(in_order)


@given(st.lists(OUTCOMES.filter(lambda outcome: outcome.ending != "ok"), max_size=30))
def test_a_failure_keeps_the_call_and_its_run_key_and_backs_off_to_ten_minutes(outcomes):
    agent = first = new()
    for outcome in outcomes:
        agent = replace(agent, paused=False).after(outcome, 1000, 1000)
        assert (agent.call, agent.current().run_key) == (first.call, first.current().run_key)
        assert agent.paused or 1000 < agent.due <= 1600


@given(st.integers(0, 50))
def test_jitter_stays_within_its_bound_and_spares_the_first_run(runs):
    agent = new(jitter=10)
    assert agent.due == 0
    assert 60 <= replace(agent, runs=runs).after(Outcome("ok", next=RETURNED), 0, 0).due <= 70


@given(OUTCOMES.filter(lambda outcome: outcome.ending != "fatal"))
def test_a_resume_is_not_undone_by_the_error_that_it_answered(outcome):
    halted = new().after(Outcome("fatal", error="why"), 0, 0)
    asked = receive(halted, [signal("run_now")], 1, None, None)
    report = replace(asked, run_token="run_token").after(outcome, 1, 2)
    after = receive(asked, [signal("resume")], 3, "run_token", report)
    assert not after.paused and after.trouble != "paused by an error"


def rerun(agent, now):
    asked = agent.after_command(Command(verb="run_now", time=now, token="t", at=0), now)
    return asked.after(Outcome("ok", next=RETURNED), now, now)


@pytest.mark.parametrize("ending", ["failed", "retry"])
@pytest.mark.parametrize("is_a_rerun", [False, True])
def test_a_retry_that_names_no_wait_backs_off_as_a_failure_does(ending, is_a_rerun):
    agent, waits = new(backoff="5m", max_backoff="30m"), []
    if is_a_rerun:
        agent = agent.after_command(Command(verb="run_now", time=0, token="t", at=0), 0)
    for _ in range(5):
        agent = agent.after(Outcome(ending), 0, 0)
        waits.append(agent.due)
    assert waits == [300, 600, 1200, 1800, 1800]


def test_the_wait_after_a_lost_worker_begins_at_a_second_and_stops_at_max_backoff():
    agent, waits = new(backoff="3s", max_backoff="5s"), []
    for _ in range(5):
        agent = agent.after_loss(0, 0)
        waits.append(agent.due)
    assert waits == [1, 2, 4, 5, 5]


def test_the_call_after_a_rerun_does_not_get_its_message_again():
    message = MessageRecord(id="id", message=Message("paid", None), at=0, life="life")
    assert rerun(replace(new(), message=message), 1).current().message is None


def test_no_runs_are_made_up_for_a_wait_for_a_message():
    waiting = new(catch_up=True).after(Outcome("ok", next=RETURNED, awaited=("paid",)), 0, 0)
    update = Command(verb="update", time=6000, token="t", call=UPDATED)
    assert rerun(waiting, 6000).due == waiting.after_command(update, 6000).due == 6000


def test_a_run_that_returns_a_wait_does_not_undo_an_update_of_the_time():
    agent = new()
    report = agent.after(Outcome("ok", next=RETURNED, wait=2, awaited=("paid",)), 0, 2)
    updated = agent.after_command(Command(verb="update", time=1, token="t", at=3600), 1)
    assert updated.after_report(report).due == 3600


@pytest.mark.parametrize("catch_up", [False, True])
def test_the_retry_of_a_run_now_keeps_the_time_of_its_first_attempt(catch_up):
    agent = new(catch_up=catch_up).after(Outcome("ok", next=RETURNED), 0, 0)
    asked = agent.after_command(Command(verb="run_now", time=10, token="t"), 10)
    failed = asked.after(Outcome("failed"), 10, 10).after(Outcome("failed"), 11, 11)
    assert failed.current().scheduled_at == asked.current().scheduled_at
    done = failed.after(Outcome("ok", next=RETURNED), 13, 13)
    assert done.current().scheduled_at.timestamp() == (60 if catch_up else 73)


def test_the_retry_of_a_regular_run_never_takes_the_time_of_an_old_run_now():
    agent = new(catch_up=True).after(Outcome("ok", next=RETURNED), 0, 0)
    agent = agent.after_command(Command(verb="run_now", time=10, token="t"), 10)
    for now in (10, 60):
        agent = agent.after(Outcome("ok", next=RETURNED), now, now)
    failed = agent.after(Outcome("failed"), 120, 120)
    update = Command(verb="update", time=165, token="t", changes={"every": 30})
    assert failed.after_command(update, 165).current().scheduled_at.timestamp() == 150
