"""Finds the activities whose task Temporal has dropped, and has it deliver them again.

An activity waits for a worker as a task in its task queue's backlog. If that task is gone, the
activity is still stored, and would wait for ever. `docs/temporal.md` says how that can happen.

Nothing shows that a task is gone. So we note which activities wait, and look again once the backlog
holds only tasks that were written later. Those that still wait have no task. Any update of an
activity's options makes Temporal write a new one. If we were wrong, the activity loses its place in
the backlog, but it does not run twice, because only its latest task can start it.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from datetime import timedelta

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflowservice import v1 as service
from temporalio.service import RPCStatusCode

from nextcall.base.clock import clock
from nextcall.base.environment import LOST_AFTER
from nextcall.base.limits import FOREVER
from nextcall.base.log import log
from nextcall.client import executions, queues, task_queues
from nextcall.client.server import GoneError, Server
from nextcall.client.timestamps import iso_time

# This is five minutes by default.
SEARCH_EVERY = 7.5 * LOST_AFTER
# In an older backlog, the new task might still wait at the next search, and be replaced again.
_OLDEST_BACKLOG = SEARCH_EVERY / 2
# Every job that waits for a retry must be described, and there may be many, so we go slowly.
_BETWEEN_REQUESTS = 0.02
_SCHEDULED = PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
_SETTING = "history.enableStandaloneActivityOperatorCommands"


@dataclass(frozen=True, slots=True)
class _Waiting:
    """An attempt that is due, and that no worker holds. A job's activity has no workflow."""

    workflow_id: str
    activity_id: str
    run_id: str
    attempt: int


async def redeliver_dropped(server: Server, task_queue: str, due_agents: Iterable[str]) -> None:
    """Search one task queue. `due_agents` has the ids of its agents whose run is late."""
    age = await task_queues.backlog_age(server, task_queue)
    if age > _OLDEST_BACKLOG:
        return
    due_before = clock.now() - age - LOST_AFTER
    suspects = [one async for one in _late_attempts(server, task_queue, due_before, due_agents)]
    if not suspects:
        return
    noted_at = clock.now()
    await asyncio.sleep(age + LOST_AFTER)
    if await task_queues.backlog_age(server, task_queue) >= clock.now() - noted_at:
        return
    for suspect in suspects:
        if suspect == await _waiting_now(server, suspect):
            await _redeliver(server, suspect)


async def _late_attempts(
    server: Server, task_queue: str, due_before: float, due_agents: Iterable[str]
) -> AsyncIterator[_Waiting]:
    query = (
        f"TaskQueue = '{task_queue}' AND ExecutionStatus = 'Running' "
        f"AND ExecutionTime < '{iso_time(due_before)}'"
    )
    cron_runs = [one.execution.workflow_id async for one in executions.matching(server, query)]
    for workflow_id in (*due_agents, *cron_runs):
        if waiting := await _waiting_run(server, workflow_id):
            yield waiting
    async for job in queues.matching(server, query):
        if waiting := await _waiting_job(server, job.activity_id):
            yield waiting


async def _waiting_now(server: Server, earlier: _Waiting) -> _Waiting | None:
    if earlier.workflow_id:
        return await _waiting_run(server, earlier.workflow_id)
    return await _waiting_job(server, earlier.activity_id)


async def _waiting_job(server: Server, id: str) -> _Waiting | None:
    await asyncio.sleep(_BETWEEN_REQUESTS)
    seen = await queues.describe(server, id)
    if seen is None or seen.info.run_state != _SCHEDULED:
        return None
    is_due = not seen.info.HasField("next_attempt_schedule_time")
    return _Waiting("", id, seen.run_id, seen.info.attempt) if is_due else None


async def _waiting_run(server: Server, workflow_id: str) -> _Waiting | None:
    """The workflow of an agent or of a cron run has one activity at most."""
    await asyncio.sleep(_BETWEEN_REQUESTS)
    try:
        seen = await executions.describe(server, workflow_id)
    except GoneError:
        return None
    run_id = seen.workflow_execution_info.execution.run_id
    for activity in seen.pending_activities:
        if activity.state == _SCHEDULED and not activity.HasField("next_attempt_schedule_time"):
            return _Waiting(workflow_id, activity.activity_id, run_id, activity.attempt)
    return None


async def _redeliver(server: Server, dropped: _Waiting) -> None:
    """Set the activity's timeout to the value that it has already."""
    request = service.UpdateActivityExecutionOptionsRequest(
        workflow_id=dropped.workflow_id, activity_id=dropped.activity_id, run_id=dropped.run_id
    )
    request.activity_options.start_to_close_timeout.FromTimedelta(timedelta(seconds=FOREVER))
    request.update_mask.paths.append("start_to_close_timeout")
    id, is_turned_off = dropped.workflow_id or dropped.activity_id, RPCStatusCode.UNIMPLEMENTED
    if await server.rpc("update_activity_execution_options", request, is_turned_off) is None:
        log.error(
            "Temporal has dropped the task of %s, and needs %s to write it again", id, _SETTING
        )
    else:
        log.warning("Temporal had dropped the task of %s, and will deliver it again", id)
