"""Cron jobs in Temporal: one Schedule each, whose action carries our record."""

import asyncio
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any

from temporalio.api.common.v1 import WorkflowType
from temporalio.api.enums.v1 import ScheduleOverlapPolicy, WorkflowExecutionStatus
from temporalio.api.schedule import v1 as pb
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice import v1 as service
from temporalio.service import RPCStatusCode

from nextcall.client import agents
from nextcall.client.server import GoneError, Server
from nextcall.model import ids, names
from nextcall.model.calendars import compile_calendars
from nextcall.model.commands import Command
from nextcall.model.crons import PUNCTUAL, CronRecord
from nextcall.model.crontimes import YEARS
from nextcall.model.entries import Entry
from nextcall.model.errors import UnavailableError
from nextcall.model.jobs import Ended, JobHeartbeat
from nextcall.model.records import Found, check_same

_OVERLAP = {
    "skip": ScheduleOverlapPolicy.SCHEDULE_OVERLAP_POLICY_SKIP,
    "queue": ScheduleOverlapPolicy.SCHEDULE_OVERLAP_POLICY_BUFFER_ALL,
    "allow": ScheduleOverlapPolicy.SCHEDULE_OVERLAP_POLICY_ALLOW_ALL,
}
_PAUSED = "paused by nextcall at "


def _ranges(numbers: frozenset[int]) -> list[pb.Range]:
    runs = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    spans = [[number for _, number in run] for _, run in runs]
    return [pb.Range(start=span[0], end=span[-1], step=1) for span in spans]


def _timing(cron: CronRecord) -> pb.Schedule:
    """When it fires. Compiling calendars can take a while, so call this off the event loop."""
    settings = cron.options.settings
    tz, calendars = compile_calendars(settings.cron, settings.tz)
    schedule = pb.Schedule(spec=pb.ScheduleSpec(timezone_name=tz))
    for minutes, hours, box in calendars:
        schedule.spec.structured_calendar.add(
            second=_ranges(frozenset({0})),
            minute=_ranges(minutes),
            hour=_ranges(hours),
            day_of_month=_ranges(box.days),
            month=_ranges(box.months),
            year=[] if box.years == YEARS else _ranges(box.years),
            day_of_week=_ranges(box.weekdays),
        )
    schedule.spec.structured_calendar[
        0
    ].comment = f"{' '.join(settings.cron.split())[:99]} in {settings.tz}"
    if settings.jitter:
        schedule.spec.jitter.FromTimedelta(timedelta(seconds=settings.jitter))
    schedule.policies.overlap_policy = _OVERLAP[cron.server_overlap]
    window = PUNCTUAL + settings.jitter if settings.missed == "skip" else 10 * 365 * 86400
    schedule.policies.catchup_window.FromTimedelta(timedelta(seconds=window))
    return schedule


async def _build(server: Server, cron: CronRecord, state: pb.ScheduleState) -> pb.Schedule:
    schedule = await asyncio.to_thread(_timing, cron)
    schedule.state.CopyFrom(state)
    action = schedule.action.start_workflow
    action.workflow_id = cron.id
    action.workflow_type.CopyFrom(WorkflowType(name=names.CRON_WORKFLOW))
    action.task_queue.CopyFrom(TaskQueue(name=ids.task_queue(ids.of(cron.id).app, cron.queue)))
    action.input.CopyFrom(await server.encode(replace(cron, paused_at=None)))
    if summary := server.summary(cron.call.summary):
        action.user_metadata.summary.CopyFrom((await server.encode(summary)).payloads[0])
    return schedule


def _note(paused_at: float) -> str:
    return _PAUSED + datetime.fromtimestamp(paused_at, UTC).isoformat()


async def describe(server: Server, id: str) -> tuple[CronRecord, Any]:
    seen = await server.rpc("describe_schedule", service.DescribeScheduleRequest(schedule_id=id))
    cron: CronRecord = await server.decode(
        CronRecord, seen.schedule.action.start_workflow.input.payloads[0]
    )
    if seen.schedule.state.paused:
        cron.paused_at = 0  # If it was paused in Temporal's UI, the note has no time.
        with suppress(ValueError):
            note = seen.schedule.state.notes.removeprefix(_PAUSED)
            cron.paused_at = datetime.fromisoformat(note).timestamp()
    return cron, seen


async def differs(cron: CronRecord, stored: pb.Schedule) -> bool:
    """True after the zone data has changed, or someone edited the schedule by hand."""
    wanted = await asyncio.to_thread(_timing, cron)
    return bool(stored.spec != wanted.spec or stored.policies != wanted.policies)


