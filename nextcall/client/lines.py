"""Lines in Temporal: a workflow for each, which we signal, and read from its history."""

import asyncio
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio.api.common.v1 import Payloads, WorkflowExecution
from temporalio.api.enums.v1 import WorkflowIdConflictPolicy
from temporalio.api.workflowservice import v1 as service
from temporalio.service import RPCStatusCode

from nextcall.base.errors import FullError, InvalidError
from nextcall.base.limits import WRITES_AT_ONCE
from nextcall.base.loops import each
from nextcall.client import executions, placeholders, queues
from nextcall.client.server import GoneError, Server
from nextcall.client.timestamps import unix_seconds
from nextcall.model import ids, names, records
from nextcall.model.jobs import lines
from nextcall.model.jobs.lines import MOST_PAGES, PAGE_JOBS, Line, News, PageRead, Stored
from nextcall.model.jobs.record import JobRecord, Replacement

# While no worker runs, each signal lengthens the history. Temporal ends a workflow at 50 MB, and
# writing the pages takes as much again as the signals.
_MOST_BYTES = 16 * 1024 * 1024
# A replacement makes all that came before it pointless, so past these limits it starts anew.
_EVENTS_BEFORE_A_FRESH_START = 500
_BYTES_BEFORE_A_FRESH_START = 2 * 1024 * 1024


async def describe(server: Server, id: str) -> Any:
    """Return what Temporal says of the line's workflow, or None if none is running."""
    try:
        info = (await executions.describe(server, id)).workflow_execution_info
    except GoneError:
        return None
    return info if info.status == executions.RUNNING else None


async def send(server: Server, id: str, signal: str, value: object, request_id: str) -> None:
    """Signal the line, and start it if need be. One run of it takes a request id only once."""
    request = service.SignalWithStartWorkflowExecutionRequest(
        **_start_fields(id, request_id), signal_name=signal, signal_input=await server.encode(value)
    )
    await _signal(server, id, "signal_with_start_workflow_execution", request)


async def tell(server: Server, id: str, signal: str = lines.WAKE, value: object = None) -> None:
    """Signal the line if there is one."""
    request = service.SignalWorkflowExecutionRequest(
        workflow_execution=WorkflowExecution(workflow_id=id),
        signal_name=signal,
        input=Payloads() if value is None else await server.encode(value),
        request_id=ids.token(),
    )
    try:
        await _signal(server, id, "signal_workflow_execution", request)
    except GoneError:
        return


async def _signal(server: Server, id: str, method: str, request: Any) -> None:
    try:
        await server.rpc(method, request)
    except InvalidError as error:
        if "limit for signal" in str(error):
            raise _no_worker(id) from None
        raise


def _no_worker(id: str) -> FullError:
    return FullError(
        f"{id} takes no more until a worker has run; the limit is 10,000 adds or 16 MB"
    )


def _start_fields(id: str, request_id: str) -> dict[str, Any]:
    return {
        "workflow_id": id,
        "request_id": request_id,
        "workflow_type": {"name": names.LINE_WORKFLOW},
        "task_queue": {"name": ids.own_queue(ids.app_of(id), names.AGENTS)},
        "workflow_task_timeout": timedelta(seconds=10),
    }


async def start(server: Server, line: Line, *, replacing: bool = False) -> bool:
    """Start a line's workflow with this state. Return False if one is running already."""
    request = service.StartWorkflowExecutionRequest(
        **_start_fields(line.id, ids.token()), input=await server.encode(line)
    )
    request.memo.fields[names.PAGES].CopyFrom((await server.encode(len(line.pages))).payloads[0])
    if replacing:
        policy = WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING
        request.workflow_id_conflict_policy = policy
    return bool(await server.rpc("start_workflow_execution", request, RPCStatusCode.ALREADY_EXISTS))


async def join(server: Server, job: JobRecord, running: Any) -> None:
    """Put a job into its line. `running` is what `describe` has said of that."""
    if job.is_cancelling and running and _is_long(running):
        old = await state(server, job.id)
        spent = old.page_ids if old else []
        await start(server, Line(id=job.id, items=[job], spent=spent), replacing=True)
        return
    if running and job.is_appended:
        await _refuse_if_full(server, job.id, running)
    signal = lines.REPLACE if isinstance(job, Replacement) else lines.APPEND
    await send(server, job.id, signal, job, job.life)


def _is_long(running: Any) -> bool:
    has_many_events = running.history_length > _EVENTS_BEFORE_A_FRESH_START
    return bool(has_many_events or running.history_size_bytes > _BYTES_BEFORE_A_FRESH_START)


