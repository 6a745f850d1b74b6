"""Reads workflows of any kind: those of agents, of cron firings and of lines."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import PendingWorkflowTaskState, WorkflowExecutionStatus
from temporalio.api.workflowservice.v1 import (
    DescribeWorkflowExecutionRequest,
    GetWorkflowExecutionHistoryRequest,
    GetWorkflowExecutionHistoryReverseRequest,
    ListWorkflowExecutionsRequest,
)

from nextcall.client.server import GoneError, Server

RUNNING = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING
TERMINATED = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_TERMINATED


async def describe(server: Server, id: str, run_id: str = "") -> Any:
    request = DescribeWorkflowExecutionRequest(
        execution=WorkflowExecution(workflow_id=id, run_id=run_id)
    )
    return await server.rpc("describe_workflow_execution", request)


async def events(server: Server, id: str, run_id: str = "") -> list[Any]:
    """Return a workflow's history, which is empty if it is past the namespace's retention."""
    execution = WorkflowExecution(workflow_id=id, run_id=run_id)
    request = GetWorkflowExecutionHistoryRequest(execution=execution)
    try:
        pages = server.pages("get_workflow_execution_history", request)
        return [event async for page in pages for event in page.history.events]
    except GoneError:
        return []


async def events_backwards(server: Server, id: str, run_id: str) -> AsyncIterator[Any]:
    execution = WorkflowExecution(workflow_id=id, run_id=run_id)
    request = GetWorkflowExecutionHistoryReverseRequest(execution=execution, maximum_page_size=20)
    async for page in server.pages("get_workflow_execution_history_reverse", request):
        for event in page.history.events:
            yield event


async def describe_between_tasks(server: Server, id: str, run_id: str = "") -> Any:
    """Describe the workflow once its open workflow task has ended.

    An open task hides the signals that were sent since it began.
    """
    began, pause = None, 0.002
    while True:
        seen = await describe(server, id, run_id)
        task = seen.pending_workflow_task
        is_open = task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_STARTED
        running = seen.workflow_execution_info.status == RUNNING
        if not (is_open and running) or began not in (None, task.started_time):
            return seen
        began, pause = task.started_time, min(2 * pause, 0.2)
        await asyncio.sleep(pause)


async def listed_ids(server: Server, prefix: str, condition: str) -> set[str]:
    return {info.execution.workflow_id async for info in listed(server, prefix, condition)}


async def listed(server: Server, prefix: str, condition: str) -> AsyncIterator[Any]:
    query = f"WorkflowId STARTS_WITH '{prefix}' AND {condition}"
    async for info in matching(server, query):
        # On SQLite, STARTS_WITH ignores case.
        if info.execution.workflow_id.startswith(prefix):
            yield info


async def matching(server: Server, query: str, page_size: int = 1000) -> AsyncIterator[Any]:
    request = ListWorkflowExecutionsRequest(query=query, page_size=page_size)
    async for page in server.pages("list_workflow_executions", request):
        for info in page.executions:
            yield info
