"""The lock that `remove` takes on a pack. It says which jobs are to go.

A caller that is killed or cut off leaves its lock to time out. It may have stored the pack's other
jobs anew, and not yet terminated the pack. So whoever finds such a lock takes that last step.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from temporalio.api.enums.v1 import ActivityExecutionStatus

from nextcall.client import placeholders, queues
from nextcall.client.server import Server
from nextcall.model import ids
from nextcall.model.jobs.heartbeats import JobHeartbeat

LASTS = 30.0
ASK_AGAIN = 0.1
_TIMED_OUT = ActivityExecutionStatus.ACTIVITY_EXECUTION_STATUS_TIMED_OUT


@asynccontextmanager
async def locked(server: Server, pack_id: str, job_ids: set[str]) -> AsyncIterator[None]:
    """Wait until we hold the pack's lock, or until the pack has closed and so needs none.

    After an error we keep the lock, since our last request may still take effect.
    """
    id = _lock_id(pack_id)
    while await queues.is_open(server, pack_id):
        if await asked_for(server, pack_id) is None and (
            run_id := await placeholders.create(server, id, "lock", lasts=LASTS, note=job_ids)
        ):
            yield
            await placeholders.delete(server, id, run_id)
            return
        await asyncio.sleep(ASK_AGAIN)
    yield


async def wait_until_free(server: Server, pack_id: str) -> None:
    while await asked_for(server, pack_id) is not None:
        await asyncio.sleep(ASK_AGAIN)


async def asked_for(server: Server, pack_id: str) -> set[str] | None:
    """Return the ids of the jobs that a caller wants taken out, or None if the pack is free."""
    lock = await queues.describe(server, _lock_id(pack_id), whole=True)
    if lock is None or lock.info.status not in (queues.OPEN, _TIMED_OUT):
        return None
    notes = lock.input.payloads
    job_ids: set[str] = await server.decode(set[str], notes[0]) if notes else set()
    if lock.info.status == queues.OPEN:
        return job_ids
    is_replaced = await _terminate_if_replaced(server, pack_id, job_ids)
    await placeholders.delete(server, _lock_id(pack_id), lock.run_id)
    return job_ids if is_replaced else None


async def _terminate_if_replaced(server: Server, pack_id: str, job_ids: set[str]) -> bool:
    """Terminate the pack and return True, if all its jobs but these were stored as a part."""
    if (seen := await queues.describe(server, pack_id, whole=True)) is None:
        return False
    details = await queues.present_details(server, seen) or JobHeartbeat()
    pack = details.remaining(await queues.input_of(server, seen))
    others = [item for item in pack.items if pack.id_of(item) not in job_ids]
    if not 0 < len(others) < len(pack.items):
        return False
    rest = pack.part(others)
    if not await queues.is_stored(server, rest, queues.stored_at(seen)):
        return False
    await queues.terminate_for_rest(server, pack_id, rest)
    return True


def _lock_id(pack_id: str) -> str:
    return ids.own_queue(ids.app_of(pack_id), f"removal/{ids.digest(pack_id)}")
