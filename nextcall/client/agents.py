"""Agents in Temporal: one workflow each, which is only ever signalled, never terminated."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio.api.common.v1 import Memo, WorkflowExecution, WorkflowType
from temporalio.api.enums.v1 import (
    WorkflowExecutionStatus,
    WorkflowIdReusePolicy,
)
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    GetWorkflowExecutionHistoryRequest,
    SignalWithStartWorkflowExecutionRequest,
    SignalWorkflowExecutionRequest,
    StartWorkflowExecutionRequest,
)
from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCStatusCode

from nextcall.base.clock import clock
from nextcall.base.errors import UnavailableError
from nextcall.client import executions, state_attribute
from nextcall.client.executions import RUNNING
from nextcall.client.holders import is_held, note_holder
from nextcall.client.server import GoneError, Server
from nextcall.model import ids, names, records
from nextcall.model.agents.heartbeats import AgentHeartbeat
from nextcall.model.agents.record import AgentRecord
from nextcall.model.agents.signals import Signal, receive
from nextcall.model.commands import Command
from nextcall.model.records import check_same
from nextcall.model.views import show
from nextcall.model.views.found import Found, FoundAgent

# Signals stay out of the history while a workflow task is open. So this bounds how long `get` waits
# after a worker has died inside such a task.
_TASK_TIMEOUT = timedelta(seconds=5)

_ALLOW_DUPLICATE = WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE
_REJECT_DUPLICATE = WorkflowIdReusePolicy.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE
_READABLE = (RUNNING, WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_COMPLETED)


async def add(
    server: Server, new: AgentRecord, *, reuse_id: bool = True, request_id: str | None = None
) -> None:
    """Start an agent's workflow, or tell the one that runs that it was added again."""
    start = partial(_start, server, new, reuse_id=reuse_id, request_id=request_id)
    if await start(None):
        return
    known, heartbeat = await state(server, new.id) or (None, None)
    if known is None:
        await start(Signal("", add=new))
        return
    check_same(known, new)
    is_running = heartbeat is not None
    if is_running or known.added_again(new) != known:
        await start(Signal(known.run_token, add=new, during_run=is_running))


async def _start(
    server: Server,
    agent: AgentRecord,
    signal: Signal | None,
    *,
    reuse_id: bool,
    request_id: str | None,
) -> bool:
    """Return False if the id is taken. A signal goes to the workflow that has it."""
    attributes = await state_attribute.attributes(server, names.agent_state(agent))
    agent = replace(agent, is_searchable=attributes is not None)
    memo = names.agent_memo(agent)
    fields: dict[str, Any] = {
        "workflow_id": agent.id,
        "request_id": request_id or ids.token(),
        "workflow_type": WorkflowType(name=names.AGENT_WORKFLOW),
        "task_queue": TaskQueue(name=ids.own_queue(ids.of(agent.id).app, names.NEW_AGENTS)),
        "input": await server.encode(agent),
        "workflow_id_reuse_policy": _ALLOW_DUPLICATE if reuse_id else _REJECT_DUPLICATE,
        "workflow_task_timeout": _TASK_TIMEOUT,
        "memo": Memo(fields={key: (await server.encode(memo[key])).payloads[0] for key in memo}),
        "search_attributes": attributes,
        "user_metadata": await server.user_metadata(agent.call.name),
    }
    taken = RPCStatusCode.ALREADY_EXISTS
    if signal is None:
        plain = StartWorkflowExecutionRequest(**fields)
        return await server.rpc("start_workflow_execution", plain, taken) is not None
    request = SignalWithStartWorkflowExecutionRequest(
        **fields, signal_name=signal.name, signal_input=await server.encode(signal)
    )
    return await server.rpc("signal_with_start_workflow_execution", request, taken) is not None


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
    request = SignalWorkflowExecutionRequest(
        workflow_execution=WorkflowExecution(workflow_id=agent.id),
        signal_name=command.verb,
        input=await server.encode(Signal(agent.run_token, command)),
        request_id=command.token,
    )
    try:
        await server.rpc("signal_workflow_execution", request)
    except GoneError:
        return False
    return True


async def read(server: Server, id: str) -> Found | None:
    known = await _state_and_activity(server, id)
    if known is None:
        return None
    agent, heartbeat, activity = known
    note_holder(result := found(agent, heartbeat), activity)
    return result


def found(agent: AgentRecord, heartbeat: AgentHeartbeat | None = None) -> FoundAgent:
    agent = heartbeat.applied_to(agent) if heartbeat else agent
    return FoundAgent(agent.id, show.agent(agent, heartbeat), agent)


async def state(server: Server, id: str) -> tuple[AgentRecord, AgentHeartbeat | None] | None:
    """Return the agent as it will be once a worker has caught up with its history."""
    known = await _state_and_activity(server, id)
    return known[:2] if known else None


async def _state_and_activity(
    server: Server, id: str
) -> tuple[AgentRecord, AgentHeartbeat | None, Any] | None:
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
        heartbeat = await server.decode(AgentHeartbeat, details[0]) if details else AgentHeartbeat()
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


async def due_before(server: Server, app: str, time: float) -> AsyncIterator[AgentRecord]:
    """Yield the agents whose listed memo says that a run has been due since before this time."""
    async for info in executions.listed(
        server, ids.prefix(app, "agent"), "ExecutionStatus = 'Running'"
    ):
        if (agent := await _memo_of(server, info)) and agent.is_due(time):
            yield agent


async def ended_under(server: Server, id: str) -> AsyncIterator[AgentRecord]:
    """Yield the agents that have finished or were removed under this id."""
    async for info in executions.listed(server, id, "ExecutionStatus = 'Completed'"):
        if info.execution.workflow_id == id and (agent := await _memo_of(server, info)):
            yield agent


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
