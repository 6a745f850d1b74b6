"""A paused queue is a task queue whose rate limit in Temporal is zero, so no worker gets its work.

Nobody knows all of an app's queues, since a later deploy may add one. So "*" is also stored, as the
rate limit of a task queue that nothing uses. Whichever was set last, a queue or "*", counts.
"""

import asyncio
import itertools
from contextlib import suppress

from temporalio.api.taskqueue.v1 import RateLimit, RateLimitConfig
from temporalio.api.workflowservice import v1 as service

from nextcall.client import task_queues
from nextcall.client.server import Server
from nextcall.client.task_queues import ACTIVITIES, is_zero
from nextcall.model import ids
from nextcall.model.errors import UnavailableError
from nextcall.model.names import ALL_QUEUES


def _task_queue(app: str, queue: str) -> str:
    return ids.own_queue(app, "all") if queue == ALL_QUEUES else ids.task_queue(app, queue)


async def _limit(server: Server, app: str, queue: str) -> RateLimitConfig:
    seen = await task_queues.describe(server, _task_queue(app, queue), ACTIVITIES, stats=False)
    limit: RateLimitConfig = seen.config.queue_rate_limit
    return limit


async def is_paused(server: Server, app: str, queue: str) -> bool:
    """Whether Temporal holds back this queue's work right now."""
    return is_zero(await _limit(server, app, queue))


async def should_be_paused(server: Server, app: str, queue: str) -> bool:
    """Like `is_paused`, but also obey a later "*" that did not know of this queue."""
    own, for_all = await _limit(server, app, queue), await _limit(server, app, ALL_QUEUES)
    return is_zero(_later(own, for_all))


def _later(one: RateLimitConfig, other: RateLimitConfig) -> RateLimitConfig:
    return max(one, other, key=lambda limit: limit.metadata.update_time.ToNanoseconds())


async def set_paused(server: Server, app: str, queue: str, paused: bool) -> None:
    request = service.UpdateTaskQueueConfigRequest(
        task_queue=_task_queue(app, queue), task_queue_type=ACTIVITIES
    )
    update = request.update_queue_rate_limit
    update.reason = "paused by nextcall" if paused else "resumed by nextcall"
    if paused:
        update.rate_limit.CopyFrom(RateLimit(requests_per_second=0))
    await server.rpc("update_task_queue_config", request)


async def follow_all_queues(server: Server, app: str, queues: list[str]) -> list[str]:
    """Apply a later "*" to a worker's queues, and return those that are paused."""
    for_all, paused = await _limit(server, app, ALL_QUEUES), []
    for queue in queues:
        own = await _limit(server, app, queue)
        wanted = is_zero(_later(own, for_all))
        if wanted != is_zero(own):
            await set_paused(server, app, queue, wanted)
        if wanted:
            paused.append(queue)
    return paused


async def keep_following(server: Server, app: str, queues: list[str]) -> None:
    """Keep applying "*" to a worker's queues.

    Whoever sets it may not know of those queues, above all in the worker's first seconds.
    """
    last_seen = None
    for looks in itertools.count():
        await asyncio.sleep(0.7 if looks < 14 else 10)
        with suppress(UnavailableError):
            for_all = await _limit(server, app, ALL_QUEUES)
            if for_all != last_seen and for_all.HasField("metadata"):
                await follow_all_queues(server, app, queues)
            last_seen = for_all
