"""Has a worker follow the pauses of its queues."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from temporalio.api.taskqueue.v1 import RateLimitConfig

from nextcall.base.errors import UnavailableError
from nextcall.client import pauses
from nextcall.client.task_queues import is_zero
from nextcall.worker.slots.queue import ServedQueue
from nextcall.worker.state import WorkerState

_LOOK_EVERY = 0.7


async def apply_pause(worker: WorkerState, queue: str) -> RateLimitConfig:
    """Apply a later "*" to the queue, and return its rate limit.

    Whoever set "*" may not have known of this queue.
    """
    own, wanted = await worker.pauses.limits(queue)
    if is_zero(own) != is_zero(wanted):
        await pauses.set_paused(worker.server, worker.registry.app, queue, is_zero(wanted))
    return wanted


async def follow_pauses(worker: WorkerState, queues: Sequence[ServedQueue]) -> None:
    """Keep applying "*", and poll anew on each queue that was resumed.

    If a poll reaches an empty partition while its queue is paused, Temporal leaves it there after
    the resume, until it times out a minute later.
    """
    last_seen: dict[ServedQueue, RateLimitConfig] = {}
    while True:
        with suppress(UnavailableError):
            for served in queues:
                limit = await apply_pause(worker, served.name)
                if limit != last_seen.get(served, limit) and not is_zero(limit):
                    served.throttle.disregard_open_polls()
                last_seen[served] = limit
        await asyncio.sleep(_LOOK_EVERY)
