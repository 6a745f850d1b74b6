"""A batch waits for its jobs, and then adds its `then`. It takes no slot, and runs no user code."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from nextcall.activities.answers import Answer, Complete, JobTask, PutBack
from nextcall.base.clock import clock
from nextcall.base.errors import UnavailableError
from nextcall.base.log import log
from nextcall.client import batches, changes
from nextcall.client.server import GoneError
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.batches import BatchCount, BatchRecord, Seal
from nextcall.model.jobs.heartbeats import batch_ended
from nextcall.model.views.selection import Selection

# A worker holds a batch for this long without progress, and then puts it back on its queue.
_HELD_FOR = 5.0
_LOOK_EVERY = 0.2
# The batch then waits for at most this long, which bounds how late its `then` is after a long job
# or back-off.
_LONGEST_WAIT = 20.0
# While one record holds up the count, those behind it could pass the namespace's retention. So we
# read them all before the first wait, and again after this many waits.
_SWEEP_EVERY = 30
# An abandoned batch only waits to be removed, so it is delivered this seldom.
_WHILE_ABANDONED = 3600.0


async def run_batch(task: JobTask, record: BatchRecord) -> Answer:
    task.details.note_count(count := task.details.count or record.batch.count)
    if count.total is None:
        try:
            seal = await _wait_for_seal(task, record)
            if seal and seal.error:
                return _put_back(task, _WHILE_ABANDONED)
            if seal is None or not await _count_jobs(task, record, seal):
                return _put_back(
                    task, min(2.0 ** min(task.details.attempts.waits, 9), _LONGEST_WAIT)
                )
        except UnavailableError:
            return _put_back(task, 1)
    return await _conclude(task, record)


def _put_back(task: JobTask, seconds: float) -> PutBack:
    retry_at = clock.now() + (0 if task.is_ending() else seconds)
    return PutBack(Attempts(waits=task.details.attempts.waits + 1, retry_at=retry_at))


async def _wait_for_seal(task: JobTask, record: BatchRecord) -> Seal | None:
    until = time.monotonic() + _HELD_FOR
    while not (seal := await batches.read_seal(task.worker.server, record)):
        if task.is_ending() or time.monotonic() > until:
            break
        await asyncio.sleep(_LOOK_EVERY)
    return seal


async def _count_jobs(task: JobTask, record: BatchRecord, seal: Seal) -> bool:
    """Count the records in order as they close, and return True once all have.

    The count is kept in the heartbeat details.
    """
    server, count = task.worker.server, task.details.count or BatchCount()
    until = time.monotonic() + _HELD_FOR
    while name := count.next_name(seal):
        if task.is_ending():
            return False
        if time.monotonic() > until:
            if task.details.attempts.waits % _SWEEP_EVERY == 0:
                task.details.note_count(await batches.count_all_closed(server, count, seal))
            return False
        with suppress(GoneError):
            await changes.until_closed(server, name.partition(" ")[0], at_most=1)
        state = await batches.state_of(server, name)
        if state.open_as:
            await asyncio.sleep(_LOOK_EVERY)
        else:
            task.details.note_count(count := count.after(state), has_advanced=True)
            until = time.monotonic() + _HELD_FOR
    if (final := await _settled(task, record, count)) is None:
        return False
    task.details.note_count(replace(final, total=seal.total))
    return True


async def _settled(task: JobTask, batch: BatchRecord, count: BatchCount) -> BatchCount | None:
    """Return the count with the jobs that the seal does not lead to, or None while one is open.

    Those are the dead jobs that were resumed, and the parts of records past their retention.
    """
    store = task.worker.store
    if not count.dead and not count.has_gaps:
        return count
    await store.let_lists_catch_up()
    resumed = await batches.states_of_resumed(store.server, batch)
    if any(state.open_as for state in resumed):
        return None
    count = count.plus(resumed)
    if not count.has_gaps:
        return count
    found = await store.scan(["job", "dead"], Selection(group=batch.group))
    left = [
        entry for one in found if one.belongs_to(batch) and one.is_live for entry in one.entries
    ]
    if any(entry.state != "dead" for entry in left):
        return None
    return replace(count, dead=max(count.dead, len(left)))


async def _conclude(task: JobTask, record: BatchRecord) -> Answer:
    """Add `then`, and complete the batch.

    This is safe to repeat, because the id of `then` can be used only once.
    """
    server, count = task.worker.server, task.details.count
    assert count and count.total is not None
    result = count.result(record.id, count.total)
    then = record.then_after(result, clock.now())

    async def add_then_and_tidy() -> None:
        if then:
            await batches.add_then(server, record, task.info.activity_run_id or "", then)
        await batches.delete_seal(server, record)

    # The heartbeat also makes sure that nobody has removed the batch meanwhile.
    if not await task.store_details() or not await task.keep_trying(add_then_and_tidy):
        return _put_back(task, 0)
    log.info(
        "the batch %s has ended: %d finished, %d dead", record.id, result.finished, result.dead
    )
    return Complete(batch_ended(result))
