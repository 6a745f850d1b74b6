"""Agents in Temporal: one workflow each, which is only ever signalled, never terminated."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import (
    WorkflowExecutionStatus,
)
from temporalio.api.workflowservice.v1 import (
    GetWorkflowExecutionHistoryRequest,
)
from temporalio.client import WorkflowQueryFailedError
from temporalio.exceptions import WorkflowAlreadyStartedError

from nextcall.base.clock import clock
from nextcall.base.errors import UnavailableError
from nextcall.client import executions, state_attribute
from nextcall.client.executions import RUNNING
from nextcall.client.holders import held_by, is_held
from nextcall.client.server import GoneError, Server
from nextcall.model import ids, names, records
from nextcall.model.agents.record import AgentRecord
from nextcall.model.agents.signals import Signal, receive
from nextcall.model.commands import Command
from nextcall.model.records import check_same
from nextcall.model.views.entries import Heartbeat
from nextcall.model.views.found import Found

# Signals stay out of the history while a workflow task is open. So this bounds how long `get` waits
# after a worker has died inside such a task.
_TASK_TIMEOUT = timedelta(seconds=5)

_READABLE = (RUNNING, WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_COMPLETED)


async def add(server: Server, new: AgentRecord) -> None:
    try:
        await _start(server, new, None)
    except WorkflowAlreadyStartedError:
        known, heartbeat = await state(server, new.id) or (None, None)
        if known is None:
            await _start(server, new, Signal("", add=new))
            return
        check_same(known, new)
        is_running = heartbeat is not None
        if is_running or known.added_again(new) != known:
            await _start(server, new, Signal(known.run_token, add=new, during_run=is_running))


async def _start(server: Server, agent: AgentRecord, signal: Signal | None) -> None:
    attributes = await state_attribute.attributes(server, names.agent_state(agent))
    agent = replace(agent, is_searchable=attributes is not None)
    async with server.asking() as client:
        await client.start_workflow(
            names.AGENT_WORKFLOW,
            agent,
            id=agent.id,
            task_queue=ids.own_queue(ids.of(agent.id).app, names.NEW_AGENTS),
            task_timeout=_TASK_TIMEOUT,
            memo=names.agent_memo(agent),
            search_attributes=attributes,
            static_summary=server.summary(agent.call.name),
            start_signal=signal.name if signal else None,
            start_signal_args=[signal] if signal else [],
        )


async def has_worker(server: Server, id: str) -> bool:
    """Whether a worker answers a query to this agent.

    Temporal's list of pollers would be a minute behind.
    """
    try:
        async with asyncio.timeout(1), server.asking() as client:
            await client.get_workflow_handle(id).query("__temporal_workflow_metadata")
    except (TimeoutError, GoneError, UnavailableError, WorkflowQueryFailedError):
        return False
    return True


async def send(server: Server, agent: AgentRecord, command: Command) -> bool:
    try:
        async with server.asking() as client:
            await client.get_workflow_handle(agent.id).signal(
                command.verb, Signal(agent.run_token, command)
            )
    except GoneError:
        return False
    return True


async def read(server: Server, id: str) -> Found | None:
    known = await _state_and_activity(server, id)
    if known is None:
        return None
    agent, heartbeat, activity = known
    return held_by(found(agent, heartbeat), activity)


def found(agent: AgentRecord, heartbeat: Heartbeat | None = None) -> Found:
    entry = agent.entry(heartbeat)
    return Found(agent, [entry] if entry else [])


async def state(server: Server, id: str) -> tuple[AgentRecord, Heartbeat | None] | None:
    """Return the agent as it will be once a worker has caught up with its history."""
    known = await _state_and_activity(server, id)
    return known[:2] if known else None


async def _state_and_activity(
    server: Server, id: str
) -> tuple[AgentRecord, Heartbeat | None, Any] | None:
    try:
        seen = await executions.describe_between_tasks(server, id)
        info = seen.workflow_execution_info
        if info.status not in _READABLE:
            return None
        if info.status == RUNNING and seen.HasField("pending_workflow_task"):
            agent = await _replay_unhandled(server, info.execution)
        else:
            agent = await server.decode(AgentRecord, info.memo.fields[names.STATE])
    except GoneError:
        return None
    for activity in filter(is_held, seen.pending_activities if info.status == RUNNING else ()):
        details = activity.heartbeat_details.payloads
        heartbeat = await server.decode(Heartbeat, details[0]) if details else Heartbeat()
        return agent, heartbeat, activity
    return agent, None, None


async def _replay_unhandled(server: Server, execution: WorkflowExecution) -> AgentRecord:
    """Return the last memo, with the signals and the report that are still unhandled applied."""
    memo = report = None
    signals: list[Any] = []
    request = GetWorkflowExecutionHistoryRequest(execution=execution)
    async for page in server.pages("get_workflow_execution_history", request):
        for event in page.history.events:
            kind = event.WhichOneof("attributes")
            body = getattr(event, kind)
            if kind == "workflow_execution_started_event_attributes":
                memo = body.memo.fields[names.STATE]
            elif kind == "workflow_properties_modified_event_attributes":
                memo = body.upserted_memo.fields.get(names.STATE, memo)
            elif kind == "workflow_task_completed_event_attributes":
                signals, report = [], None
            elif kind == "workflow_execution_signaled_event_attributes":
                signals.append(body.input.payloads)
            elif kind == "activity_task_completed_event_attributes":
                report = body.result.payloads[0]
    assert memo is not None
    agent: AgentRecord = await server.decode(AgentRecord, memo)
    inbox: list[Signal] = [await server.decode(Signal, one[0]) for one in signals if one]
    last: AgentRecord | None = await server.decode(AgentRecord, report) if report else None
    return receive(agent, inbox, clock.now(), last.run_token if last else None, last)


async def listed(server: Server, prefix: str, condition: str) -> dict[str, AgentRecord | None]:
    """Return the memos of the agents with this id prefix.

    They may lag, and they lack any unhandled signals.
    """
    return {
        info.execution.workflow_id: await _memo_of(server, info)
        async for info in executions.listed(server, prefix, condition)
    }


async def _memo_of(server: Server, info: Any) -> AgentRecord | None:
    """Return the agent in a listed memo, or None if it cannot be read.

    The caller then reads that agent alone, which reports the reason.
    """
    try:
        agent: AgentRecord = await server.decode(AgentRecord, info.memo.fields[names.STATE])
        records.check(agent)
    except Exception:
        return None
    return agent
