"""Takes some jobs out of a pack.

The pack's other jobs are stored as a part, and the pack is then terminated. If two callers did that
at once, each would store the other's jobs. So a caller first locks the pack, and then reads it
again.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from nextcall.client import placeholders, queues
from nextcall.client.server import Server
from nextcall.model import ids

# The lock of a caller that has crashed ends after this long.
_LOCK_LASTS = 30.0
_ASK_AGAIN = 0.05


async def remove(server: Server, pack_id: str, job_ids: set[str]) -> bool:
    """Remove these jobs from a pack, or from the parts that they have gone on in.

    Return False if none of them was still there.
    """
    async with _locked(server, pack_id):
        pack = await queues.read(server, pack_id)
        if pack is None:
            return False
        selected = pack.filtered(lambda entry: entry.id in job_ids)
        was_there = selected is not None and await queues.remove(server, selected)
    if elsewhere := job_ids - {entry.id for entry in pack.entries}:
        for part_id in pack.part_ids:
            was_there |= await remove(server, part_id, elsewhere)
    return was_there


@asynccontextmanager
async def _locked(server: Server, pack_id: str) -> AsyncIterator[None]:
    """Wait until we hold the pack's lock, or until the pack has closed and so needs none."""
    lock_id = ids.own_queue(ids.app_of(pack_id), f"removal/{ids.digest(pack_id)}")
    while await queues.is_open(server, pack_id):
        run_id = await placeholders.create(server, lock_id, "lock", lasts=_LOCK_LASTS)
        if run_id:
            try:
                yield
            finally:
                await placeholders.delete(server, lock_id, run_id)
            return
        await asyncio.sleep(_ASK_AGAIN)
    yield
