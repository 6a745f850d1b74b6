"""The one activity that a worker registers for a queue.

It accepts every activity type, because we use the function's name as the type.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any

from pydantic import Tag
from pydantic_core import from_json, to_json
from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from nextcall.activities.agents import run_agent
from nextcall.activities.answers import (
    Answer,
    Complete,
    Fail,
    JobTask,
    Park,
    PutBack,
    leave_to_another,
    restart_if_resumed,
)
from nextcall.activities.batches import run_batch
from nextcall.activities.crons import run_cron
from nextcall.activities.jobs import run_job, store_as_dead
from nextcall.activities.packs import run_pack
from nextcall.base.clock import clock
from nextcall.base.errors import InvalidError
from nextcall.base.limits import FORMAT
from nextcall.client.server import GoneError
from nextcall.model import ids, records
from nextcall.model.agents.heartbeats import AgentHeartbeat
from nextcall.model.agents.record import AgentRecord
from nextcall.model.crons.firings import Firing
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.batches import BatchRecord
from nextcall.model.jobs.heartbeats import Ended, JobHeartbeat
from nextcall.model.jobs.record import JobRecord, unreadable
from nextcall.model.outcomes import Outcome
from nextcall.worker.slots.queue import ServedQueue
from nextcall.worker.slots.turns import Workload
from nextcall.worker.state import WorkerState
from nextcall.worker.task import Task

_Input = Annotated[
    Annotated[AgentRecord, Tag("agent")] | Annotated[Firing, Tag("firing")] | records.TaggedJobs,
    records.BY_TYPE,
]
_Steps = Coroutine[Any, Any, Answer]
_PLAIN_ENCODINGS = (b"json/plain", b"binary/plain", b"binary/null")


def activity_for(worker: WorkerState, queue: ServedQueue) -> Callable[..., Any]:
    """Return the activity that decodes a record, takes the steps for its kind, and answers."""
    # Building these takes about 40 ms, which the first job should not have to wait for.
    for shape in (_Input, JobRecord, JobHeartbeat, Ended):
        records.adapter(shape)

    @activity.defn(dynamic=True)
    async def run(args: Sequence[RawValue]) -> Any:
        try:
            task, steps = _choose(worker, queue, records.load(_Input, _data(args)))
        except InvalidError as error:
            if activity.info().workflow_id:
                raise
            task = Task(worker, queue, Workload(None), _job_details(Attempts()))
            steps = _handle_unreadable(task, args, error)
        with task:
            answering = asyncio.create_task(_answer(task, steps))
            while not answering.done():
                # The SDK cancels us when it has seen no heartbeat. We send our own, and hear of
                # a real cancellation from those.
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([answering])
        answering.result()
        activity.raise_complete_async()  # This tells the SDK that we have answered ourselves.

    return run


def _choose(
    worker: WorkerState, queue: ServedQueue, given: AgentRecord | Firing | JobRecord
) -> tuple[Task[Any], _Steps]:
    if isinstance(given, AgentRecord):
        agent_task = Task(worker, queue, Workload(ids.of(given.id).group), AgentHeartbeat())
        return agent_task, run_agent(agent_task, given)
    if isinstance(given, Firing):
        task = Task(worker, queue, Workload(ids.of(given.cron.id).group), _job_details(Attempts()))
        return task, run_cron(task, given)
    records.check(given)
    load = Workload(given.group, isinstance(given, BatchRecord))
    if given.is_pack:
        load.pace, load.size = queue.paces[given.name], len(given.items)
    task = Task(worker, queue, load, _job_details(given.attempts))
    if isinstance(given, BatchRecord):
        return task, run_batch(task, given)
    return task, run_pack(task, given) if given.is_pack else run_job(task, given)


def _job_details(attempts: Attempts) -> JobHeartbeat:
    """A job that was delivered before goes on from its last heartbeat."""
    for stored in activity.info().heartbeat_details[:1]:
        with suppress(InvalidError):  # If they are not ours, it starts from the beginning.
            return records.load(JobHeartbeat, to_json(stored))
    return JobHeartbeat(attempts=attempts)


async def _answer(task: Task[Any], steps: _Steps) -> None:
    """Take the steps, and send their answer until Temporal has it.

    The SDK would drop an answer after a few seconds of an outage, and the job would run again.
    """
    answer = await steps
    with suppress(GoneError):  # It was removed a moment ago.
        await task.keep_trying(lambda: _send(task, answer))
    if isinstance(answer, Park):
        await restart_if_resumed(task, answer)


async def _send(task: Task[Any], answer: Answer) -> None:
    async with task.worker.server.asking() as client:
        handle = client.get_async_activity_handle(task_token=task.info.task_token)
        match answer:
            case _ if task.heartbeats.removed_at:
                await handle.report_cancellation()
            case Complete():
                await handle.complete(answer.result)
            case Fail():
                error = answer.ended.heartbeat.attempts.error or "dead"
                await handle.fail(
                    ApplicationError(error, answer.ended, type="Dead", non_retryable=True)
                )
            case PutBack():
                again = ApplicationError(
                    answer.attempts.error or "waiting for its turn",
                    type="Retrying",
                    next_retry_delay=timedelta(seconds=answer.wait()),
                )
                details = task.details.put_back(answer.attempts, task.info.attempt)
                await handle.fail(again, last_heartbeat_details=[details])


async def _handle_unreadable(
    task: JobTask, args: Sequence[RawValue], error: InvalidError
) -> Answer:
    """Put back a payload that another worker could read, and store any other as a dead job."""
    if args and args[0].payload.metadata.get("encoding") not in _PLAIN_ENCODINGS:
        why = "waits for a worker with the codec that wrote it"
        return leave_to_another(task, Outcome("unknown", error=why))
    if _is_newer(_data(args)):
        why = "waits for a worker of the later release that wrote it"
        return leave_to_another(task, Outcome("unknown", error=why))
    job = unreadable(task.info.activity_id, task.info.task_queue, _data(args), clock.now())
    return await store_as_dead(task, job, Attempts(error=f"its payload cannot be decoded: {error}"))


def _data(args: Sequence[RawValue]) -> bytes:
    return args[0].payload.data if args else b""


def _is_newer(data: bytes) -> bool:
    try:
        return bool(from_json(data)["v"] > FORMAT)
    except (ValueError, TypeError, KeyError):
        return False
