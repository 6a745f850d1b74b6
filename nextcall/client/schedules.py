"""Cron jobs in Temporal: one Schedule each, whose action carries our record."""

import asyncio
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import groupby
from typing import Any

from temporalio.api.common.v1 import WorkflowType
from temporalio.api.enums.v1 import ScheduleOverlapPolicy
from temporalio.api.schedule import v1 as pb
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice import v1 as service
from temporalio.service import RPCStatusCode

from nextcall.base.clock import clock
from nextcall.base.errors import UnavailableError
from nextcall.client import executions
from nextcall.client.server import GoneError, Server
from nextcall.model import ids, names, records
from nextcall.model.commands import Command
from nextcall.model.crons.calendars import compile_calendars
from nextcall.model.crons.crontimes import YEARS
from nextcall.model.crons.firings import PUNCTUAL
from nextcall.model.crons.log import MISSED, OVERFLOWED, OVERLAPPED, Drops
from nextcall.model.crons.record import CronRecord
from nextcall.model.options import Overlap, Settings
from nextcall.model.records import check_same

_OVERLAP = {
    "skip": ScheduleOverlapPolicy.SCHEDULE_OVERLAP_POLICY_SKIP,
    "queue": ScheduleOverlapPolicy.SCHEDULE_OVERLAP_POLICY_BUFFER_ALL,
    "allow": ScheduleOverlapPolicy.SCHEDULE_OVERLAP_POLICY_ALLOW_ALL,
}
_PAUSED = "paused by nextcall at "
_RESUMED = "resumed by nextcall at {}; firings lost to a full buffer so far: {}"
# A time with more nanoseconds than this has no pause mark, since it did not come from us.
_MARKS = 9999
# The server warns of a larger memo.
_MEMO_BYTES = 1500


def _ranges(numbers: frozenset[int]) -> list[pb.Range]:
    runs = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in run] for _, run in runs]
    return [pb.Range(start=span[0], end=span[-1], step=1) for span in spans]


@lru_cache(maxsize=256)
def _timing(settings: Settings, overlap: Overlap) -> pb.Schedule:
    """Return a Schedule with only its times and policies.

    Compiling calendars can take a while, so call this off the event loop.
    """
    tz, calendars = compile_calendars(settings.cron, settings.tz)
    schedule = pb.Schedule(spec=pb.ScheduleSpec(timezone_name=tz))
    for minutes, hours, day_set in calendars:
        schedule.spec.structured_calendar.add(
            second=_ranges(frozenset({0})),
            minute=_ranges(minutes),
            hour=_ranges(hours),
            day_of_month=_ranges(day_set.days),
            month=_ranges(day_set.months),
            year=[] if day_set.years == YEARS else _ranges(day_set.years),
            day_of_week=_ranges(day_set.weekdays),
        )
    if settings.jitter:
        schedule.spec.jitter.FromTimedelta(timedelta(seconds=settings.jitter))
    schedule.policies.overlap_policy = _OVERLAP[overlap]
    window = PUNCTUAL + settings.jitter if settings.missed == "skip" else 10 * 365 * 86400
    schedule.policies.catchup_window.FromTimedelta(timedelta(seconds=window))
    return schedule


async def _build(server: Server, cron: CronRecord, state: pb.ScheduleState) -> pb.Schedule:
    settings, schedule = cron.options.settings, pb.Schedule()
    schedule.CopyFrom(await asyncio.to_thread(_timing, settings, cron.server_overlap))
    comment = f"{' '.join(settings.cron.split())[:99]} in {settings.tz} {fingerprint(cron)}"
    schedule.spec.structured_calendar[0].comment = comment
    schedule.state.CopyFrom(state)
    action = schedule.action.start_workflow
    action.workflow_id = cron.id
    action.workflow_type.CopyFrom(WorkflowType(name=names.CRON_WORKFLOW))
    action.task_queue.CopyFrom(TaskQueue(name=ids.task_queue(ids.of(cron.id).app, cron.queue)))
    action.input.CopyFrom(await server.encode(replace(cron, paused_at=None)))
    if summary := server.summary(cron.call.summary):
        action.user_metadata.summary.CopyFrom((await server.encode(summary)).payloads[0])
    return schedule


def fingerprint(cron: CronRecord) -> str:
    """Return the record's digest, for the schedule's comment.

    A list shows that comment, and so tells us whether the memo still matches the record.
    """
    return "#" + ids.digest(records.dump(replace(cron, paused_at=None)).decode())


