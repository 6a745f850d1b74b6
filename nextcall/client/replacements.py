"""Jobs that replace the one with their key. `workflows/replacement.py` says why they need help."""

from typing import Any

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import WorkflowExecutionStatus
from temporalio.api.workflowservice import v1 as service
from temporalio.service import RPCStatusCode

from nextcall.client import agents, queues
from nextcall.client.server import GoneError, Server
from nextcall.model import ids, names
from nextcall.model.jobs import JobRecord
from nextcall.model.records import Found

_RUNNING = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING


async def add(server: Server, job: JobRecord) -> None:
    if await _is_under_way(server, job.id) or not await queues.start(server, job):
        await send(server, job)


async def send(server: Server, job: JobRecord) -> None:
    """Hand the job to the workflow, and call off the old one, which needs no worker."""
    old = await queues.describe(server, job.id)
    async with server.asking() as client:
        await client.start_workflow(
            names.REPLACEMENT_WORKFLOW,
            id=job.id,
            task_queue=ids.own_queue(ids.of(job.id).app, names.AGENTS),
            start_signal=names.REPLACE,
            start_signal_args=[job],
        )
    if old and old.info.status == queues.OPEN:
        await _call_off(server, old)


async def _call_off(server: Server, old: Any) -> None:
    """A job that waits closes at once. One that runs closes when that run ends, with no retry."""
    request = service.RequestCancelActivityExecutionRequest(
        activity_id=old.info.activity_id,
        run_id=old.run_id,
        request_id=old.run_id,
        reason="replaced",
    )
    try:
        has_closed = RPCStatusCode.FAILED_PRECONDITION
        await server.rpc("request_cancel_activity_execution", request, has_closed)
    except GoneError:
        return


async def try_to_store(server: Server, job: JobRecord) -> bool:
    """The workflow's activity. False while the old job is still running."""
    old = await queues.describe(server, job.id, whole=True)
    if old and (await server.decode(JobRecord, old.input.payloads[0])).life == job.life:
        return True
    if old and old.info.status == queues.OPEN:
        await _call_off(server, old)
    return await queues.start(server, job)


async def _is_under_way(server: Server, id: str) -> bool:
    try:
        return bool((await agents.describe(server, id)).workflow_execution_info.status == _RUNNING)
    except GoneError:
        return False


async def received(server: Server, id: str) -> list[JobRecord]:
    """The versions that the latest workflow for this id was given, oldest first."""
    request = service.GetWorkflowExecutionHistoryRequest(
        execution=WorkflowExecution(workflow_id=id)
    )
    payloads = []
    try:
        async for page in server.pages("get_workflow_execution_history", request):
            for event in page.history.events:
                payloads += event.workflow_execution_started_event_attributes.input.payloads
                payloads += event.workflow_execution_signaled_event_attributes.input.payloads
    except GoneError:
        return []
    return [await server.decode(JobRecord, one) for one in payloads]


async def read(server: Server, id: str) -> Found | None:
    """A job with a key, as it will be once the workflow, if there is one, has done its work."""
    newest = await received(server, id) if await _is_under_way(server, id) else []
    found = await queues.read(server, id)
    if not newest or (found and getattr(found.record, "life", None) == newest[-1].life):
        return found
    is_running = found and found.id == id and found.is_held
    return Found(newest[-1], found.entries if found and is_running else [*newest[-1].entries()])


async def remove(server: Server, id: str) -> bool:
    """False if no job is waiting to replace the one with this id."""
    try:
        async with server.asking() as client:
            await client.get_workflow_handle(id).terminate(reason="removed")
    except GoneError:
        return False
    return True
