"""Queued jobs in Temporal: a standalone activity for each job, pack or dead job."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import compress
from typing import Any

from temporalio.api.common.v1 import ActivityType, Priority
from temporalio.api.enums.v1 import (
    ActivityExecutionStatus,
    ActivityIdReusePolicy,
    PendingActivityState,
)
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice import v1 as service
from temporalio.service import RPCStatusCode

from nextcall.base.clock import clock
from nextcall.base.environment import LOST_AFTER
from nextcall.base.errors import InvalidError
from nextcall.base.limits import FOREVER
from nextcall.base.loops import each
from nextcall.client import state_attribute
from nextcall.client.holders import HELD, note_holder
from nextcall.client.server import GoneError, Server
from nextcall.client.timestamps import open_since, unix_seconds
from nextcall.model import ids, names
from nextcall.model.jobs.heartbeats import Ended, JobHeartbeat
from nextcall.model.jobs.record import DeadJobs, JobRecord
from nextcall.model.records import AnyJobs
from nextcall.model.views import show
from nextcall.model.views.found import FoundBatch, FoundJobs, found_jobs

_Status = ActivityExecutionStatus
OPEN = _Status.ACTIVITY_EXECUTION_STATUS_RUNNING
_FAILED = _Status.ACTIVITY_EXECUTION_STATUS_FAILED
_CANCELED = _Status.ACTIVITY_EXECUTION_STATUS_CANCELED
_TERMINATED = _Status.ACTIVITY_EXECUTION_STATUS_TERMINATED
# The reasons for which we cancel an activity.
REMOVED, REPLACED, RESTARTED = "removed", "replaced", "restarted"
# Followed by a job's `life`, this removes that job and none of those behind it.
SKIPPED = "removed alone: "
# The reason for which `resume` terminates a run that has died and not closed yet.
DIED = "dead"
_ALLOW_DUPLICATE = ActivityIdReusePolicy.ACTIVITY_ID_REUSE_POLICY_ALLOW_DUPLICATE
_REJECT_DUPLICATE = ActivityIdReusePolicy.ACTIVITY_ID_REUSE_POLICY_REJECT_DUPLICATE
# When `remove` terminates a pack, the reason has this text, followed by the id of the part that
# took over the other jobs.
_OTHERS_WENT_ON = "; its other jobs went on as "


async def start(
    server: Server, jobs: JobRecord, *, reuse_id: bool | None = None, request_id: str | None = None
) -> str | None:
    """Store a record as an activity. Return its run id, or None if its id is taken.

    Unless `reuse_id` says otherwise, only a keyed job's id is free again after its end. So it is
    harmless to store any other record twice.
    """
    await server.require_standalone_activities("queued jobs")
    root, is_dead = ids.of(jobs.root), isinstance(jobs, DeadJobs)
    if reuse_id is None:
        reuse_id = root.is_keyed_job and not is_dead
    # Nobody polls the dead jobs' queue, so they stay open and retention never removes them.
    queue = ids.own_queue(root.app, "dead") if is_dead else ids.task_queue(root.app, jobs.queue)
    request = service.StartActivityExecutionRequest(
        activity_id=jobs.id,
        request_id=request_id or ids.token(),
        activity_type=ActivityType(name=jobs.name),
        task_queue=TaskQueue(name=queue),
        input=await server.encode(jobs),
        id_reuse_policy=_ALLOW_DUPLICATE if reuse_id else _REJECT_DUPLICATE,
        priority=Priority(
            priority_key=jobs.priority, fairness_key=names.fairness_key(root.group) or ""
        ),
        search_attributes=await state_attribute.attributes(server, names.jobs_state(jobs)),
        user_metadata=await server.user_metadata(names.jobs_summary(jobs)),
    )
    request.start_to_close_timeout.FromTimedelta(timedelta(seconds=FOREVER))
    request.heartbeat_timeout.FromTimedelta(timedelta(seconds=LOST_AFTER))
    request.retry_policy.maximum_interval.FromSeconds(1)
    if not is_dead and (delay := jobs.due - clock.now()) > 0:
        request.start_delay.FromTimedelta(timedelta(seconds=delay))
    taken = RPCStatusCode.ALREADY_EXISTS
    answer = await server.rpc("start_activity_execution", request, taken)
    return str(answer.run_id) if answer else None


async def terminate(server: Server, id: str, reason: str, run_id: str = "") -> bool:
    """Terminate an activity. Return False if it has closed already."""
    request = service.TerminateActivityExecutionRequest(
        activity_id=id, run_id=run_id, reason=reason, request_id=ids.token()
    )
    try:
        closed = RPCStatusCode.FAILED_PRECONDITION
        return await server.rpc("terminate_activity_execution", request, closed) is not None
    except GoneError:
        return False


async def cancel(server: Server, id: str, reason: str, run_id: str = "") -> bool:
    """Cancel an activity. Return False if it has closed, or was cancelled already.

    A waiting one closes at once. One that a worker holds stays open, and so keeps its id, until its
    runs have ended. It is not retried.
    """
    request = service.RequestCancelActivityExecutionRequest(
        activity_id=id, run_id=run_id, reason=reason, request_id=ids.token()
    )
    try:
        too_late = RPCStatusCode.FAILED_PRECONDITION
        return await server.rpc("request_cancel_activity_execution", request, too_late) is not None
    except GoneError:
        return False


def was_removed(seen: Any) -> bool:
    """Whether a described activity was removed, by us or in Temporal's UI."""
    reason = seen.info.canceled_reason
    is_ours = reason.startswith(REMOVED) or seen.info.status == _TERMINATED
    return bool(is_ours or (is_cancelled(seen) and reason not in (REPLACED, RESTARTED)))


