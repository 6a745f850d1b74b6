"""Resumes and removes dead jobs.

An activity's input cannot be changed. So when only some jobs leave a pack of dead jobs, the pack
stays, and each of those jobs gets a *tombstone*: a placeholder under the job's own id.
"""

import random
from dataclasses import replace
from functools import partial

from nextcall.base.clock import clock
from nextcall.base.limits import WRITES_AT_ONCE
from nextcall.base.loops import each
from nextcall.client import batches, lines, placeholders, queues
from nextcall.client.server import Server
from nextcall.model import ids
from nextcall.model.jobs.record import DeadJobs, JobRecord
from nextcall.model.views.entries import Entry
from nextcall.model.views.found import Found, FoundDead

_RESUMED = "resumed"


async def read_job(server: Server, id: str) -> Found | None:
    """Read one dead job, which may be in a pack. Return None if it was resumed or removed."""
    if (pack_id := ids.dead_pack_of(id)) is None:
        return await queues.read(server, id)
    pack = None if await _has_tombstone(server, id) else await queues.read(server, pack_id)
    return pack.filtered(lambda entry: entry.id == id) if pack else None


def without_tombstoned(pack: Found, tombstones: set[str]) -> Found | None:
    """Return the pack without the jobs that have one of these tombstones."""
    if not isinstance(pack, FoundDead):
        return pack
    own = [entry.id for entry in pack.entries if entry.id in tombstones]
    left = pack.filtered(lambda entry: entry.id not in tombstones)
    return replace(left, rest=None, tombstones=own) if left else None


async def revive(server: Server, found: FoundDead) -> bool:
    """Resume dead jobs, or return False if a job with the same key is open.

    The jobs are queued before their dead record is removed, so a crash loses nothing. To resume
    that record again then makes the same request, which stores nothing more, unless the queued
    jobs were removed in between.
    """
    dead = found.record
    alive = dead.revived(clock.now())
    request_id = None if await _was_queued_and_removed(server, alive) else found.run_id
    if not ids.is_pack(dead.id):
        # The run that died may not have closed yet, since it is stored as dead first.
        await queues.terminate(server, alive.id, queues.DIED, dead.death.run_id)
    run_id = await queues.start(server, alive, reuse_id=True, request_id=request_id)
    if run_id is None and not ids.is_pack(dead.id):
        return False
    if alive.member_of:
        await batches.note_resumed(server, alive, run_id)
    await remove(server, found, _RESUMED)
    return True


async def _was_queued_and_removed(server: Server, jobs: JobRecord) -> bool:
    seen = await queues.describe(server, jobs.id, whole=True)
    if not (seen and queues.is_cancelled(seen) and queues.was_removed(seen)):
        return False
    return (await queues.input_of(server, seen)).life == jobs.life


async def remove(server: Server, found: FoundDead, reason: str) -> bool:
    """Remove dead jobs. Return False if they are gone already."""
    dead = found.record
    if not ids.is_pack(dead.id):
        if ids.of(dead.root).is_keyed_job:
            await lines.tell(server, dead.root)
        return await queues.terminate(server, dead.id, reason)
    tombstones = found.tombstones
    if found.rest is not None:
        tombstones = [*tombstones, *(entry.id for entry in found.entries)]
        was_there = any(
            await each(found.entries, partial(_leave_tombstone, server, reason), WRITES_AT_ONCE)
        )
        # If these were the pack's last jobs, the pack goes too. Otherwise an operator who removes
        # them one by one would leave it behind.
        others = list(map(dead.entry_id, found.rest.items))
        # In a random order we soon find a job that is left, whichever end the operator began at.
        for other in random.sample(others, len(others)):
            if not await _has_tombstone(server, other):
                return was_there
        tombstones += others
    # The tombstones may have been for removed jobs, which an import must bring back.
    was_there = await queues.terminate(server, dead.id, queues.REMOVED if tombstones else reason)
    await each(tombstones, partial(placeholders.delete, server), WRITES_AT_ONCE)
    return was_there


async def restore(server: Server, dead: DeadJobs) -> bool:
    """Bring back dead jobs from an export. Return False if they are there, or were resumed."""
    seen = await queues.describe(server, dead.id, whole=True)
    if seen and seen.outcome.failure.message == _RESUMED:
        return False
    is_stored = await queues.restore(server, dead)
    if is_stored or not ids.is_pack(dead.id):
        return is_stored
    condition = "ExecutionStatus = 'Running' AND ActivityType = 'nextcall.removed'"
    removed = set(await queues.listed(server, (f"{dead.id}.",), condition))
    wanted = [id for id in map(dead.entry_id, dead.items) if id in removed]
    await each(wanted, partial(placeholders.delete, server), WRITES_AT_ONCE)
    return bool(wanted)


async def _leave_tombstone(server: Server, reason: str, entry: Entry) -> str | None:
    return await placeholders.create(server, entry.id, reason)


async def _has_tombstone(server: Server, id: str) -> bool:
    return await queues.is_open(server, id)
