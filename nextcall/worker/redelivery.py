"""Has one worker at a time look for the work that Temporal has failed to deliver."""

import asyncio
from collections.abc import Sequence

from nextcall.base.environment import LOST_AFTER
from nextcall.base.errors import NextcallError
from nextcall.base.log import log
from nextcall.client import placeholders, task_queues
from nextcall.client.redelivery import redeliver_dropped
from nextcall.client.server import Server
from nextcall.model import ids

# This is five minutes by default.
_LOOK_EVERY = 7.5 * LOST_AFTER


async def keep_redelivering(server: Server, app: str, own_queues: Sequence[str]) -> None:
    while True:
        try:
            if await server.has_standalone_activities() and await _takes_turn(server, app):
                served = await task_queues.served_queues(server, app)
                await redeliver_dropped(server, app, served | set(own_queues))
        except NextcallError as error:
            log.warning("the search for undelivered work will be repeated later: %s", error)
        await asyncio.sleep(_LOOK_EVERY)


async def _takes_turn(server: Server, app: str) -> bool:
    """Take a lock, which ends a little before its holder wants to look again."""
    id = ids.own_queue(app, "redelivery")
    await placeholders.delete_if_expired(server, id)
    return bool(await placeholders.create(server, id, "lock", lasts=0.9 * _LOOK_EVERY))