def paused_at(is_paused: bool, note: str) -> float | None:
    if not is_paused:
        return None
    with suppress(ValueError):
        return datetime.fromisoformat(note.removeprefix(_PAUSED)).timestamp()
    return 0  # It was paused in Temporal's UI, whose note has no time.


def _note(paused_at: float) -> str:
    return _PAUSED + datetime.fromtimestamp(paused_at, UTC).isoformat()


async def describe(server: Server, id: str) -> tuple[CronRecord, Any]:
    seen = await server.rpc("describe_schedule", service.DescribeScheduleRequest(schedule_id=id))
    cron: CronRecord = await server.decode(
        CronRecord, seen.schedule.action.start_workflow.input.payloads[0]
    )
    cron.paused_at = paused_at(seen.schedule.state.paused, seen.schedule.state.notes)
    cron.resumed_at = _number_after("resumed by nextcall at", seen)
    return cron, seen


def _number_after(words: str, seen: Any) -> int:
    """Return a number from the schedule's note, or 0 if the note does not have it."""
    found = re.search(rf"{words} (\d+)", seen.schedule.state.notes)
    return int(found[1]) if found else 0


async def differs(cron: CronRecord, stored: pb.Schedule | pb.ScheduleListInfo) -> bool:
    """Whether the schedule fires at other times than the record says.

    That happens after the zone data has changed, or when someone has edited the schedule by hand.
    """
    wanted = await asyncio.to_thread(_timing, cron.options.settings, cron.server_overlap)
    wanted_spec, spec = deepcopy(wanted.spec), deepcopy(stored.spec)
    for calendar in spec.structured_calendar:
        calendar.ClearField("comment")
    if isinstance(stored, pb.ScheduleListInfo):
        # A list shows no policies, and only the first ten calendars.
        del wanted_spec.structured_calendar[max(10, len(spec.structured_calendar)) :]
        return spec != wanted_spec
    return spec != wanted_spec or stored.policies != wanted.policies


async def amend(server: Server, new: CronRecord) -> bool:
    """Add a stored cron job again. Return False if there is none."""

    def again(known: CronRecord) -> CronRecord:
        check_same(known, new)
        return known.added_again(new)

    return await _edit(server, new.id, again)


async def add(server: Server, new: CronRecord) -> None:
    while not await amend(server, new):
        paused = new.paused_at is not None
        state = pb.ScheduleState(paused=paused, notes=_note(new.paused_at or 0) if paused else "")
        request = service.CreateScheduleRequest(
            schedule_id=new.id,
            schedule=await _build(server, new, state),
            request_id=str(uuid.uuid4()),
        )
        # With the record in its memo, `list` need not describe it. The memo can never be changed.
        (record,) = request.schedule.action.start_workflow.input.payloads
        if record.ByteSize() <= _MEMO_BYTES:
            request.memo.fields[names.STATE].CopyFrom(record)
        if await server.rpc("create_schedule", request, allow=RPCStatusCode.ALREADY_EXISTS):
            return


async def _edit(
    server: Server, id: str, change: Callable[[CronRecord], CronRecord], *, is_resume: bool = False
) -> bool:
    """Change a cron job, and repeat that until a read shows it. Return False if it is gone.

    We never write when nothing would change, because rewriting a schedule can lose a run. We read
    again because Temporal drops some writes without an error: an update with a stale conflict
    token, and the first of two patches that arrive together.
    """
    for tries in range(40):
        try:
            cron, seen = await describe(server, id)
            wanted = change(cron)
            resumed = _RESUMED.format(int(wanted.resumed_at), seen.info.buffer_dropped)
            if wanted.paused_at is not None and wanted.paused_at != cron.paused_at:
                await _patch(server, id, pb.SchedulePatch(pause=_note(wanted.paused_at)))
            elif wanted.paused_at != cron.paused_at or (is_resume and unnoticed_overflow(seen)):
                await _patch(server, id, pb.SchedulePatch(unpause=resumed))
            elif wanted != cron or await differs(cron, seen.schedule):
                request = service.UpdateScheduleRequest(
                    schedule_id=id,
                    schedule=await _build(server, wanted, seen.schedule.state),
                    conflict_token=seen.conflict_token,
                    request_id=str(uuid.uuid4()),
                )
                # The newer scheduler does report a stale token.
                await server.rpc("update_schedule", request, RPCStatusCode.FAILED_PRECONDITION)
            else:
                return True
        except GoneError:
            return False
        await asyncio.sleep(0.01 * tries)
    raise UnavailableError(f"the schedule {id} keeps changing under us; try again")


