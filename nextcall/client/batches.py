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
from nextcall.client import earlier, placeholders, queues, single_jobs
from nextcall.client.server import Server
from nextcall.client.timestamps import unix_seconds
from nextcall.model import ids
from nextcall.model.jobs.batches import BatchCount, BatchRecord, RecordState, Seal
from nextcall.model.jobs.record import JobRecord, Replacement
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
    if not await is_open(server, batch):  # `remove` has looked for the seal too early.
        await delete_seal(server, batch)


async def is_open(server: Server, batch: BatchRecord) -> bool:
    found = await queues.read(server, batch.id)
    return bool(found and found.is_live and found.record.life == batch.life)


async def delete_seal(server: Server, batch: BatchRecord) -> None:
    await placeholders.delete(server, _placeholder_id(batch, "seal"))


async def remove(server: Server, batch: BatchRecord) -> bool:
    """Remove a batch, but not its jobs. Return False if it has ended."""
    was_there = await queues.terminate(server, batch.id, queues.REMOVED)
    if was_there and batch.batch.then:  # A worker may have added it just now.
        await single_jobs.remove(server, batch.batch.then.id)
    await delete_seal(server, batch)
    return was_there


async def add_then(server: Server, batch: BatchRecord, run_id: str, then: JobRecord) -> None:
    """Add a batch's `then`, and take it back if `remove` has looked for it too early."""
    seen = await queues.describe(server, batch.id, run_id)
    if seen and not queues.was_removed(seen):
        await queues.start_part(server, then, queues.stored_at(seen))
        if queues.was_removed(await queues.describe(server, batch.id, run_id)):
            await single_jobs.remove(server, then.id)


async def read_seal(server: Server, batch: BatchRecord) -> Seal | None:
    if batch.batch.seal:
        return batch.batch.seal
    seen = await queues.describe(server, _placeholder_id(batch, "seal"), whole=True)
    return await server.decode(Seal, seen.input.payloads[0]) if seen else None


async def name_in_seal(server: Server, jobs: JobRecord, run_id: str | None, added_at: float) -> str:
    """Return the name under which a seal lists a record. `run_id` is from `single_jobs.add`.

    A job outside the batch may use the same key later, so a keyed job's name includes its run id.
    If it has no open activity, its name has what we need to find the right one.
    """
    if not ids.of(id := jobs.id).is_keyed_job:
        return id
    if run_id is None and (other := await single_jobs.read(server, id)):
        jobs, run_id = other.record, other.run_id if other.id == id else queues.DIED
    return f"{id} {run_id}" if run_id else f"{id} {jobs.life} {added_at:.3f}"


async def note_resumed(server: Server, jobs: JobRecord, run_id: str | None) -> None:
    """Tell the batch of these jobs, if it is still open, that they are dead no longer.

    The placeholder times out at once, but Temporal keeps it for the namespace's retention.
    """
    name = await name_in_seal(server, jobs, run_id, clock.now())
    prefix = _resumed_prefix(jobs.id, jobs.member_of)
    id = prefix + ids.digest([jobs.id, jobs.life])  # A job's last resume stands for all.
    await placeholders.create(server, id, "resumed", lasts=1, note=name)


def _resumed_prefix(some_id: str, batch_life: str | None) -> str:
    return ids.own_queue(ids.app_of(some_id), f"batch/{batch_life}/resumed/")


async def states_of_resumed(server: Server, batch: BatchRecord) -> list[RecordState]:
    """Return what to add to a batch's count for the dead jobs that were resumed."""

    async def first_state(note_id: str) -> RecordState:
        seen = await queues.describe(server, note_id, whole=True)
        name: str = await server.decode(str, seen.input.payloads[0]) if seen else ""
        return await state_of(server, name, was_resumed=True) if name else RecordState()

    prefix = _resumed_prefix(batch.id, batch.life)
    note_ids = set(await queues.listed(server, (prefix,), "ActivityType = 'nextcall.resumed'"))
    states = await each(note_ids, first_state)
    part_ids = [part_id for state in states for part_id in state.part_ids]
    walked = await _walk(server, part_ids, parts_of_open=True, at_once=16)
    return states + [state for _, state in walked]


