"""A chore is a step of our own that some worker must take, so we store it as an activity."""

from datetime import timedelta

from temporalio.api.enums.v1 import ActivityIdReusePolicy
from temporalio.api.workflowservice import v1 as service
from temporalio.service import RPCStatusCode

from nextcall.base.environment import LOST_AFTER
from nextcall.base.limits import FOREVER
from nextcall.client.server import Server
from nextcall.model import ids, names


async def store(
    server: Server,
    app: str,
    kind: str,
    subject: str,
    given: object,
    *,
    delay: float = 0,
    lost_after: float = LOST_AFTER,
) -> None:
    """Store a chore on the task queue that every worker serves. One subject makes one chore."""
    request = service.StartActivityExecutionRequest(
        activity_id=ids.own_queue(app, f"chore/{ids.digest([kind, subject])}"),
        request_id=ids.token(),
        input=await server.encode(given),
        id_reuse_policy=ActivityIdReusePolicy.ACTIVITY_ID_REUSE_POLICY_REJECT_DUPLICATE,
    )
    request.activity_type.name = kind
    request.task_queue.name = ids.own_queue(app, names.AGENTS)
    request.start_to_close_timeout.FromTimedelta(timedelta(seconds=FOREVER))
    request.heartbeat_timeout.FromTimedelta(timedelta(seconds=lost_after))
    if delay:
        request.start_delay.FromTimedelta(timedelta(seconds=delay))
    await server.rpc("start_activity_execution", request, RPCStatusCode.ALREADY_EXISTS)
