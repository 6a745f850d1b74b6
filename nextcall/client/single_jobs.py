"""Adds, reads and removes a job that is in no pack. It has an activity, a line, or both."""

from dataclasses import replace
from typing import Any, NamedTuple

from nextcall.base.clock import clock
from nextcall.base.errors import UnavailableError
from nextcall.client import errands, lines, queues
from nextcall.client.server import Server
from nextcall.client.timestamps import unix_seconds
from nextcall.model import ids
from nextcall.model.jobs.lines import DISCARD, SKIP, Gone, Line, Page
from nextcall.model.jobs.record import DeadJobs, JobRecord, Replacement
from nextcall.model.views import show
from nextcall.model.views.found import FoundDead, FoundJobs
from nextcall.model.views.lines import with_line

# A busy line may change during any reading, so we give up on a still picture after so many.
_READINGS = 4


class _Picture(NamedTuple):
    """The description of the latest activity under an id, and the line as of then."""

    seen: Any
    line: Line | None = None
    line_removed_at: float = 0


async def add(server: Server, job: JobRecord, *, request_id: str | None = None) -> str | None:
    """Store any record of jobs, or have it wait in the line of its key.

    Return its run id, which is empty while it waits. Return None if another job stands for it.
    """
    if not ids.of(job.id).is_keyed_job:
        return await queues.start(server, job, request_id=request_id)
    await server.require_standalone_activities("queued jobs")
    gives_way = not (job.is_cancelling or job.is_appended)
    while True:
        # A job starts its line before its activity closes, so we must look in this order.
        old = await queues.describe(server, job.id, whole=bool(request_id))
        if request_id and old and (await queues.input_of(server, old)).life == job.life:
            return None  # Another sender of the same row was quicker.
        line, is_open = await lines.describe(server, job.id), queues.keeps_id(old)
        if gives_way and line and await _has_key(server, job.id, is_open=is_open):
            return None
        # A job that adds its own key waits for its own end, and any job waits for a removed one.
        if (
            gives_way
            and is_open
            and not (isinstance(job, Replacement) or queues.is_being_cancelled(old))
        ):
            return None
        if is_open or line or job.wait or job.followers:
            break
        plain = job.as_plain() if isinstance(job, Replacement) else job  # It replaces nothing.
        if run_id := await queues.start(server, plain, reuse_id=bool(old), request_id=request_id):
            return run_id
    is_plain = not job.is_appended and not isinstance(job, Replacement)
    await lines.join(
        server, job.as_replacement(clock.now(), cancels=False) if is_plain else job, line
    )
    if job.is_cancelling and is_open:
        await queues.cancel(server, job.id, queues.REPLACED, old.run_id)
    return ""


async def _has_key(server: Server, id: str, *, is_open: bool) -> bool:
    """Whether anything in the line has the key, or comes next. Messages do not count."""
    line = (await _look(server, id)).line
    return bool(line and (line.items or line.is_held_by_dead or (line.unread and not is_open)))


async def is_in_line(server: Server, id: str) -> bool:
    return bool(await lines.describe(server, id)) and await _has_key(server, id, is_open=False)


async def read(server: Server, id: str) -> FoundJobs | None:
    """Read a job, as it will be once its line has caught up with its activities."""
    seen, line, line_removed_at = await _look(server, id)
    latest = await queues.found_in(server, seen)
    if line is None:
        # A job that never left its line has no activity, so this may be of the job before it.
        has_ended = latest and ids.of(id).is_keyed_job and not queues.keeps_id(seen)
        if has_ended and line_removed_at > unix_seconds(seen.info.close_time):
            return None
        # To remove a job that was replaced only ends its line.
        if latest and latest.is_removed and seen.info.canceled_reason == queues.REPLACED:
            latest.entries = list(map(show.as_removed, latest.entries))
        return latest
    if line.dead and not queues.keeps_id(seen):
        latest = await queues.read(server, line.dead) or latest
    return with_line(latest, line)


async def read_dead(server: Server, id: str) -> FoundJobs | None:
    """Read dead jobs. For one that keeps its key, also count the jobs behind it."""
    dead = await queues.read(server, id)
    if (
        dead
        and ids.of(root := dead.record.root).is_keyed_job
        and await lines.describe(server, root)
    ):
        in_line = await read(server, root)
        return in_line if in_line and in_line.id == id else dead
    return dead


