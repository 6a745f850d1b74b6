"""Batches in Temporal: an activity that counts the jobs, and two placeholders.

The batch is stored before its jobs, and an activity's input cannot change. So the producer uses one
placeholder to say that it is still at work, and another, the seal, to say which records hold the
jobs.
"""

from dataclasses import replace
from typing import Any

from nextcall.base.clock import clock
from nextcall.base.environment import LOST_AFTER
from nextcall.base.limits import PACK_BYTES
from nextcall.base.loops import each
from nextcall.client import placeholders, queues, replacements
from nextcall.client.server import Server
from nextcall.model import ids
from nextcall.model.jobs.batches import BatchCount, BatchRecord, RecordState, Seal
from nextcall.model.jobs.heartbeats import JobHeartbeat
from nextcall.model.jobs.record import JobRecord
from nextcall.model.views import show
from nextcall.model.views.found import Found, FoundBatch


def _placeholder_id(batch: BatchRecord, what: str) -> str:
    return ids.own_queue(ids.of(batch.id).app, f"batch/{batch.life}/{what}")


async def _create_placeholder(
    server: Server, batch: BatchRecord, what: str, **options: Any
) -> None:
    await placeholders.create(server, _placeholder_id(batch, what), what, **options)


async def note_producer_alive(server: Server, batch: BatchRecord) -> None:
    """Record that the producer is alive.

    The placeholder times out at once, but Temporal keeps the time at which it was made.
    """
    await _create_placeholder(server, batch, "producer", lasts=1)


async def store_seal(server: Server, batch: BatchRecord, seal: Seal) -> None:
    await _create_placeholder(server, batch, "seal", note=seal)


async def delete_seal(server: Server, batch: BatchRecord) -> None:
    await placeholders.delete(server, _placeholder_id(batch, "seal"))


async def read_seal(server: Server, batch: BatchRecord) -> Seal | None:
    if batch.batch.seal:
        return batch.batch.seal
    seen = await queues.describe(server, _placeholder_id(batch, "seal"), whole=True)
    return await server.decode(Seal, seen.input.payloads[0]) if seen else None


async def name_in_seal(server: Server, jobs: JobRecord) -> str:
    """Return the name under which a seal lists this record.

    A job outside the batch may use the same key later, so a keyed job's name includes its run id.
    """
    seen = await queues.describe(server, jobs.id) if ids.of(jobs.id).is_keyed_job else None
    return f"{jobs.id} {seen.run_id}" if seen else jobs.id


async def state_of(server: Server, name: str) -> RecordState:
    """Read what has become of a record that a seal lists, or of one of its parts.

    If Temporal no longer has it, it ended before the namespace's retention, and its jobs count as
    finished.
    """
    id, _, run_id = name.partition(" ")
    if ids.of(id).is_keyed_job and not run_id and await replacements.is_under_way(server, id):
        return RecordState(id, remaining=1)
    seen = await queues.describe(server, id, run_id, whole=True)
    if seen is None:
        return RecordState()
    if seen.info.status == queues.CANCELED and run_id:
        # It was replaced, so the batch waits for the new job under the same id.
        return RecordState(part_ids=(id,))
    if ended := await queues.how_it_ended(server, seen):
        dead = ended.heartbeat.died + bool(ended.dead)
        return RecordState(dead=dead, part_ids=tuple(ended.heartbeat.part_ids))
    heartbeat = await queues.heartbeat_of(server, seen) or JobHeartbeat()
    left = heartbeat.remaining(await queues.input_of(server, seen))
    part_ids = tuple(heartbeat.part_ids)
    if seen.info.status == queues.OPEN:
        open_as = left.id if left.items else id
        return RecordState(open_as, len(left.items), heartbeat.died, part_ids=part_ids)
    if rest := await queues.rest_of(server, seen):
        removed = max(len(left.items) - len(rest.items), 0)
        return RecordState(dead=heartbeat.died, removed=removed, part_ids=(*part_ids, rest.id))
    return RecordState(dead=heartbeat.died, removed=len(left.items), part_ids=part_ids)


async def with_progress(server: Server, found: FoundBatch) -> Found:
    """Return an open batch with its present progress.

    Its record then includes its seal and its count, so that it can be exported.
    """
    batch = found.record
    count = found.count or batch.batch.count
    seal = Seal(count.total, []) if count.total is not None else await read_seal(server, batch)
    if seal is None:
        # A worker deletes the seal once it has counted all the jobs, which may have been just now.
        again = await queues.read(server, found.id)
        if again and not again.is_live:
            return again
        if isinstance(again, FoundBatch) and again.count and again.count.total is not None:
            return await with_progress(server, again)
        lost = await _is_producer_lost(server, batch)
        why = "its producer stopped before it had added all the jobs"
        entry = show.open_batch(batch, None, 0, why if lost else None)
        return replace(found, record=batch.sealed(Seal(0, [], why), BatchCount()), entries=[entry])
    walked = await _walk(server, count.uncounted(seal), parts_of_open=True, at_once=16)
    states = [state for _, state in walked]
    remaining = {state.open_as: state.remaining for state in states if state.open_as}
    entry = show.open_batch(batch, seal.total, sum(remaining.values()), seal.error)
    so_far = BatchCount(
        dead=count.dead + sum(state.dead for state in states),
        removed=count.removed + sum(state.removed for state in states),
    )
    record = batch.sealed(replace(seal, roots=list(remaining)), so_far)
    return replace(found, record=record, entries=[entry])


async def count_all_closed(server: Server, count: BatchCount, seal: Seal) -> BatchCount:
    """Count every record that has closed, and not only those before the first open one."""
    walked = await _walk(server, count.uncounted(seal), parts_of_open=False, at_once=4)
    still_open = tuple(name for name, state in walked if state.open_as)
    closed = [state for _, state in walked if not state.open_as]
    fits_a_heartbeat = sum(len(name.encode()) + 3 for name in still_open) < 1.5 * PACK_BYTES
    if not fits_a_heartbeat:
        return count
    return BatchCount(
        roots_begun=len(seal.roots),
        parts=still_open,
        dead=count.dead + sum(state.dead for state in closed),
        removed=count.removed + sum(state.removed for state in closed),
    )


async def _walk(
    server: Server, names: list[str], *, parts_of_open: bool, at_once: int
) -> list[tuple[str, RecordState]]:
    """Read these records, then their parts, and so on, and return each name with its state.

    The parts of a record that is still open are read only with `parts_of_open`.
    """
    walked: list[tuple[str, RecordState]] = []
    while names:
        states = await each(names, lambda name: state_of(server, name), at_once)
        walked += zip(names, states, strict=True)
        followed = [state for state in states if parts_of_open or not state.open_as]
        names = [part_id for state in followed for part_id in state.part_ids]
    return walked


async def _is_producer_lost(server: Server, batch: BatchRecord) -> bool:
    seen = await queues.describe(server, _placeholder_id(batch, "producer"))
    last_heard = seen.info.schedule_time.ToSeconds() if seen else batch.at
    return clock.now() - last_heard > LOST_AFTER
