"""A batch waits for its jobs, and then adds its `then`. It takes no slot, and runs no user code."""

import asyncio
import time
from contextlib import suppress
from dataclasses import asdict, replace

from nextcall.activities.answers import Answer, Complete, JobTask, PutBack
from nextcall.client import batches, changes, queues
from nextcall.client.server import GoneError
from nextcall.log import log
from nextcall.model.attempts import Attempts
from nextcall.model.batches import BatchCount, Seal
from nextcall.model.errors import UnavailableError
from nextcall.model.jobs import Ended, JobHeartbeat, JobRecord
from nextcall.model.outcomes import Progress

# A worker holds a batch for this long without any news, and then hands it back.
_HELD_FOR = 5.0
_LOOK_EVERY = 0.2
# The longest that it then waits, which bounds how late a `then` is after a long job or back-off.
_LONGEST_WAIT = 20.0
_WHILE_ABANDONED = 3600.0


async def run_batch(task: JobTask, record: JobRecord) -> Answer:
    assert record.batch
    task.demand.set(0)
    count = task.details.count = task.details.count or record.batch.count
    if count.total is None:
        try:
            seal = await _wait_for_seal(task, record)
            if seal and seal.error:
                return _wait(task, _WHILE_ABANDONED)
            if seal is None or not await _count_jobs(task, seal):
                return _wait(task, min(2.0 ** min(task.details.attempts.waits, 9), _LONGEST_WAIT))
        except UnavailableError:
            return _wait(task, 1)
    return await _conclude(task, record)


def _wait(task: JobTask, seconds: float) -> PutBack:
    retry_at = task.now() + (0 if task.is_ending() else seconds)
    return PutBack(Attempts(waits=task.details.attempts.waits + 1, retry_at=retry_at))


async def _wait_for_seal(task: JobTask, record: JobRecord) -> Seal | None:
    until = time.monotonic() + _HELD_FOR
    while not (seal := await batches.read_seal(task.worker.server, record)):
        if task.is_ending() or time.monotonic() > until:
            break
        await asyncio.sleep(_LOOK_EVERY)
    return seal


async def _count_jobs(task: JobTask, seal: Seal) -> bool:
    """Count in the heartbeat's details, as far as records have closed. True once all have."""
    server, count = task.worker.server, task.details.count or BatchCount()
    until = time.monotonic() + _HELD_FOR
    while id := count.next_id(seal):
        if task.is_ending() or time.monotonic() > until:
            return False
        with suppress(GoneError):
            await changes.until_closed(server, id, at_most=1)
        fate = await batches.fate_of(server, id)
        if not fate.open_as:
            count = task.details.count = count.after(fate)
            task.details.attempts, until = Attempts(), time.monotonic() + _HELD_FOR
    task.details.count = replace(count, total=seal.total)
    return True


async def _conclude(task: JobTask, record: JobRecord) -> Answer:
    """Each step may be repeated: the id of `then` can be used only once."""
    server, count = task.worker.server, task.details.count
    assert record.batch and count and count.total is not None
    result, then = count.result(record.id, count.total), record.batch.then

    async def add_then_and_tidy() -> None:
        if then:
            await queues.start(server, replace(then, v=2, at=task.now(), after_batch=result))
        await batches.delete_seal(server, record)

    # The heartbeat also makes sure that nobody has removed the batch meanwhile.
    if not await task.store_details() or not await task.keep_trying(add_then_and_tidy):
        return _wait(task, 0)
    log.info(
        "the batch %s has ended: %d finished, %d dead", record.id, result.finished, result.dead
    )
    heartbeat = JobHeartbeat(progress=Progress(result.total, result.total))
    return Complete(Ended(result=asdict(result), heartbeat=heartbeat))