def is_cancelled(seen: Any) -> bool:
    return seen.info.status == _CANCELED or is_being_cancelled(seen)


def keeps_id(seen: Any) -> bool:
    """Whether a described activity, which may be None, keeps any other from being stored."""
    return bool(seen and (seen.info.status == OPEN or is_being_restarted(seen)))


def is_being_restarted(seen: Any) -> bool:
    """Whether the activity was cancelled only to be stored anew. Its jobs still wait."""
    return bool(seen.info.status == _CANCELED and seen.info.canceled_reason == RESTARTED)


def is_being_cancelled(seen: Any) -> bool:
    return bool(seen.info.run_state == PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED)


async def describe(server: Server, id: str, run_id: str = "", *, whole: bool = False) -> Any:
    request = service.DescribeActivityExecutionRequest(
        activity_id=id,
        run_id=run_id,
        include_input=whole,
        include_outcome=whole,
        include_heartbeat_details=whole,
    )
    try:
        return await server.rpc("describe_activity_execution", request)
    except GoneError:
        return None


async def is_open(server: Server, id: str, run_id: str = "") -> bool:
    seen = await describe(server, id, run_id)
    return bool(seen and seen.info.status == OPEN)


async def restore(server: Server, jobs: JobRecord) -> bool:
    """Bring back what is missing or was removed, but not what has run since."""
    await server.require_standalone_activities("queued jobs")
    seen = await describe(server, jobs.id, whole=jobs.is_pack)
    if seen and not was_removed(seen) and seen.info.status != _CANCELED:
        return False
    rest = await rest_of(server, seen) if seen else None
    if rest is None:
        return bool(await start(server, replace(jobs, is_resumed=False), reuse_id=True))
    # Only some jobs were removed from this pack, and to store it whole would repeat the others.
    kept = {item[0] for item in rest.items}
    removed = [item for item in jobs.items if item[0] not in kept]
    restored_some = bool(removed) and await restore(server, jobs.part(removed))
    return await restore(server, rest) or restored_some


async def rest_of(server: Server, terminated: Any) -> JobRecord | None:
    """Return the part that took over a pack's other jobs, when `remove` took some out of it."""
    rest_id = id_of_rest(terminated)
    seen = await describe(server, rest_id, whole=True) if rest_id else None
    return await input_of(server, seen) if seen else None


async def terminate_for_rest(server: Server, pack_id: str, rest: JobRecord) -> bool:
    """Terminate a pack, once the jobs that are not removed have been stored as this part."""
    return await terminate(server, pack_id, REMOVED + _OTHERS_WENT_ON + rest.id)


def id_of_rest(seen: Any) -> str:
    reason = seen.outcome.failure.message if seen.info.status == _TERMINATED else ""
    return str(reason.partition(_OTHERS_WENT_ON)[2])


async def start_part(server: Server, part: JobRecord, pack_stored_at: float) -> None:
    """Store a part. This is safe to repeat, even after the part was removed.

    If its id was taken before its pack was stored, then that pack was imported after a removal.
    """
    if not await start(server, part) and not await is_stored(server, part, pack_stored_at):
        await restore(server, part)


async def is_stored(server: Server, part: JobRecord, pack_stored_at: float) -> bool:
    seen = await describe(server, part.id)
    return bool(seen and stored_at(seen) >= pack_stored_at)


def held_back(jobs: JobRecord) -> JobRecord:
    """Delay jobs that `remove` stores only to take their id, so that it can cancel them in time."""
    return replace(jobs, attempts=replace(jobs.attempts, retry_at=clock.now() + 60))


def stored_at(seen: Any) -> float:
    return unix_seconds(seen.info.schedule_time)


async def read(server: Server, id: str, run_id: str = "") -> FoundJobs | None:
    """Read the jobs under an id. For a job that has died, return its dead job."""
    if not await server.has_standalone_activities():
        return None
    seen = await describe(server, id, run_id, whole=True)
    return None if seen and run_id and is_being_restarted(seen) else await found_in(server, seen)


async def found_in(server: Server, seen: Any) -> FoundJobs | None:
    """Like `read`, for an activity that has been described whole, or for None."""
    if seen is None or (seen.info.status != OPEN and was_removed(seen) and not id_of_rest(seen)):
        return None
    try:
        found = await decode(server, seen)
    except InvalidError:
        if seen.info.status != _FAILED:
            raise
        return None  # A worker has made a dead job of what could not be read.
    return await read(server, found) if isinstance(found, str) else found


