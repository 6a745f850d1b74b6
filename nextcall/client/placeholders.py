"""A placeholder is an activity that never runs any code.

Only one activity can be open under an id, so a placeholder serves as a lock, or to keep a small
value. Leases, the windows of a rate, the seals of batches and the tombstones of dead jobs are all
placeholders.
"""

from contextlib import suppress
from datetime import timedelta

from temporalio.api.enums.v1 import ActivityExecutionStatus
from temporalio.api.workflowservice import v1 as service
from temporalio.service import RPCStatusCode

from nextcall.base.limits import FOREVER
from nextcall.client.server import GoneError, Server
from nextcall.model import ids


async def create(
    server: Server,
    id: str,
    kind: str,
    *,
    task_queue: str | None = None,
    lasts: float = FOREVER,
    note: object = None,
    retry: bool = True,
) -> str | None:
    """Create a placeholder, and return its run id, or None if the id is taken.

    It ends after `lasts` seconds without a heartbeat.
    """
    task_queue = task_queue or _unpolled_queue(id, lasts)
    request = service.StartActivityExecutionRequest(activity_id=id, request_id=ids.token())
    request.activity_type.name, request.task_queue.name = f"nextcall.{kind}", task_queue
    request.schedule_to_start_timeout.FromTimedelta(timedelta(seconds=lasts))
    request.heartbeat_timeout.FromTimedelta(timedelta(seconds=lasts))
    request.start_to_close_timeout.FromTimedelta(timedelta(seconds=FOREVER))
    request.retry_policy.maximum_attempts = 1
    if note is not None:
        request.input.CopyFrom(await server.encode(note))
    taken = RPCStatusCode.ALREADY_EXISTS
    answer = await server.rpc("start_activity_execution", request, taken, retry=retry)
    return str(answer.run_id) if answer else None


def _unpolled_queue(id: str, lasts: float) -> str:
    """Keep the placeholders that expire apart from those that do not.

    Temporal deletes a task queue's rows in order, and only once they expire. Behind one that never
    does, all the others would stay for ever.
    """
    app = ids.app_of(id)
    return ids.unpolled_queue(app) if lasts == FOREVER else ids.own_queue(app, "expiring")


async def delete(server: Server, id: str, run_id: str = "") -> None:
    """Delete a placeholder, so that it does not clutter Temporal's list of activities."""
    request = service.DeleteActivityExecutionRequest(activity_id=id, run_id=run_id)
    with suppress(GoneError):
        await server.rpc("delete_activity_execution", request)


async def delete_if_expired(server: Server, id: str) -> None:
    """Delete a placeholder that has ended by its timeout, and leave an open one alone."""
    request = service.DescribeActivityExecutionRequest(activity_id=id)
    with suppress(GoneError):
        seen = await server.rpc("describe_activity_execution", request, retry=False)
        if seen.info.status != ActivityExecutionStatus.ACTIVITY_EXECUTION_STATUS_RUNNING:
            await delete(server, id, seen.run_id)
