"""Finds an entry whose id another has taken since. Only a list can show it."""

from nextcall.client import agents, queues
from nextcall.client.server import Server
from nextcall.model.views.found import Found, FoundJobs


async def read(server: Server, found: Found) -> Found | None:
    if isinstance(found, FoundJobs):
        async for run_id in queues.run_ids(server, found.id):
            if found.is_same_as(job := await queues.read(server, found.id, run_id)):
                return job
    else:
        async for agent in agents.ended_under(server, found.id):
            if found.is_same_as(ended := agents.found(agent)):
                return ended
    return None
