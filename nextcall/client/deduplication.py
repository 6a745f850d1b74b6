"""Stores a record at most once, however often it is sent, and however late.

Temporal refuses an id that is in use, but a keyed job, an agent or a cron job may use its id again
once it has ended. So a sender first takes a checkpoint, which says what had last happened under
the id, and keeps it with the record. If something else has ended under the id by the time of a
send, then that was either this record or an entry that it would have joined, and nothing is sent.

That does not hold for appended jobs, replacements and messages, of which one id takes many. If
anything has happened under the id since their checkpoint, we search for them.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio.common import WorkflowIDConflictPolicy

from nextcall.base.clock import clock
from nextcall.base.errors import InvalidError
from nextcall.client import agents, earlier, executions, lines, queues, schedules, single_jobs
from nextcall.client.server import GoneError, Server
from nextcall.client.timestamps import open_since
from nextcall.model import ids
from nextcall.model.agents.record import AgentRecord
from nextcall.model.crons.record import CronRecord
from nextcall.model.jobs.record import JobRecord
from nextcall.model.messages import MessageRecord
from nextcall.model.records import Record, Sent, check_same, is_in_order

# Two special checkpoints. Any other names the last entry that ended under the id.
_UNUSED = "unused"
_LIVE = "live"
# We know the server's time at least this well.
_CLOCK_ERROR = 5.0


@dataclass(frozen=True)
class _Latest:
    """The latest entry under an id."""

    checkpoint: str
    is_live: bool = False
    # The `life` of the record that made the entry.
    life: str | None = None


async def checkpoint(server: Server, record: Sent) -> str:
    if is_in_order(record):
        return " ".join([f"{clock.now():.0f}", *await _stage(server, record.id)])
    if isinstance(record, JobRecord) and not ids.of(record.root).is_keyed_job:
        # Such a job's id is random, so nothing can have used it before.
        return _UNUSED
    assert not isinstance(record, MessageRecord)
    return (await _latest(server, record)).checkpoint


async def _stage(server: Server, id: str) -> list[str]:
    """Return what changes when a record is stored under the id, unless by a signal to an open run.

    Temporal itself drops a signal whose request id that run has had.
    """
    seen = await queues.describe(server, id) if ids.of(id).kind == "job" else None
    run_id = _UNUSED
    with suppress(GoneError):
        info = (await executions.describe(server, id)).workflow_execution_info
        run_id = info.execution.run_id
        if info.status == executions.RUNNING:
            return [run_id]
    return [run_id, seen.run_id if seen else _UNUSED]


async def was_received(
    server: Server, record: Sent, checkpoint: str, let_lists_catch_up: Callable[[], Awaitable[None]]
) -> bool:
    """Whether a record for which `is_in_order` holds has been stored since its checkpoint."""
    time, *stage = checkpoint.split(" ")
    if stage == await _stage(server, record.id):
        # An open run drops a repeated signal, which is enough for an appended job. A replacement
        # would also cancel a later job, and a message would be checked against it.
        is_appended = isinstance(record, JobRecord) and record.is_appended
        is_run_open = len(stage) == 1
        return is_run_open and not is_appended and await _history_has(server, record, "")
    if await _history_has(server, record, ""):
        return True
    since = float(time) - _CLOCK_ERROR if time.isdigit() else 0  # Format 2 has no time here.
    await let_lists_catch_up()
    query = f"WorkflowId = '{record.id}' AND {open_since(since)}"
    async for info in executions.matching(server, query):
        if await _history_has(server, record, info.execution.run_id):
            return True
    if isinstance(record, JobRecord):
        async for _ in earlier.activities_of(server, record, since):
            return True
    return False


async def _history_has(server: Server, record: Sent, run_id: str) -> bool:
    for event in await executions.events(server, record.id, run_id):
        signal = event.workflow_execution_signaled_event_attributes
        start = event.workflow_execution_started_event_attributes
        for payload in (*signal.input.payloads, *start.input.payloads):
            if record.life.encode() in await server.plain_data(payload):
                return True
    return False


async def put(server: Server, record: Record, checkpoint: str) -> None:
    """Two senders of one record make the same request, under the record's `life`.

    Temporal answers a repeated request with the run that it started the first time, even if that
    has ended. It also refuses the start if an id that was unused has been used since.
    """
    reuse_id = checkpoint != _UNUSED
    if isinstance(record, JobRecord):
        has_line = ids.of(record.root).is_keyed_job and await lines.describe(server, record.id)
        if not (reuse_id or has_line or record.wait):
            await queues.start(server, record, reuse_id=False, request_id=record.life)
        elif await _must_be_stored(server, record, checkpoint):
            await single_jobs.add(server, record, request_id=record.life)
    elif await _must_be_stored(server, record, checkpoint):
        if isinstance(record, CronRecord):
            await schedules.add(server, record)
        else:
            await agents.add(server, record, reuse_id=reuse_id, request_id=record.life)


async def _must_be_stored(server: Server, record: Record, checkpoint: str) -> bool:
    """Whether the record still has to be stored, given what has happened since the checkpoint."""
    latest = await _latest(server, record)
    if latest.life == record.life:
        return False
    if latest.is_live:
        # Adding again does nothing to a job, but may change an agent's or a cron job's options.
        return not isinstance(record, JobRecord)
    # The entry that the checkpoint names may have passed the namespace's retention since.
    return checkpoint != _LIVE and latest.checkpoint in (checkpoint, _UNUSED)


async def _latest(server: Server, record: Record) -> _Latest:
    """Raise `InvalidError` if a live entry refuses the record, which then gets no checkpoint."""
    if isinstance(record, JobRecord):
        return await _latest_job(server, record.id)
    if isinstance(record, AgentRecord):
        return await _latest_agent(server, record)
    return await _latest_cron(server, record)


async def _latest_job(server: Server, id: str) -> _Latest:
    await server.require_standalone_activities("queued jobs")
    seen = await queues.describe(server, id, whole=True)
    is_open = queues.keeps_id(seen) and not queues.is_being_cancelled(seen)
    if is_open or await single_jobs.is_in_line(server, id):
        return _Latest(_LIVE, is_live=True)
    if seen is None:
        return _Latest(_UNUSED)
    try:
        job = await queues.input_of(server, seen)
    except (InvalidError, IndexError):
        return _Latest(seen.run_id)
    return _Latest(seen.run_id, life=job.life)


async def _latest_agent(server: Server, new: AgentRecord) -> _Latest:
    known = await agents.state(server, new.id)
    if known is None:
        # A workflow that was terminated in Temporal's UI has no state, but its id is used.
        return _Latest(await _latest_run(server, new.id))
    agent, heartbeat = known
    check_same(agent, new)
    if agent.ended:
        return _Latest(f"{agent.life} {agent.ended} after {agent.runs}", life=agent.life)
    if heartbeat is None:
        return _Latest(_LIVE, is_live=True, life=agent.life)
    # The run in progress may be the agent's last. An `add` during that run must still take effect
    # after it.
    return _Latest(f"{agent.life} finished after {agent.runs + 1}", is_live=True, life=agent.life)


async def _latest_cron(server: Server, new: CronRecord) -> _Latest:
    try:
        cron, _ = await schedules.describe(server, new.id)
    except GoneError:
        return _Latest(await _latest_run(server, _tombstone_id(new.id)))
    check_same(cron, new)
    return _Latest(_LIVE, is_live=True, life=cron.life)


async def _latest_run(server: Server, workflow_id: str) -> str:
    try:
        seen = await executions.describe(server, workflow_id)
    except GoneError:
        return _UNUSED
    return str(seen.workflow_execution_info.execution.run_id)


async def leave_tombstone(server: Server, cron_id: str) -> None:
    """Record that a cron job was removed.

    A deleted schedule leaves no trace, so we start a workflow that nobody runs.
    """
    async with server.asking() as client:
        await client.start_workflow(
            "nextcall.removed",
            id=_tombstone_id(cron_id),
            task_queue=ids.unpolled_queue(ids.of(cron_id).app),
            execution_timeout=timedelta(seconds=1),
            id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
        )


def _tombstone_id(cron_id: str) -> str:
    return ids.own_queue(ids.of(cron_id).app, f"removed/{ids.digest(cron_id)}")