async def _look(server: Server, id: str) -> _Picture:
    if not await server.has_standalone_activities():
        return _Picture(None)
    seen = await queues.describe(server, id, whole=True)
    for readings_left in reversed(range(_READINGS)):
        has_job = seen and not await queues.goes_on(server, seen)
        if has_job and not ids.of(id).is_keyed_job:
            return _Picture(seen)
        line, removed_at = await lines.state_and_removal(server, id)
        if line is None and queues.keeps_id(seen) and not queues.is_cancelled(seen):
            break
        before, seen = seen, await queues.describe(server, id, whole=True)
        if _stage(before) == _stage(seen) or not readings_left:
            break
    if line:
        await _catch_up(server, line, seen)
    return _Picture(seen, line, removed_at)


def _stage(seen: Any) -> object:
    return seen and (seen.run_id, seen.info.status)


async def _catch_up(server: Server, line: Line, seen: Any) -> None:
    """Apply the news that the line's errands would bring next."""
    if line.first and (stored := await lines.as_stored(server, seen, line.first)):
        line.apply(stored)
    for run_id in list(line.unread):
        if report := await errands.report_of(server, line.id, run_id):
            line.apply(report)
    if line.dead and not await queues.is_open(server, line.dead):
        line.apply(Gone(subject=line.dead))
    while line.items and isinstance(page := line.items[0], Page):
        line.apply(await lines.read_page(server, page.id))


async def remove(server: Server, id: str) -> bool:
    """Remove a job with its line. Return False if nothing was there."""
    was_there = False
    for _ in range(2):  # The job may move from its activity to its line, or back, between the two.
        was_there |= await lines.remove(server, id)
        if await queues.cancel(server, id, queues.REMOVED):
            return True
    return was_there


async def remove_first(server: Server, found: FoundJobs) -> bool:
    """Remove the first job of a key, and let those behind it go on."""
    life, run_id = found.record.life, found.run_id
    if not run_id:  # It waits in its line, unless that has given it an activity just now.
        await lines.tell(server, found.id, SKIP, life)
        stored = await queues.read(server, found.id)
        if not (stored and stored.run_id and stored.life == life):
            return True
        run_id = stored.run_id
    was_there = await queues.cancel(server, found.id, queues.SKIPPED + life, run_id)
    await lines.tell(server, found.id)
    return was_there


async def discard_messages(server: Server, dead: DeadJobs) -> None:
    """Discard the messages of a dead job's key, if no job waits behind it.

    Appended jobs share their messages, so the key's next job would take them otherwise.
    """
    seen, line, _ = await _look(server, dead.root)
    if line is None or queues.keeps_id(seen):  # It may be being resumed.
        return
    if line.dead == dead.id and line.messages and not line.items:
        await lines.tell(server, line.id, DISCARD, line.messages[-1].life)


async def is_cancelled_by_a_removal(server: Server, id: str, run_id: str) -> bool:
    """Tell a worker why the job that it holds was cancelled.

    A job that was replaced cannot be cancelled again, so removing it only ends its line.
    """
    parsed = ids.parse(id)
    if not (parsed and parsed.is_keyed_job and await lines.describe(server, id)):
        return True
    seen = await queues.describe(server, id, run_id)
    return seen is None or seen.info.canceled_reason != queues.REPLACED


async def to_export(server: Server, found: FoundJobs) -> Line | JobRecord | None:
    """Return a line with all the jobs that have its id, the one job, or None if none is left."""
    for _ in range(_READINGS):
        if (line := found.line) is None:
            return found.record if found.is_live and not isinstance(found, FoundDead) else None
        pages = [await lines.read_page(server, page.id) for page in line.pages]
        if all(page.job for page in pages):
            break
        # A worker has read one of the pages back meanwhile.
        if (again := await read(server, line.id)) is None:
            return None
        found = again
    else:
        raise UnavailableError(f"{found.id} keeps changing; pause its queue, and export again")
    for page in pages:
        line.apply(page)
    has_activity = found.run_id and not found.is_removed and not isinstance(found, FoundDead)
    own = [job.as_plain() for job in found.record.one_by_one()] if has_activity else []
    earlier = None if has_activity else await queues.describe(server, line.id)
    follows = earlier.run_id if earlier else None
    return replace(line, items=[*own, *line.items], unread=[], spent=[], follows=follows)


async def restore(server: Server, line: Line) -> bool:
    """Bring back an exported line, unless its key is in use, or a job with it has ended since."""
    seen, present, _ = await _look(server, line.id)
    if present or (await queues.found_in(server, seen) and seen.run_id != line.follows):
        return False
    # The pages come first, so that the line is there either whole or not at all.
    token = ids.token()
    while (errand := line.page_to_write()) and errand.job:
        line.apply(await errands.write_page(server, errand.job, token))
    return await lines.start(server, replace(line, follows=None))