async def _refuse_if_full(server: Server, id: str, running: Any) -> None:
    if running.history_size_bytes > _MOST_BYTES:
        raise _no_worker(id)
    pages = running.memo.fields.get(names.PAGES)
    if pages and await server.decode(int, pages) >= MOST_PAGES:
        raise FullError(
            f"{id} has as many jobs waiting as a key may have: {MOST_PAGES * PAGE_JOBS:,} small "
            "ones, or 128 MB; see what holds up the first"
        )


async def state(server: Server, id: str) -> Line | None:
    """Return the line as it will be once a worker has caught up, or None if there is none."""
    line, _ = await state_and_removal(server, id)
    return line


async def state_and_removal(server: Server, id: str) -> tuple[Line | None, float]:
    """Like `state`. Also return the time of the latest line's removal, or 0 if it had none."""
    try:
        info = (await executions.describe_between_tasks(server, id)).workflow_execution_info
    except GoneError:
        return None, 0
    if info.status != executions.RUNNING:
        return None, unix_seconds(info.close_time) if info.status == executions.TERMINATED else 0
    history = await executions.events(server, id, info.execution.run_id)
    return await _replay(server, id, history), 0


async def _replay(server: Server, id: str, history: list[Any]) -> Line:
    line, is_errand = Line(id=id), False
    news: News | None = None
    for event in history:
        kind = event.WhichOneof("attributes")
        body = getattr(event, kind)
        if kind == "workflow_execution_started_event_attributes":
            for payload in body.input.payloads:
                if body.workflow_type.name == names.LINE_WORKFLOW:
                    line = await server.decode(Line, payload)
                else:
                    line.items.append(await server.decode(Replacement, payload))
        elif kind == "workflow_execution_signaled_event_attributes":
            if shape := lines.SIGNALS.get(body.signal_name):
                line.receive(body.signal_name, await server.decode(shape, body.input.payloads[0]))
        elif kind == "activity_task_scheduled_event_attributes":
            is_errand = body.activity_type.name == names.ERRAND
        elif kind == "activity_task_completed_event_attributes" and is_errand:
            answer: lines.ErrandResult = await server.decode(
                lines.ErrandResult, body.result.payloads[0]
            )
            news = answer.news
        # A workflow gets the signals of one task ahead of the result, whichever came first.
        elif kind == "workflow_task_completed_event_attributes" and news:
            line.apply(news)
            news = None
        if event.event_id % 500 == 0:
            await asyncio.sleep(0)  # A worker's heartbeats share this event loop.
    if news:
        line.apply(news)
    return line


async def read_page(server: Server, id: str) -> PageRead:
    seen = await queues.describe(server, id, whole=True)
    return PageRead(id=id, job=await queues.input_of(server, seen) if seen else None)


def request_id_for(job: JobRecord, run_id: str) -> str:
    """Return the request id under which this run of a line stores this very record."""
    return ids.digest([run_id, records.dump(job).decode()])


async def as_stored(server: Server, seen: Any, job: JobRecord) -> Stored | None:
    """Return what a described activity holds, if that is this step. It may be None."""
    if seen is None or seen.info.canceled_reason == queues.REMOVED:  # An import brings that back.
        return None
    known = await queues.input_of(server, seen)
    return Stored.of(known, seen.run_id) if known.is_same_step(job) else None


async def remove(server: Server, id: str) -> bool:
    """Remove a line with all that waits in it. Return False if there is none.

    A slow worker could still store a job of the line. So we store that job ourselves, under the
    same request id, and the caller must then cancel it.
    """
    while running := await describe(server, id):
        run_id = running.execution.run_id
        if not await terminate(server, id, run_id):  # It may have continued as new.
            continue
        history = await executions.events(server, id, run_id)
        job = await _job_being_stored(server, history)
        if job and not await as_stored(server, await queues.describe(server, id, whole=True), job):
            request_id = request_id_for(job, run_id)
            await queues.start(server, queues.held_back(job), reuse_id=True, request_id=request_id)
        line = await _replay(server, id, history)
        await each(line.page_ids, partial(placeholders.delete, server), WRITES_AT_ONCE)
        return True
    return False


async def _job_being_stored(server: Server, history: list[Any]) -> JobRecord | None:
    for event in reversed(history):
        scheduled = event.activity_task_scheduled_event_attributes
        if scheduled.activity_type.name == names.ERRAND:
            errand: lines.Errand = await server.decode(lines.Errand, scheduled.input.payloads[0])
            return errand.job if errand.action == "store" else None
    return None


async def terminate(server: Server, id: str, run_id: str | None = None) -> bool:
    try:
        async with server.asking() as client:
            await client.get_workflow_handle(id, run_id=run_id).terminate(reason="removed")
    except GoneError:
        return False
    return True