async def decode(server: Server, seen: Any) -> FoundJobs | str | None:
    """Return what a described activity holds, or the dead job's id if its job has died."""
    id, jobs = seen.info.activity_id, await input_of(server, seen)
    if seen.info.status == OPEN or is_being_restarted(seen):
        return await _decode_open(server, seen, jobs)
    if rest_id := id_of_rest(seen):
        return FoundJobs(id, [], jobs, part_ids=[rest_id])
    ended = await how_it_ended(server, seen)
    if ended is None or ended.next:
        return None
    if jobs.is_pack:
        taken_out = _ids_at(jobs, ended.heartbeat.removed)
        return FoundJobs(id, [], jobs, part_ids=ended.heartbeat.part_ids, taken_out=taken_out)
    last = replace(ended.heartbeat.remaining(jobs), followers=[])
    return ended.dead or found_jobs(id, show.jobs(last, ended=ended), last)


async def _decode_open(server: Server, seen: Any, jobs: JobRecord) -> FoundJobs:
    heartbeat = await present_details(server, seen) or JobHeartbeat(attempts=jobs.attempts)
    is_held, is_removed = seen.info.run_state in HELD, was_removed(seen)
    left = heartbeat.remaining(jobs, is_held=is_held)
    if is_removed and jobs.is_pack:
        left = left.only([item for item in left.items if item[0] in heartbeat.running])
    taken_out = _ids_at(jobs, heartbeat.removed)
    entries = [
        show.as_removed(entry) if is_removed or entry.id in taken_out else entry
        for entry in show.jobs(left, heartbeat if is_held else None)
        if entry.state == "running" or not is_removed
    ]
    found = found_jobs(seen.info.activity_id, entries, left)
    found.run_id, found.is_held, found.is_removed = seen.run_id, is_held, is_being_cancelled(seen)
    found.part_ids, found.taken_out = heartbeat.part_ids, taken_out
    if isinstance(found, FoundBatch):
        found.count = heartbeat.count
    note_holder(found, seen.info if is_held else None)
    return found


def _ids_at(pack: JobRecord, places: Sequence[int]) -> list[str]:
    return [pack.id_of((place, [], {})) for place in places]


async def input_of(server: Server, seen: Any) -> JobRecord:
    """Return the record that a described activity was started with."""
    return await server.decode(AnyJobs, seen.input.payloads[0])


async def present_details(server: Server, seen: Any) -> JobHeartbeat | None:
    """Return the last heartbeat, after looking up which of its announced parts are stored."""
    if not (payloads := seen.info.heartbeat_details.payloads):
        return None
    details: JobHeartbeat = await server.decode(JobHeartbeat, payloads[0])
    if details.handing_on and ids.is_pack(seen.info.activity_id):
        parts = details.handing_on
        are_stored = await each(parts, lambda part: is_stored(server, part, stored_at(seen)))
        details.note_handed_on(list(compress(parts, are_stored)))
    return details


async def last_details(server: Server, seen: Any, ended: Ended | None) -> JobHeartbeat:
    return ended.heartbeat if ended else await present_details(server, seen) or JobHeartbeat()


async def how_it_ended(server: Server, seen: Any) -> Ended | None:
    """Like `answer_of`, but the answer of a job that was removed does not count."""
    return None if was_removed(seen) else await answer_of(server, seen)


async def goes_on(server: Server, seen: Any) -> bool:
    """Whether a described activity has left its job's next step to its line."""
    ended = await how_it_ended(server, seen)
    return bool(ended and ended.next)


async def answer_of(server: Server, seen: Any) -> Ended | None:
    """Return a described activity's answer, even a dead job's, or None if it has none."""
    outcome = seen.outcome
    details = outcome.result.payloads or outcome.failure.application_failure_info.details.payloads
    return await server.decode(Ended, details[0]) if details else None


async def run_ids(server: Server, id: str, since: float = 0) -> AsyncIterator[str]:
    """Yield the run ids of the activities that have had this id since then, newest first."""
    query = f"ActivityId = '{id}' AND {open_since(since)}"
    async for info in matching(server, query, page_size=100):
        yield info.run_id


async def listed(
    server: Server, prefixes: tuple[str, ...], condition: str = "", names: Sequence[str] = ()
) -> list[str]:
    """Return the ids with one of these prefixes, of the activities that meet a list's condition.

    With `names`, only those that may hold jobs which were added or go on as such a function.
    """
    if not await server.has_standalone_activities():
        return []
    any_prefix = " OR ".join(f"ActivityId STARTS_WITH '{prefix}'" for prefix in prefixes)
    query = f"({any_prefix}) AND {condition}" if condition else any_prefix
    return [
        info.activity_id
        async for info in matching(server, query)
        if info.activity_id.startswith(prefixes)
        and (not names or info.activity_type.name in names or ids.has_name(info.activity_id, names))
    ]


async def matching(server: Server, query: str, page_size: int = 1000) -> AsyncIterator[Any]:
    request = service.ListActivityExecutionsRequest(query=query, page_size=page_size)
    async for page in server.pages("list_activity_executions", request):
        for info in page.executions:
            yield info