async def _patch(server: Server, id: str, patch: pb.SchedulePatch) -> None:
    request = service.PatchScheduleRequest(
        schedule_id=id, patch=patch, request_id=str(uuid.uuid4())
    )
    await server.rpc("patch_schedule", request)


async def send(server: Server, cron: CronRecord, command: Command) -> bool:
    if command.verb in ("pause", "resume", "update"):
        # The note keeps microseconds, and what we read back must equal what we meant.
        command = replace(command, time=datetime.fromtimestamp(command.time, UTC).timestamp())
        wanted = cron.after_command(command).options

        def change(known: CronRecord) -> CronRecord:
            # Clearing an override twice would clear the next one too.
            return known.after_command(
                replace(command, changes={}) if known.options == wanted else command
            )

        return await _edit(server, cron.id, change, is_resume=command.verb == "resume")
    try:
        if command.verb == "remove":
            await server.rpc("delete_schedule", service.DeleteScheduleRequest(schedule_id=cron.id))
        else:
            await _trigger(server, cron.id, command.at)
    except GoneError:
        return False
    return True


async def _trigger(server: Server, id: str, at: float | None) -> None:
    cron, _ = await describe(server, id)
    overlap = cron.options.settings.overlap
    if at is None and overlap == "allow":
        # A run's workflow id ends in its second, and a second run of that id is dropped.
        await asyncio.sleep(1 - clock.now() % 1)
    if at is not None and overlap == "skip":
        overlap = "queue"  # The run in progress is for another time, and cannot stand for this one.
    second = int(cron.time_to_trigger(clock.now() if at is None else at))
    if at is not None and overlap == "allow" and await _is_open(server, id, second):
        raise cron.already_running()
    trigger = pb.TriggerImmediatelyRequest(overlap_policy=_OVERLAP[overlap])
    trigger.scheduled_time.FromSeconds(second)
    trigger.scheduled_time.nanos = _pause_mark(cron)
    await _patch(server, cron.id, pb.SchedulePatch(trigger_immediately=trigger))
    # This read lets the scheduler take the patch before the next one arrives.
    await describe(server, cron.id)


async def _is_open(server: Server, id: str, second: int) -> bool:
    workflow_id = f"{id}-{datetime.fromtimestamp(second, UTC):%Y-%m-%dT%H:%M:%SZ}"
    with suppress(GoneError):
        seen = await executions.describe(server, workflow_id)
        return bool(seen.workflow_execution_info.status == executions.RUNNING)
    return False


def _pause_mark(cron: CronRecord) -> int:
    """Return the nanoseconds by which a trigger's time tells in which pause, if any, it was sent.

    A trigger carries nothing else, and may wait in the schedule for long.
    """
    return 1 if cron.paused_at is None else 2 + round(cron.paused_at * 1e6) % (_MARKS - 1)


def was_sent_before_pause(cron: CronRecord, info: pb.ScheduleInfo, run_id: str) -> bool:
    """Whether this run is for a `run_now` that came before the cron job's present pause."""
    return cron.paused_at is not None and any(
        0 < action.schedule_time.nanos <= _MARKS and action.schedule_time.nanos != _pause_mark(cron)
        for action in info.recent_actions
        if action.start_workflow_result.run_id == run_id
    )


def is_last_firing(cron: CronRecord, info: pb.ScheduleInfo, at: float, run_id: str) -> bool:
    """Whether a rewrite or a pause has kept the firings after this one from coming.

    Without either the expression knows better, since a busy server starts its firings slowly.
    """
    has_later = info.buffer_size or any(
        action.schedule_time.seconds > at and action.start_workflow_result.run_id != run_id
        for action in info.recent_actions
    )
    return max(info.update_time.seconds, cron.resumed_at) >= at and not has_later


def drops(info: pb.ScheduleInfo) -> Drops:
    counts = (info.overlap_skipped, info.missed_catchup_window, info.buffer_dropped)
    return dict(zip((OVERLAPPED, MISSED, OVERFLOWED), counts, strict=True))


def unnoticed_overflow(seen: Any) -> int:
    """Count the firings that a full buffer has dropped since an operator last resumed it."""
    return int(seen.info.buffer_dropped) - _number_after("full buffer so far:", seen)
