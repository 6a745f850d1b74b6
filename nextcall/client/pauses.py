"""A paused queue is a task queue whose rate limit in Temporal is zero, so no worker gets its work.

Nobody knows all of an app's queues, since a later deploy may add one. So "*" is also stored, as the
rate limit of a task queue that nothing uses. Whichever was set last, a queue or "*", counts.

The paused groups are the keys of that same task queue's fairness weights. That is the one set in
Temporal which a client can change key by key, and read whole without a lag.
"""

from temporalio.api.taskqueue.v1 import RateLimit, RateLimitConfig
from temporalio.api.workflowservice import v1 as service

from nextcall.base.errors import ThrottledError
from nextcall.client import placeholders, queues, task_queues
from nextcall.client.server import Server
from nextcall.client.task_queues import ACTIVITIES, is_zero
from nextcall.model import ids
from nextcall.model.names import ALL_QUEUES


def _task_queue(app: str, queue: str) -> str:
    return ids.own_queue(app, "all") if queue == ALL_QUEUES else ids.task_queue(app, queue)


async def read_limit(server: Server, app: str, queue: str) -> RateLimitConfig:
    seen = await task_queues.describe(server, _task_queue(app, queue), ACTIVITIES, stats=False)
    limit: RateLimitConfig = seen.config.queue_rate_limit
    return limit


async def is_paused(server: Server, app: str, queue: str) -> bool:
    """Whether Temporal holds back this queue's work right now."""
    return is_zero(await read_limit(server, app, queue))


async def should_be_paused(server: Server, app: str, queue: str) -> bool:
    """Like `is_paused`, but also obey a later "*" that did not know of this queue."""
    own, for_all = await read_limit(server, app, queue), await read_limit(server, app, ALL_QUEUES)
    return is_zero(later(own, for_all))


def later(one: RateLimitConfig, other: RateLimitConfig) -> RateLimitConfig:
    return max(one, other, key=lambda limit: limit.metadata.update_time.ToNanoseconds())


async def set_paused(server: Server, app: str, queue: str, paused: bool) -> None:
    request = service.UpdateTaskQueueConfigRequest(
        task_queue=_task_queue(app, queue), task_queue_type=ACTIVITIES
    )
    update = request.update_queue_rate_limit
    update.reason = "paused by nextcall" if paused else "resumed by nextcall"
    if paused:
        update.rate_limit.CopyFrom(RateLimit(requests_per_second=0))
    await _change(server, app, request)


async def paused_groups(server: Server, app: str) -> frozenset[str]:
    """Return the `pause_key` of each paused group."""
    seen = await task_queues.describe(server, _task_queue(app, ALL_QUEUES), ACTIVITIES, stats=False)
    return frozenset(seen.config.fairness_weight_overrides)


async def set_group_paused(server: Server, app: str, group: str, paused: bool) -> None:
    request = service.UpdateTaskQueueConfigRequest(
        task_queue=_task_queue(app, ALL_QUEUES), task_queue_type=ACTIVITIES
    )
    if paused:
        request.set_fairness_weight_overrides[ids.pause_key(group)] = 1
    else:
        request.unset_fairness_weight_overrides.append(ids.pause_key(group))
    await _change(server, app, request)


async def _change(server: Server, app: str, request: service.UpdateTaskQueueConfigRequest) -> None:
    await server.rpc("update_task_queue_config", request)
    if await server.has_standalone_activities():
        await placeholders.delete(server, _version_id(app))


async def version(server: Server, app: str) -> str | None:
    """Return a token that changes with every pause and resume, or None if there is none.

    It is the run id of a placeholder that each of them deletes. Reading that is no list call.
    """
    if not await server.has_standalone_activities():
        return None
    seen = await queues.describe(server, _version_id(app))
    if seen and seen.info.status == queues.OPEN:
        return str(seen.run_id)
    try:
        return await placeholders.create(server, _version_id(app), "pauses", retry=False)
    except ThrottledError:  # Temporal Cloud lets an id be used anew only once a second.
        return None


def _version_id(app: str) -> str:
    return ids.own_queue(app, "pauses")