async def state_of(server: Server, name: str, *, was_resumed: bool = False) -> RecordState:
    """Read what has become of a record that a seal lists, or of one of its parts.

    A job that has died counts as dead, even if it was resumed under the same id. With
    `was_resumed` we read what came of that, and take the death back.
    """
    id, _, run_id = name.partition(" ")
    if run_id == queues.DIED:
        return RecordState(dead=1)
    life, _, added_at = run_id.partition(" ")
    if added_at:
        return await _state_of_job_from_line(server, id, life, float(added_at))
    if not run_id and not ids.is_pack(id) and await single_jobs.is_in_line(server, id):
        return RecordState(open_as=id, remaining=1)
    seen = await queues.describe(server, id, run_id, whole=True)
    if seen is None:
        return RecordState(is_missing=True)
    jobs = await queues.input_of(server, seen)
    counts_resumes = not was_resumed and not (run_id and jobs.is_resumed)
    if not jobs.is_pack and await _has_moved(server, seen):
        if (seen := await _last_activity(server, seen, jobs)) is None:
            return RecordState(open_as=id, remaining=1)
        jobs = await queues.input_of(server, seen)
    if jobs.is_resumed and jobs.member_of and counts_resumes:
        return RecordState(dead=len(jobs.items))
    if run_id and await queues.goes_on(server, seen):
        # Its next step waited in its line, and was removed or replaced there.
        state = await _state_of_replacement(server, seen)
    else:
        state = await _state_of_described(server, seen, jobs, may_follow_its_key=bool(run_id))
    return replace(state, dead=state.dead - len(jobs.items)) if was_resumed else state


async def _state_of_replacement(server: Server, closed: Any) -> RecordState:
    id, closed_at = closed.info.activity_id, unix_seconds(closed.info.close_time)
    return await _state_of_job_from_line(server, id, "", closed_at)


async def _state_of_job_from_line(
    server: Server, id: str, life: str, added_at: float
) -> RecordState:
    """Follow a job from its first activity, or from that of a job which has replaced it.

    With an empty `life`, only such a replacement counts.
    """
    found = await single_jobs.read(server, id)
    line = found.line if found else None
    if line and (line.has(life) or isinstance(line.first, Replacement)):
        return RecordState(open_as=id, remaining=1)
    latest = await queues.describe(server, id, whole=True)
    jobs = await queues.input_of(server, latest) if latest else None
    if jobs and jobs.life == life and not jobs.is_resumed:  # This spares us a list.
        return await state_of(server, f"{id} {latest.run_id}")
    since = added_at - 5
    run_ids = [run_id async for run_id in queues.run_ids(server, id, since)]
    if latest and queues.stored_at(latest) > since and latest.run_id not in run_ids:  # Lists lag.
        return RecordState(open_as=id, remaining=1)
    for run_id in reversed(run_ids):
        seen = await queues.describe(server, id, run_id, whole=True)
        jobs = await queues.input_of(server, seen) if seen else None
        replaces_it = isinstance(jobs, Replacement) and queues.stored_at(seen) > added_at
        if replaces_it or (jobs and jobs.life == life):  # As a part, it needs no further list.
            return RecordState(part_ids=(f"{id} {run_id}",))
    return RecordState(removed=1)


async def _has_moved(server: Server, seen: Any) -> bool:
    return queues.is_being_restarted(seen) or await queues.goes_on(server, seen)


async def _last_activity(server: Server, seen: Any, job: JobRecord) -> Any:
    """Describe the last activity of a job with several, or return None if one may follow."""
    found = await single_jobs.read(server, job.id)
    if found and found.is_live and found.id == job.id and found.record.life == job.life:
        return None
    latest = await queues.describe(server, job.id, whole=True)
    if (await queues.input_of(server, latest)).life == job.life:
        return latest
    # Another job has the key. Lists lag, so we wait until one shows that too.
    if latest.run_id not in [run_id async for run_id in queues.run_ids(server, job.id, job.at)]:
        return None
    return await anext(earlier.activities_of(server, job), seen)


async def _state_of_described(
    server: Server, seen: Any, jobs: JobRecord, *, may_follow_its_key: bool
) -> RecordState:
    ended = await queues.how_it_ended(server, seen)
    details = await queues.last_details(server, seen, ended)
    state = RecordState(
        dead=details.died,
        removed=len(details.removed),
        expired=len(details.expired),
        part_ids=tuple(details.part_ids),
    )
    if ended:  # If a job with no key still has a next step, that was removed.
        removed = state.removed + bool(ended.next)
        return replace(state, dead=state.dead + bool(ended.dead), removed=removed)
    left = details.remaining(jobs)
    if queues.keeps_id(seen):
        open_as = left.id if left.items else seen.info.activity_id
        return replace(state, open_as=open_as, remaining=len(left.items))
    if seen.outcome.failure.message == queues.DIED:
        return RecordState(dead=1)
    if seen.info.canceled_reason == queues.REPLACED and may_follow_its_key:
        return await _state_of_replacement(server, seen)
    rest = await queues.rest_of(server, seen)
    removed = state.removed + max(len(left.items) - (len(rest.items) if rest else 0), 0)
    return replace(state, removed=removed, part_ids=state.part_ids + ((rest.id,) if rest else ()))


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
    if count.total is None and count.plus(states).dead:
        states += await states_of_resumed(server, batch)
    remaining = {state.open_as: state.remaining for state in states if state.open_as}
    entry = show.open_batch(batch, seal.total, sum(remaining.values()), seal.error)
    so_far = replace(count.plus(states), roots_begun=0, parts=(), total=None)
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
    return replace(count.plus(closed), roots_begun=len(seal.roots), parts=still_open)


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
