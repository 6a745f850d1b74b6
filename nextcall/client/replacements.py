"""Stores jobs that replace the one with their key. `workflows/replacement.py` explains how."""

from typing import Any

from temporalio.common import WorkflowIDConflictPolicy

from nextcall.base.clock import clock
from nextcall.client import executions, queues
from nextcall.client.server import GoneError, Server
from nextcall.model import ids, names
from nextcall.model.jobs.record import JobRecord, Replacement
from nextcall.model.views import show
from nextcall.model.views.found import FoundJobs

# While no worker runs, each version lengthens the workflow's history. Past these limits, we start
# the workflow anew.
_MOST_EVENTS = 500
_MOST_BYTES = 2 * 1024 * 1024


async def add(server: Server, job: JobRecord, *, request_id: str | None = None) -> str | None:
    """Store any job, or have it wait for the one with its key.

    Return its run id, which is empty while it waits. Return None if the other job stands for it.
    """
    if isinstance(job, Replacement) and job.cancels:
        run_id = None if await is_under_way(server, job.id) else await queues.start(server, job)
        return run_id or await _send(server, job)
    if await is_waiting(server, job.id):
        return None
    if run_id := await queues.start(server, job, request_id=request_id):
        return run_id
    if isinstance(job, Replacement):
        return await _send(server, job)
    # A job that was removed keeps its id until its run has ended.
    old = await queues.describe(server, job.id) if ids.of(job.id).is_keyed_job else None
    is_on_its_way_out = old and (queues.is_being_cancelled(old) or queues.was_removed(old))
    if is_on_its_way_out and not await is_waiting(server, job.id):
        return await _send(server, job.as_replacement(clock.now(), cancels=False))
    return None


async def add_from_outbox(server: Server, job: Replacement) -> None:
    """Store a job from the outbox, whose row may be sent twice, or after a later version.

    A later version that has not run yet is kept.
    """
    if any(one.life == job.life for one in await _received(server, job.id)):
        return
    if not job.cancels and await is_waiting(server, job.id):
        return
    found = await read(server, job.id)
    if found and found.id == job.id and found.is_live:
        known = found.record
        is_later = isinstance(known, Replacement) and known.added_at > job.added_at
        if known.life == job.life or (is_later and not found.is_held):
            return
    await _send(server, job)


async def _send(server: Server, job: Replacement) -> str:
    """Hand the job to the workflow, and cancel the old one. Neither step needs a worker.

    Return an empty run id.
    """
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
    if job.cancels and old and old.info.status == queues.OPEN:
        await queues.cancel(server, job.id, queues.REPLACED, old.run_id)
    return ""


async def try_to_store(server: Server, job: Replacement) -> bool:
    """Store the new job for the workflow.

    Return False while the old job is still running, or if a newer version has come meanwhile.
    `remove` may terminate the workflow at any moment, which does not stop this function.
    """
    old = await queues.describe(server, job.id, whole=True)
    if await _holds(server, old, job):
        return True
    if old and old.info.status == queues.OPEN:
        # Without the workflow, the open job is one that was added after a removal.
        if job.cancels and await is_under_way(server, job.id):
            await queues.cancel(server, job.id, queues.REPLACED, old.run_id)
        if await queues.is_open(server, job.id):
            return False
    # The old job has closed, so every version that was added while it ran can be seen by now.
    if await _was_removed(server, job.id):
        return False
    versions = await _received(server, job.id)
    if (versions and versions[-1].life != job.life) or not await queues.start(server, job):
        return False
    if await _was_removed(server, job.id) and (stored := await _describe_if_latest(server, job)):
        await queues.cancel(server, job.id, queues.REMOVED, stored.run_id)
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


async def _received(server: Server, id: str) -> list[Replacement]:
    """Return the versions that the latest workflow for this id was given, oldest first."""
    payloads = []
    for event in await executions.events(server, id):
        payloads += event.workflow_execution_started_event_attributes.input.payloads
        payloads += event.workflow_execution_signaled_event_attributes.input.payloads
    return [await server.decode(Replacement, one) for one in payloads]


async def read(server: Server, id: str) -> FoundJobs | None:
    """Read a job with a key, as it will be once any replacement has been stored."""
    for _ in range(2):  # If nothing is found, a replacement may have begun between the two reads.
        newest = await _received(server, id) if await is_under_way(server, id) else []
        found = await queues.read(server, id)
        if newest or (found and not found.is_removed):
            break
    if not newest:
        return found
    replacement = newest[-1]
    if found and found.record.life == replacement.life:
        return found  # The workflow has stored it already.
    if found and found.id == id and found.is_live and not (replacement.cancels or found.is_removed):
        return found
    if found and found.id == id and found.is_live and found.is_held:
        # The old job is shown until its run ends.
        return FoundJobs(id, found.entries, replacement)
    return FoundJobs(id, list(show.jobs(replacement)), replacement)


async def is_cancelled_by_a_removal(server: Server, id: str, run_id: str) -> bool:
    """Tell a worker why the job that it holds was cancelled.

    A job that was replaced cannot be cancelled again, so removing it only ends the workflow.
    """
    parsed = ids.parse(id)
    if not (parsed and parsed.is_keyed_job and await is_under_way(server, id)):
        return True
    seen = await queues.describe(server, id, run_id)
    return seen is None or queues.was_removed(seen)


async def remove(server: Server, id: str) -> bool:
    """Remove the job that waits to replace the one with this id. Return False if there is none."""
    try:
        async with server.asking() as client:
            await client.get_workflow_handle(id).terminate(reason="removed")
    except GoneError:
        return False
    return True
