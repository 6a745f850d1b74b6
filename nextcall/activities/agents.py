"""Runs an agent, together with any further steps that are due at once.

The answer is the agent's state afterwards, its report. The workflow merges that with whatever verbs
have changed meanwhile.
"""

import time
from dataclasses import replace

from nextcall.activities.answers import Answer, Complete, end_of, expect_redelivery
from nextcall.base.clock import clock
from nextcall.base.errors import UnavailableError
from nextcall.base.limits import FRESH
from nextcall.client import agents, state_attribute
from nextcall.declaring.agent_steps import after_agent
from nextcall.declaring.settings import settings_for
from nextcall.model.agents.record import AgentRecord
from nextcall.model.heartbeats import Heartbeat
from nextcall.model.views import show
from nextcall.model.views.entries import Entry
from nextcall.worker.child.messages import RunAgent
from nextcall.worker.hooks import call_hooks_once_stored
from nextcall.worker.slots.turns import Turn
from nextcall.worker.task import Task

AgentTask = Task[Heartbeat]

# An agent's steps share one activity for at most this long. That bounds how much a lost worker
# repeats, and how late a pause takes effect.
_STEPS_FOR = 0.7


async def run_agent(task: AgentTask, sent: AgentRecord) -> Answer:
    isolated = sent.needs_isolation or settings_for(task.worker.registry, sent).isolated
    turn = await task.take_turn(isolated=isolated)
    if turn is None:
        return Complete(_report_without_a_run(task, sent))
    with turn:
        try:
            agent = await _if_still_wanted(task, sent)
        except UnavailableError:
            return Complete(_report_without_a_run(task, sent))
        if agent is None:
            return Complete(sent)
        report = await _run_steps(task, turn, agent)
    if show.agent_if_stopped(report, sent):
        call_hooks_once_stored(task.worker, lambda: _stopped(task, sent, report))
    return Complete(
        replace(report, is_searchable=await state_attribute.is_registered(task.worker.server))
    )


def _report_without_a_run(task: AgentTask, agent: AgentRecord) -> AgentRecord:
    outcome = task.outcome_without_a_run()
    report = agent.after(outcome, clock.now(), clock.now())
    if outcome.ending == "returned":
        expect_redelivery(task, report.due)
    return report


async def _if_still_wanted(task: AgentTask, sent: AgentRecord) -> AgentRecord | None:
    """Return the agent to run, or None if the run was cancelled while it waited.

    A pause or a remove does not stop an activity that is in its queue already.
    """
    if clock.now() - task.info.scheduled_time.timestamp() < FRESH:
        return sent
    known = await agents.state(task.worker.server, sent.id)
    if known is None or known[0].has_cancelled(sent) or not known[0].is_due(clock.now()):
        return None
    return replace(sent, options=known[0].options)


async def _run_steps(task: AgentTask, turn: Turn, agent: AgentRecord) -> AgentRecord:
    registry = task.worker.registry
    # On a queue with a rate, each step must wait for a start of its own.
    start_by = 0 if task.queue.rate else time.monotonic() + _STEPS_FOR
    request = RunAgent(agent, settings_for(registry, agent).timeout, start_by)
    work = await task.wait_for(task.start(turn, request))
    if work.cut_short:
        expect_redelivery(task, clock.now())
        return after_agent(registry, work.agent or agent, work.cut_short, end_of(work.cut_short))
    return work.agent or _report_without_a_run(task, agent)


async def _stopped(task: AgentTask, sent: AgentRecord, report: AgentRecord) -> list[Entry] | None:
    """Return the entries for the `on_stop` hooks, or None until the workflow has the report."""
    known = await agents.state(task.worker.server, sent.id)
    if known is None:
        return []
    if known[0].life != sent.life:  # It has been added anew since.
        return show.agent_if_stopped(report, sent)
    # A verb may have overridden the report, and then the agent has not stopped after all.
    return None if known[0].last_run == sent.last_run else show.agent_if_stopped(known[0], sent)
