"""Removes some or all of a pack's jobs.

To remove some from a pack that waits, we store the others as a part, and then terminate it. That
part could have jobs which another caller is removing, so we first lock the pack (`pack_locks.py`).

If a worker holds the pack, such a part would repeat the running jobs. So the lock says which jobs
are to go, and the caller waits until the worker has taken them out or handed them on.

To remove all, we cancel the pack. We take no lock, because a filter may select thousands of packs.
Instead a lock's holder removes its own part if the pack was cancelled, and we wait for that.

A job may leave for a part at any moment, so we then follow the pack's parts. If a heartbeat
announces a part that is not stored yet, we store it. Its id is then taken, and a slow worker cannot
store it after we have looked.
"""

import asyncio
import time
from collections.abc import Container
from functools import partial
from typing import Any

from nextcall.base.clock import clock
from nextcall.base.limits import FRESH, WRITES_AT_ONCE
from nextcall.base.loops import each
from nextcall.client import notices, pack_locks, queues, single_jobs
from nextcall.client.holders import HELD
from nextcall.client.server import Server
from nextcall.model import ids
from nextcall.model.jobs.record import DeadJobs, JobRecord
from nextcall.model.notices import Notice
from nextcall.model.views.found import FoundJobs


async def remove(server: Server, found: FoundJobs) -> bool:
    """Remove the selected jobs, wherever they are by now. Return False if none was still there."""
    was_there = await _remove_from_pack(server, found)
    job_ids = {entry.id for entry in found.entries}
    return await _follow_parts(server, found.id, job_ids, skipped=found.part_ids) or was_there


async def _remove_from_pack(server: Server, found: FoundJobs) -> bool:
    if found.rest is None:
        was_there = await queues.cancel(server, found.id, queues.REMOVED)
        await pack_locks.wait_until_free(server, found.id)
        return was_there
    job_ids = {entry.id for entry in found.entries}
    while True:
        async with pack_locks.locked(server, found.id, job_ids):
            renew_at = time.monotonic() + pack_locks.LASTS / 3
            while time.monotonic() < renew_at:
                if (was_taken := await _take_out(server, found.id, job_ids)) is not None:
                    return was_taken
                await asyncio.sleep(pack_locks.ASK_AGAIN)


async def _take_out(server: Server, pack_id: str, job_ids: set[str]) -> bool | None:
    """Take jobs out of a locked pack. Return None if we must wait and try again."""
    now = clock.now()
    if (seen := await queues.describe(server, pack_id, whole=True)) is None:
        return False
    if seen.info.status == queues.OPEN and seen.info.run_state not in HELD:
        await _store_announced_parts(server, seen)
    if (pack := await queues.found_in(server, seen)) is None:
        return False
    taken_out_by_worker = job_ids.intersection(pack.taken_out)
    still_wanted = job_ids - taken_out_by_worker
    selected = pack.filtered(lambda entry: entry.id in still_wanted)
    if selected is None or pack.is_removed:
        return bool(taken_out_by_worker)
    if pack.is_held or is_too_new(pack.record, now - queues.stored_at(seen)):
        return None
    if selected.rest is None:
        return await queues.cancel(server, pack_id, queues.REMOVED)
    rest = selected.rest.part(selected.rest.items)
    await queues.start_part(server, rest, queues.stored_at(seen))
    if await queues.terminate_for_rest(server, pack_id, rest):
        return True
    closed = await queues.describe(server, pack_id, whole=True)
    if closed and queues.was_removed(closed) and not queues.id_of_rest(closed):
        await _remove_from_part(server, set(map(rest.id_of, rest.items)), rest.id)
    return False


def is_too_new(pack: JobRecord, age: float) -> bool:
    """We edit no pack that was added a moment ago, so that its worker need not look for a lock."""
    return pack.generation == 0 and age < FRESH


async def _store_announced_parts(server: Server, seen: Any) -> None:
    """Store the parts that a described pack's worker was about to store.

    If the pack was removed, then so are they.
    """
    details = await queues.present_details(server, seen)
    if not (details and details.handing_on):
        return

    async def store(part: JobRecord) -> None:
        if queues.was_removed(seen):
            await queues.start_part(server, queues.held_back(part), queues.stored_at(seen))
            await queues.cancel(server, part.id, queues.REMOVED)
            return
        await queues.start_part(server, part, queues.stored_at(seen))
        if isinstance(part, DeadJobs):
            await notices.store(server, ids.app_of(part.id), Notice(dead_id=part.id))

    pack = await queues.input_of(server, seen)
    await each(details.announced_parts(pack), store, WRITES_AT_ONCE)


async def _follow_parts(
    server: Server, pack_id: str, job_ids: set[str], skipped: Container[str] = ()
) -> bool:
    """Remove those of the jobs that have left this pack for a part."""
    if (seen := await queues.describe(server, pack_id, whole=True)) is None:
        return False
    pack = await queues.input_of(server, seen)
    if job_ids.isdisjoint(map(pack.id_of, pack.items)):
        return False
    if queues.is_cancelled(seen) and queues.was_removed(seen):
        await _store_announced_parts(server, seen)
    details = await queues.last_details(server, seen, await queues.answer_of(server, seen))
    part_ids = [id for id in (*details.part_ids, queues.id_of_rest(seen)) if id not in skipped]
    return any(await each(filter(None, part_ids), partial(_remove_from_part, server, job_ids)))


async def _remove_from_part(server: Server, job_ids: set[str], part_id: str) -> bool:
    if not ids.is_pack(part_id):
        return part_id in job_ids and await single_jobs.remove(server, part_id)
    part = await queues.read(server, part_id)
    selected = part.filtered(lambda entry: entry.id in job_ids) if part else None
    was_there = selected is not None and await _remove_from_pack(server, selected)
    return await _follow_parts(server, part_id, job_ids) or was_there
