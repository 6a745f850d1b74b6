"""Has the workers take turns to search for the work whose task Temporal has dropped."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nextcall.base.clock import clock
from nextcall.base.environment import LOST_AFTER
from nextcall.base.log import log
from nextcall.client import agents, placeholders, task_queues
from nextcall.client.redelivery import SEARCH_EVERY, redeliver_dropped
from nextcall.client.server import Server
from nextcall.model import ids

# Each queue takes three list calls, and a cluster allows ten a second in all.
_BETWEEN_QUEUES = 2.0


async def keep_redelivering(server: Server, app: str, own_queues: Sequence[str]) -> None:
    while True:
        with _logging_errors():
            if await server.has_standalone_activities() and await _takes_turn(server, app):
                served = await task_queues.served_queues(server, app)
                await _search(server, app, served | set(own_queues))
        await asyncio.sleep(SEARCH_EVERY)


async def _takes_turn(server: Server, app: str) -> bool:
    """Take a lock, which ends a little before its holder wants to search again."""
    id = ids.own_queue(app, "redelivery")
    await placeholders.delete_if_expired(server, id)
    return bool(await placeholders.create(server, id, "lock", lasts=0.9 * SEARCH_EVERY))


async def _search(server: Server, app: str, queues: set[str]) -> None:
    # An agent's workflow is on a task queue of our own, so only its memo tells us where it runs.
    due_agents: dict[str, list[str]] = defaultdict(list)
    with _logging_errors():
        async for agent in agents.due_before(server, app, clock.now() - LOST_AFTER):
            due_agents[agent.queue].append(agent.id)
    for queue in queues:
        await asyncio.sleep(_BETWEEN_QUEUES)
        with _logging_errors():
            await redeliver_dropped(server, ids.task_queue(app, queue), due_agents[queue])


@contextmanager
def _logging_errors() -> Iterator[None]:
    """No error may end the searches, or keep the other queues from being searched."""
    try:
        yield
    except Exception as error:
        log.warning("the search for dropped tasks failed, and will be repeated: %s", error)
