"""Finds the activities whose task Temporal has dropped, and has it deliver them again.

An activity waits for a worker as a task in its task queue's backlog. With fairness on, a server
node that has just lost a task queue to another node may delete tasks that the other has written.
Their activities are still stored, and would wait for ever.

Nothing shows that a task is gone. So we look for activities that are long due, on a task queue
that has no task so old. Any update of an activity's options makes Temporal write a new task. That
does no harm if we were wrong, because only the latest task can start the activity.
"""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from datetime import timedelta

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflowservice import v1 as service
from temporalio.service import RPCStatusCode

from nextcall.base.clock import clock
from nextcall.base.environment import LOST_AFTER
from nextcall.base.errors import UnavailableError
from nextcall.base.limits import FOREVER
from nextcall.base.log import log
from nextcall.client import agents, executions, queues, task_queues
from nextcall.client.server import GoneError, Server
from nextcall.client.timestamps import iso_time, unix_seconds
from nextcall.model import ids

_SCHEDULED = PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
# Every job that waits for a retry must be described, and there may be many, so we go slowly.
_BETWEEN_REQUESTS = 0.02
_SETTING = "history.enableStandaloneActivityOperatorCommands"

_Update = service.UpdateActivityExecutionOptionsRequest


async def redeliver_dropped(server: Server, app: str, queue_names: Collection[str]) -> None:
    """Look through those of the queues that have caught up with their backlog."""
    before = clock.now() - LOST_AFTER
    caught_up = []
    for queue in queue_names:
        task_queue = ids.task_queue(app, queue)
        if await task_queues.backlog_age(server, task_queue) < LOST_AFTER / 2:
            caught_up.append(queue)
            async for update in _dropped_on(server, task_queue, before):
                await _redeliver(server, update)
    # An agent's workflow is on a task queue of our own, so only its memo tells us where it runs.
    memos = await agents.listed(server, ids.prefix(app, "agent"), "ExecutionStatus = 'Running'")
    for agent in filter(None, memos.values()):
        if agent.queue in caught_up and agent.is_due(before):
            async for update in _dropped_runs(server, agent.id, before):
                await _redeliver(server, update)


async def _dropped_on(server: Server, task_queue: str, before: float) -> AsyncIterator[_Update]:
    """Yield an update for each dropped activity of a job, and of a cron run."""
    query = (
        f"TaskQueue = '{task_queue}' AND ExecutionStatus = 'Running' "
        f"AND ExecutionTime < '{iso_time(before)}'"
    )
    request = service.ListActivityExecutionsRequest(query=query, page_size=1000)
    async for page in server.pages("list_activity_executions", request):
        for job in page.executions:
            if await _is_dropped(server, job.activity_id, job.run_id, before):
                yield _Update(activity_id=job.activity_id, run_id=job.run_id)
    async for cron_run in executions.matching(server, query):
        async for update in _dropped_runs(server, cron_run.execution.workflow_id, before):
            yield update


async def _is_dropped(server: Server, id: str, run_id: str, before: float) -> bool:
    """Temporal does not say since when a retry is due, so one that just became due may count."""
    await asyncio.sleep(_BETWEEN_REQUESTS)
    seen = await queues.describe(server, id, run_id)
    return bool(
        seen
        and seen.info.run_state == _SCHEDULED
        and not seen.info.HasField("next_attempt_schedule_time")
        and unix_seconds(seen.info.last_attempt_complete_time) < before
    )


async def _dropped_runs(server: Server, workflow_id: str, before: float) -> AsyncIterator[_Update]:
    await asyncio.sleep(_BETWEEN_REQUESTS)
    with suppress(GoneError):
        seen = await executions.describe(server, workflow_id)
        run_id = seen.workflow_execution_info.execution.run_id
        for activity in seen.pending_activities:
            if activity.state == _SCHEDULED and unix_seconds(activity.scheduled_time) < before:
                yield _Update(
                    workflow_id=workflow_id, run_id=run_id, activity_id=activity.activity_id
                )


async def _redeliver(server: Server, update: _Update) -> None:
    """Set the activity's timeout to the value that it has already."""
    id = update.workflow_id or update.activity_id
    update.activity_options.start_to_close_timeout.FromTimedelta(timedelta(seconds=FOREVER))
    update.update_mask.paths.append("start_to_close_timeout")
    try:
        has_closed = RPCStatusCode.FAILED_PRECONDITION
        if await server.rpc("update_activity_execution_options", update, has_closed):
            log.warning("%s had not reached any worker, so Temporal will deliver it again", id)
    except GoneError:
        pass
    except UnavailableError as error:
        advice = f"check that the server has the setting {_SETTING}"
        log.error("%s has not reached any worker, and is left waiting: %s; %s", id, error, advice)
