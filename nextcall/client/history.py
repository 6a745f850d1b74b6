"""Reads an entry's runs from the histories and the closed activities that Temporal keeps."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from pydantic_core import from_json
from temporalio.api.common.v1 import WorkflowExecution

from nextcall.base.clock import clock
from nextcall.client import executions, queues, schedules
from nextcall.client.server import GoneError, Server
from nextcall.client.timestamps import unix_seconds
from nextcall.model import ids, names
from nextcall.model.agents.record import AgentRecord
from nextcall.model.crons.firings import FiringEnded
from nextcall.model.crons.log import FiringLog
from nextcall.model.crons.record import CronRecord
from nextcall.model.jobs.heartbeats import JobHeartbeat
from nextcall.model.jobs.record import JobRecord
from nextcall.model.views import histories
from nextcall.model.views.runs import Ran

_PAGE = 100


async def runs(server: Server, id: str, last: int) -> list[Ran] | None:
    """Return the latest runs, newest first, or None if Temporal has nothing under the id."""
    read = {"agent": _agents_runs, "cron": _crons_runs}.get(ids.of(id).kind, _jobs_runs)
    rows: list[Ran] | None = None
    # Each reader goes back in time, and yields the rows of one execution after another.
    async with aclosing(read(server, id)) as executions:
        async for more in executions:
            rows = [*(rows or []), *reversed(more)]
            if len(rows) >= last:
                break
    return rows and sorted(rows, key=lambda row: row.at, reverse=True)[:last]


async def _agents_runs(server: Server, id: str) -> AsyncGenerator[list[Ran], None]:
    """Yield an agent's runs, following continue-as-new backwards.

    Runs from before the agent was added anew can be found only through a list.
    """
    seen: set[str] = set()

    async def back_from(run_id: str) -> AsyncIterator[list[Ran]]:
        while run_id not in seen and (events := await executions.events(server, id, run_id)):
            started = events[0].workflow_execution_started_event_attributes
            seen.add(started.original_execution_run_id)
            yield await _runs_in(server, events)
            if not (run_id := started.continued_execution_run_id):
                return

    async for rows in back_from(""):
        yield rows
    async for listed in executions.matching(server, f"WorkflowId = '{id}'", _PAGE):
        async for rows in back_from(listed.execution.run_id):
            yield rows


async def _runs_in(server: Server, events: list[Any]) -> list[Ran]:
    """Return the runs in one history.

    An agent has one activity at a time, so each report belongs to the last activity that was
    scheduled.
    """
    rows: list[Ran] = []
    sent: AgentRecord | None = None
    began = 0.0
    for event in events:
        kind, at = event.WhichOneof("attributes"), unix_seconds(event.event_time)
        body = getattr(event, kind)
        if kind == "activity_task_scheduled_event_attributes":
            sent, began = await server.decode(AgentRecord, body.input.payloads[0]), at
        elif kind == "activity_task_started_event_attributes":
            began = at
        elif sent and kind == "activity_task_completed_event_attributes":
            report: AgentRecord = await server.decode(AgentRecord, body.result.payloads[0])
            rows += histories.of_agent(sent, report, began, at)
        elif sent and kind == "activity_task_timed_out_event_attributes":
            rows.append(histories.of_lost_agent(sent, began, at))
    return rows


async def _crons_runs(server: Server, id: str) -> AsyncGenerator[list[Ran], None]:
    cron = info = None
    with suppress(GoneError):  # The firings of a removed cron job are still kept.
        cron, schedule = await schedules.describe(server, id)
        info = schedule.info
        yield []
    needs_latest_drops = True
    async for execution in _firings(server, id, info):
        rows, ended = await _firings_runs(server, execution)
        if cron and info and ended and needs_latest_drops:
            needs_latest_drops = False
            rows += _latest_drops(cron, info, ended.log) if ended.log else []
        yield rows
    if cron and info and needs_latest_drops and info.action_count == len(info.running_workflows):
        yield _latest_drops(cron, info, FiringLog())


def _latest_drops(cron: CronRecord, info: Any, log: FiringLog) -> list[Ran]:
    """Return rows for the firings that the server has dropped since the latest one ended."""
    started = [unix_seconds(action.schedule_time) for action in info.recent_actions]
    created = unix_seconds(info.create_time)
    latest = max([*started, created])  # A run may be for an earlier time.
    first_at = min([*cron.times(latest, 1), clock.now()])
    return histories.of_gap(cron, first_at, cron.dropped_since(log, schedules.drops(info), created))


async def _firings(server: Server, id: str, info: Any) -> AsyncIterator[WorkflowExecution]:
    """Yield the firings, newest first.

    The latest come from the schedule itself, because a list may not show them yet.
    """
    latest = [action.start_workflow_result for action in info.recent_actions] if info else []
    for execution in reversed(latest):
        yield execution
    known = {execution.run_id for execution in latest}
    async for listed in executions.matching(server, f"TemporalScheduledById = '{id}'", _PAGE):
        if listed.execution.run_id not in known:
            yield listed.execution


async def _firings_runs(
    server: Server, execution: WorkflowExecution
) -> tuple[list[Ran], FiringEnded | None]:
    events = await executions.events(server, execution.workflow_id, execution.run_id)
    if not events:
        return [], None
    started = events[0].workflow_execution_started_event_attributes
    cron: CronRecord = await server.decode(CronRecord, started.input.payloads[0])
    nominal = started.search_attributes.indexed_fields[names.NOMINAL_TIME]
    at = cron.time_meant(datetime.fromisoformat(from_json(nominal.data)).timestamp())
    for event in events:
        if payloads := event.activity_task_completed_event_attributes.result.payloads:
            ended: FiringEnded = await server.decode(FiringEnded, payloads[0])
            rows = histories.of_firing(cron, at, ended, unix_seconds(event.event_time))
            if ended.dead:
                resumed = _jobs_runs(server, ids.of_resumed_cron_run(cron.id, ended.dead))
                rows += [replace(row, id=cron.id) async for more in resumed for row in more]
            return rows, ended
    seen = await executions.describe(server, execution.workflow_id, execution.run_id)
    for activity in seen.pending_activities:
        return await _runs_so_far(server, cron.job(at, ""), activity), None
    return [], None


async def _runs_so_far(server: Server, job: JobRecord, activity: Any) -> list[Ran]:
    """Return the failed attempts of an activity that has no result."""
    for details in activity.heartbeat_details.payloads:
        heartbeat: JobHeartbeat = await server.decode(JobHeartbeat, details)
        until = unix_seconds(activity.last_attempt_complete_time)
        return histories.of_job(job.id, job.call(job.items[0]), job.at, heartbeat, None, until)
    return []


async def _jobs_runs(server: Server, id: str) -> AsyncGenerator[list[Ran], None]:
    await server.require_standalone_activities("queued jobs")
    latest = await queues.describe(server, id, whole=True)
    if latest is None:
        return
    yield await _activitys_runs(server, latest)
    async for run_id in queues.run_ids(server, id):
        if run_id != latest.info.run_id:
            seen = await queues.describe(server, id, run_id, whole=True)
            yield await _activitys_runs(server, seen) if seen else []


async def _activitys_runs(server: Server, seen: Any) -> list[Ran]:
    job = await queues.input_of(server, seen)
    ended = await queues.how_it_ended(server, seen)
    if ended is None:
        return await _runs_so_far(server, job, seen.info)
    call, closed = job.call(job.items[0]), unix_seconds(seen.info.close_time)
    return histories.of_job(job.id, call, job.at, ended.heartbeat, ended, closed)
