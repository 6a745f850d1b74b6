"""The errands that a worker does for a line's workflow. Each is safe to repeat."""

from contextlib import suppress
from typing import Any

from nextcall.client import changes, executions, lines, placeholders, queues, restarts
from nextcall.client.holders import HELD
from nextcall.client.server import GoneError, Server
from nextcall.model import ids
from nextcall.model.jobs.lines import (
    REPLACE,
    REPORT,
    SKIP,
    Errand,
    Gone,
    News,
    Page,
    PageRead,
    Report,
    Stored,
)
from nextcall.model.jobs.record import JobRecord
from nextcall.model.views.found import FoundDead

# A line is woken just before an activity closes, so an errand waits this long for that.
_ABOUT_TO_CLOSE = 1.0


async def do(server: Server, id: str, run_id: str, errand: Errand) -> News | None:
    """`id` and `run_id` are those of the workflow. Return None if it is too early."""
    match errand:
        case Errand("read report"):
            return await _read_report(server, id, errand.subject)
        case Errand("store", job=JobRecord() as job):
            return await store(server, job, run_id)
        case Errand("check"):
            return await _check(server, id, errand.subject)
        case Errand("write page", job=JobRecord() as job):
            return await write_page(server, job, run_id)
        case Errand("read page"):
            return await lines.read_page(server, errand.subject)
        case _:
            await placeholders.delete(server, errand.subject)
            return PageRead(id=errand.subject)


async def _once_closed(server: Server, id: str, run_id: str = "") -> Any:
    """Describe an activity. If a worker holds it, give that a moment to answer."""
    seen = await queues.describe(server, id, run_id, whole=True)
    if seen is None or seen.info.status != queues.OPEN or seen.info.run_state not in HELD:
        return seen
    with suppress(GoneError):
        await changes.until_closed(server, id, seen.run_id, _ABOUT_TO_CLOSE)
    return await queues.describe(server, id, run_id, whole=True)


async def _read_report(server: Server, id: str, run_id: str) -> Report | None:
    seen = await _once_closed(server, id, run_id)
    if seen and queues.is_being_restarted(seen):
        await restarts.finish(server, id)
    return await _report_in(server, seen, run_id)


async def report_of(server: Server, id: str, run_id: str) -> Report | None:
    """Return what an activity has left for its line, or None while it is open."""
    return await _report_in(server, await queues.describe(server, id, run_id, whole=True), run_id)


async def _report_in(server: Server, seen: Any, run_id: str) -> Report | None:
    if seen is None:
        return Report(run_id=run_id)
    if seen.info.status == queues.OPEN:
        return None
    id, reason = seen.info.activity_id, seen.info.canceled_reason
    if queues.is_being_restarted(seen):
        anew = await queues.describe(server, id)
        return None if anew.run_id == run_id else Report(run_id=run_id, restarted_as=anew.run_id)
    if reason in (queues.REMOVED, queues.REPLACED):
        return Report(run_id=run_id)
    ended = await queues.answer_of(server, seen)
    details = await queues.last_details(server, seen, ended)
    job, *rest = details.remaining(await queues.input_of(server, seen)).one_by_one()
    dead = ended.dead if ended else None
    if seen.outcome.failure.message == queues.DIED:
        dead = ids.of_dead(id, run_id)
    # `remove` may have meant a job that ended just before the activity was cancelled.
    is_spared = reason.startswith(queues.SKIPPED) and reason != queues.SKIPPED + job.life
    if ended and ended.next and (is_spared or not reason):
        rest.insert(0, ended.next)
    elif is_spared and not ended:
        rest.insert(0, job)
    return Report(run_id=run_id, rest=rest, dead=dead, is_appended=job.is_appended)


async def store(server: Server, job: JobRecord, run_id: str) -> Stored | None:
    """Start a job's activity, unless its id is taken or its line has since been told otherwise."""
    stored = await _start(server, job, run_id)
    # `remove` may have missed the new activity. It takes a job alone only by its batch or its runs.
    if stored and (job.member_of or job.step):
        line = await lines.state(server, job.id)
        if line and line.skipped == job.life:
            await queues.cancel(server, job.id, queues.SKIPPED + job.life, stored.run_id)
    return stored


async def _start(server: Server, job: JobRecord, run_id: str) -> Stored | None:
    old = await _once_closed(server, job.id)
    if stored := await lines.as_stored(server, old, job):
        return stored
    if queues.keeps_id(old) and not job.is_cancelling:
        return None
    # We ask only now, because the activity that we have seen closed has reported before that.
    if not await _is_still_wanted(server, job.id, run_id):
        return None
    if queues.keeps_id(old):
        await queues.cancel(server, job.id, queues.REPLACED, old.run_id)
        return None
    request_id = lines.request_id_for(job, run_id)
    if (started := await queues.start(server, job, reuse_id=True, request_id=request_id)) is None:
        return None
    # Our request id protects against a removal only until another job takes the key.
    if await _was_removed(server, job.id, run_id):
        await queues.cancel(server, job.id, queues.REMOVED, started)
    return Stored.of(job, started)


async def _is_still_wanted(server: Server, id: str, run_id: str) -> bool:
    """Whether the line is still there, and its first job is the one that this errand has."""
    seen = await executions.describe_between_tasks(server, id, run_id)
    if seen.workflow_execution_info.status != executions.RUNNING:
        return False
    async for event in executions.events_backwards(server, id, run_id):
        if event.HasField("activity_task_scheduled_event_attributes"):
            break
        signal = event.workflow_execution_signaled_event_attributes.signal_name
        if signal in (REPLACE, SKIP, REPORT):
            return False
    return True


async def _was_removed(server: Server, id: str, run_id: str) -> bool:
    seen = await executions.describe(server, id, run_id)
    return bool(seen.workflow_execution_info.status == executions.TERMINATED)


async def _check(server: Server, id: str, subject: str) -> Gone | Report | None:
    """See whether a dead job is still there, or else the job that some messages are for."""
    if ids.parse(subject):
        with suppress(GoneError):
            await changes.until_closed(server, subject, at_most=_ABOUT_TO_CLOSE)
        return None if await queues.is_open(server, subject) else Gone(subject=subject)
    seen = await _once_closed(server, id)
    if queues.keeps_id(seen):
        return None
    if isinstance(dead := await queues.found_in(server, seen), FoundDead):
        return Report(run_id="", dead=dead.id)
    latest = await queues.describe(server, id)  # It may have been resumed just now.
    return Gone(subject=subject) if seen is None or latest.run_id == seen.run_id else None


async def write_page(server: Server, job: JobRecord, token: str) -> Page:
    id = ids.own_queue(ids.app_of(job.id), f"page/{ids.digest([token, job.life])}")
    await placeholders.create(server, id, "page", note=job)
    jobs = job.one_by_one()
    awaited = [one.life for one in jobs if one.is_awaited]
    return Page(id=id, count=len(jobs), life=job.life, awaited=awaited)
