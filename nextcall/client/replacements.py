"""Stores jobs that replace the one with their key. `workflows/replacement.py` explains how."""

from typing import Any

from temporalio.api.workflowservice import v1 as service
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCStatusCode

from nextcall.client import executions, queues
from nextcall.client.server import GoneError, Server
from nextcall.model import ids, names
from nextcall.model.jobs.record import JobRecord, Replacement
from nextcall.model.records import AnyJobs
from nextcall.model.views import show
from nextcall.model.views.found import FoundJobs

# While no worker runs, each version lengthens the workflow's history. Past these limits, we start
# the workflow anew.
_MOST_EVENTS = 500
_MOST_BYTES = 2 * 1024 * 1024


async def add(server: Server, job: Replacement) -> None:
    if await is_under_way(server, job.id) or not await queues.start(server, job):
        await _send(server, job)


async def add_from_outbox(server: Server, job: Replacement) -> None:
    """Store a job from the outbox, whose row may be sent twice, or after a later version.

    A later version that has not run yet is kept.
    """
    if any(one.life == job.life for one in await _received(server, job.id)):
        return
    found = await read(server, job.id)
    if found and found.id == job.id and found.is_live:
        known = found.record
        is_later = isinstance(known, Replacement) and known.added_at > job.added_at
        if known.life == job.life or (is_later and not found.is_held):
            return
    await _send(server, job)


async def _send(server: Server, job: JobRecord) -> None:
    """Hand the job to the workflow, and cancel the old one. Neither step needs a worker."""
    old, workflow = await queues.describe(server, job.id), await _running_workflow(server, job.id)
    how: dict[str, Any] = {"start_signal": names.REPLACE, "start_signal_args": [job]}
    if workflow and (
        workflow.history_length > _MOST_EVENTS or workflow.history_size_bytes > _MOST_BYTES
    ):
        how = {"args": [job], "id_conflict_policy": WorkflowIDConflictPolicy.TERMINATE_EXISTING}
    async with server.asking() as client:
        task_queue = ids.own_queue(ids.of(job.id).app, names.AGENTS)
        await client.start_workflow(
            names.REPLACEMENT_WORKFLOW, id=job.id, task_queue=task_queue, **how
        )
    if old and old.info.status == queues.OPEN:
        await _cancel(server, old)


async def _cancel(server: Server, old: Any) -> None:
    """Cancel a job.

    A waiting job closes at once, and a running one after that run, with no retry.
    """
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
    """Store the new job for the workflow.

    Return False while the old job is still running, or if a newer version has come meanwhile.
    `remove` may terminate the workflow at any moment, which does not stop this function.
    """
    old = await queues.describe(server, job.id, whole=True)
    if await _holds(server, old, job):
        return True
    if old and old.info.status == queues.OPEN:
        if await is_under_way(server, job.id):  # Otherwise the open job was added after a removal.
            await _cancel(server, old)
        if await queues.is_open(server, job.id):
            return False
    # The old job has closed, so every version that was added while it ran can be seen by now.
    if await _was_removed(server, job.id):
        return False
    versions = await _received(server, job.id)
    if (versions and versions[-1].life != job.life) or not await queues.start(server, job):
        return False
    if await _was_removed(server, job.id) and (stored := await _describe_if_latest(server, job)):
        await queues.terminate(server, job.id, "removed", stored.run_id)
    return True


async def _was_removed(server: Server, id: str) -> bool:
    seen = await executions.describe_between_tasks(server, id)
    return bool(seen.workflow_execution_info.status == executions.TERMINATED)


async def _running_workflow(server: Server, id: str) -> Any:
    try:
        info = (await executions.describe(server, id)).workflow_execution_info
    except GoneError:
        return None
    return info if info.status == executions.RUNNING else None


async def is_under_way(server: Server, id: str) -> bool:
    return await _running_workflow(server, id) is not None


async def is_waiting(server: Server, id: str) -> bool:
    """Whether a replacement waits to be stored under this id, so that a plain add does nothing.

    The workflow may still be open after the job that it stored has ended, and the key is then free.
    """
    if not ids.of(id).is_keyed_job or not await is_under_way(server, id):
        return False
    versions = await _received(server, id)
    return bool(versions) and not await _describe_if_latest(server, versions[-1])


async def _describe_if_latest(server: Server, job: JobRecord) -> Any:
    """Describe the latest activity under the job's id, or return None if that is another job."""
    seen = await queues.describe(server, job.id, whole=True)
    return seen if await _holds(server, seen, job) else None


async def _holds(server: Server, seen: Any, job: JobRecord) -> bool:
    """Whether a described activity, which may be None, is this version of the job."""
    return bool(seen and (await queues.input_of(server, seen)).life == job.life)


async def _received(server: Server, id: str) -> list[JobRecord]:
    """Return the versions that the latest workflow for this id was given, oldest first."""
    payloads = []
    for event in await executions.events(server, id):
        payloads += event.workflow_execution_started_event_attributes.input.payloads
        payloads += event.workflow_execution_signaled_event_attributes.input.payloads
    return [await server.decode(AnyJobs, one) for one in payloads]


async def read(server: Server, id: str) -> FoundJobs | None:
    """Read a job with a key, as it will be once any replacement has been stored."""
    for _ in range(2):  # If nothing is found, a replacement may have begun between the two reads.
        newest = await _received(server, id) if await is_under_way(server, id) else []
        if (found := await queues.read(server, id)) or newest:
            break
    if not newest:
        return found
    replacement = newest[-1]
    if found and found.record.life == replacement.life:
        return found  # The workflow has stored it already.
    if found and found.id == id and found.is_held:
        # The old job is shown until its run ends.
        return FoundJobs(id, found.entries, replacement)
    return FoundJobs(id, list(show.jobs(replacement)), replacement)


async def remove(server: Server, id: str) -> bool:
    """Remove the job that waits to replace the one with this id. Return False if there is none."""
    try:
        async with server.asking() as client:
            await client.get_workflow_handle(id).terminate(reason="removed")
    except GoneError:
        return False
    return True