async def add(server: Server, new: CronRecord) -> None:
    def again(known: CronRecord) -> CronRecord:
        check_same(known, new)
        return known.added_again(new)

    while not await _edit(server, new.id, again):
        paused = new.paused_at is not None
        state = pb.ScheduleState(paused=paused, notes=_note(new.paused_at or 0) if paused else "")
        request = service.CreateScheduleRequest(
            schedule_id=new.id,
            schedule=await _build(server, new, state),
            request_id=str(uuid.uuid4()),
        )
        if await server.rpc("create_schedule", request, allow=RPCStatusCode.ALREADY_EXISTS):
            return


async def _edit(server: Server, id: str, change: Callable[[CronRecord], CronRecord]) -> bool:
    """Write until a read shows the change, and never if nothing would change.

    Rewriting an unchanged schedule can lose a run. An update with a stale conflict token, and the
    first of two patches that arrive together, are dropped without an error.
    """
    for tries in range(40):
        try:
            cron, seen = await describe(server, id)
            wanted = change(cron)
            if wanted.paused_at != cron.paused_at:
                note = None if wanted.paused_at is None else _note(wanted.paused_at)
                patch = (
                    pb.SchedulePatch(pause=note) if note else pb.SchedulePatch(unpause="resumed")
                )
                await _patch(server, id, patch)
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
        wanted = cron.obeying(command).options

        def change(known: CronRecord) -> CronRecord:
            # Clearing an override twice would clear the next one too.
            return known.obeying(
                replace(command, changes={}) if known.options == wanted else command
            )

        return await _edit(server, cron.id, change)
    try:
        if command.verb == "remove":
            await server.rpc("delete_schedule", service.DeleteScheduleRequest(schedule_id=cron.id))
        else:
            overlap = _OVERLAP[cron.options.settings.overlap]
            if overlap == _OVERLAP["allow"]:
                # A run's workflow id ends in its second, and a second run of that id is dropped.
                await asyncio.sleep(1 - time.time() % 1)
            trigger = pb.TriggerImmediatelyRequest(overlap_policy=overlap)
            await _patch(server, cron.id, pb.SchedulePatch(trigger_immediately=trigger))
            await describe(server, cron.id)  # Lets the scheduler take this patch before the next.
    except GoneError:
        return False
    return True


async def read(server: Server, id: str) -> Found | None:
    try:
        cron, seen = await describe(server, id)
    except GoneError:
        return None
    found = Found(cron, [], described=seen.schedule)
    found.entries.append(await _entry(server, cron, seen.info, found))
    return found


async def _entry(server: Server, cron: CronRecord, info: pb.ScheduleInfo, found: Found) -> Entry:
    """Look back through the recent firings for the latest one that ran."""
    runs, skipped, now = info.action_count, 0, time.time()
    for action in reversed(info.recent_actions):
        started = action.start_workflow_result
        try:
            seen = await agents.describe(server, started.workflow_id, started.run_id)
        except GoneError:
            break
        workflow = seen.workflow_execution_info
        if workflow.status == WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING:
            runs -= 1
            activity = next(iter(seen.pending_activities), None)
            details = activity.heartbeat_details.payloads if activity else ()
            heartbeat: JobHeartbeat = (
                await server.decode(JobHeartbeat, details[0]) if details else JobHeartbeat()
            )
            if activity and agents.is_held(activity):
                return cron.entry(now, runs, heartbeat, heartbeat, open=True)
            if details:
                return cron.entry(now, runs, heartbeat, None, open=True)
            found.waiting_since = action.actual_time.ToMicroseconds() / 1e6
        elif names.STATE in workflow.memo.fields:
            ended: Ended = await server.decode(Ended, workflow.memo.fields[names.STATE])
            skipped = max(skipped, ended.skipped)
            if ended.ran:
                entry = cron.entry(now, runs - skipped, ended.heartbeat, None, open=False)
                # With no dead job to speak for it, the entry reports an exhausted run itself.
                unheard = ended.heartbeat.attempts.trouble and not ended.dead
                return replace(entry, result=ended.result, trouble="failing" if unheard else None)
    return cron.entry(now, 0 if skipped else runs, None, None, open=False)


async def listed(server: Server, prefix: str) -> list[str]:
    request = service.ListSchedulesRequest(maximum_page_size=1000)
    return [
        entry.schedule_id
        async for page in server.pages("list_schedules", request)
        for entry in page.schedules
        if entry.schedule_id.startswith(prefix)
    ]
