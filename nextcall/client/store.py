"""The `Store` that is Temporal."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import TaskQueueType, WorkerStatus
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice import v1 as service

from nextcall.client import agents, once, queues, schedules
from nextcall.client.packer import Packer
from nextcall.client.server import WORKER_BEAT, GoneError, Server
from nextcall.loops import each
from nextcall.model import ids, names
from nextcall.model.agents import AgentRecord
from nextcall.model.commands import Command
from nextcall.model.crons import CronRecord
from nextcall.model.entries import Selection
from nextcall.model.errors import InvalidError, UnavailableError
from nextcall.model.jobs import JobRecord
from nextcall.model.records import Found, QueueStatus, Record, Unreadable
from nextcall.tracebacks import describe

WORKFLOWS = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
ACTIVITIES = TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY

# Up to this many agents, `list` reads each one. Past it, it trusts the memos of those that sleep.
_READ_EACH = 200
# Temporal's lists lag behind its writes, so we remember our own for this long.
_LAG = 5.0
# A live worker polls at least once in this time.
_POLL = 70.0


class TemporalStore:
    durable = True

    def __init__(self, app: str, server: Server) -> None:
        self.app = app
        self.server = server
        self._packer = Packer(self._start)
        self._written: dict[str, float] = {}

    def now(self) -> float:
        return time.time()

    def _wrote(self, id: str) -> None:
        self._written.pop(id, None)
        self._written[id] = now = time.monotonic()
        while self._written[oldest := next(iter(self._written))] < now - _LAG:
            del self._written[oldest]

    async def _start(self, jobs: JobRecord) -> None:
        await queues.start(self.server, jobs)
        self._wrote(jobs.id)

    async def put(self, record: Record, *, pack: bool = False) -> str:
        if isinstance(record, JobRecord):
            if pack and record.packable:
                return await self._packer.add(record)
            await queues.start(self.server, record)
        elif isinstance(record, AgentRecord):
            await agents.add(self.server, record)
        else:
            await schedules.add(self.server, record)
        self._wrote(record.id)
        return record.id

    async def checkpoint(self, record: Record) -> str:
        return await once.checkpoint(self.server, record)

    async def put_once(self, record: Record, checkpoint: str) -> None:
        await once.put(self.server, record, checkpoint)
        self._wrote(record.id)

    async def read(self, id: str) -> Found | None:
        kind = ids.of(id).kind
        read = {"agent": agents.read, "cron": schedules.read}.get(kind, queues.read)
        try:
            return await read(self.server, id)
        except UnavailableError:
            raise
        except Exception as error:  # Anyone may have written it, and a codec may raise anything.
            why = str(error) if isinstance(error, InvalidError) else describe(error)
            return Found(unreadable := Unreadable(id, why), [unreadable.entry()])

    async def send(self, record: AgentRecord | CronRecord, command: Command) -> bool:
        self._wrote(record.id)
        if isinstance(record, AgentRecord):
            return await agents.send(self.server, record, command)
        if command.verb == "remove":
            await once.leave_tombstone(self.server, record.id)
        return await schedules.send(self.server, record, command)

    async def drop(self, id: str) -> bool:
        kind = ids.of(id).kind
        if kind in ("job", "dead"):
            return await queues.terminate(self.server, id, "removed")
        try:
            async with self.server.asking() as client:
                if kind == "agent":
                    await client.get_workflow_handle(id).terminate(reason="removed")
                else:
                    await client.get_schedule_handle(id).delete()
        except GoneError:
            return False
        return True

    async def revive(self, record: JobRecord) -> bool:
        self._wrote(record.revived(0).id)
        return await queues.revive(self.server, record)

    async def differs(self, found: Found) -> bool:
        assert isinstance(found.record, CronRecord)
        return await schedules.differs(found.record, found.described)

    async def scan(
        self, kinds: Sequence[str], selection: Selection, *, thorough: bool = False
    ) -> list[Found]:
        if thorough:
            await self._let_lists_catch_up()
        found = [one for kind in kinds for one in await self._scan(kind, selection)]
        return list({one.id: one for one in found}.values())

    async def _scan(self, kind: str, selection: Selection) -> list[Found]:
        prefix = ids.prefix(self.app, kind, selection.group)
        status = "Completed" if selection.state == "finished" else "Running"
        fresh = time.monotonic() - _LAG
        recent = {id for id, at in self._written.items() if at > fresh and id.startswith(prefix)}
        trusted: dict[str, AgentRecord] = {}
        if kind == "agent":
            memos = await agents.listed(self.server, prefix, status)
            listed = list(memos)
            if len(memos) > _READ_EACH and status == "Running" and await self._keeps_up(listed[0]):
                asleep = (one for one in memos.values() if one and not one.is_due(self.now()))
                trusted = {one.id: one for one in asleep if one.id not in recent}
        elif kind == "cron":
            listed = await schedules.listed(self.server, prefix)
        else:
            listed = await queues.listed(self.server, prefix, status)
        wanted = set(filter(ids.parse, {*listed, *recent} - trusted.keys()))
        if selection.names and kind != "agent":
            wanted = {id for id in wanted if ids.of(id).name in selection.names}
        found, seen = list(map(agents.found, trusted.values())), set(wanted)
        while wanted:  # A pack may have handed its jobs on since it was listed.
            read = list(filter(None, await each(wanted, self.read)))
            found += read
            wanted = {child for one in read for child in one.children} - seen
            seen |= wanted
        return found

    async def _let_lists_catch_up(self) -> None:
        """Write something, and wait until a list shows it."""
        id = ids.own_queue(self.app, f"mark/{ids.token()}")
        async with self.server.asking() as client:
            await client.start_workflow(
                "nextcall.mark",
                id=id,
                task_queue=ids.own_queue(self.app, "marks"),
                execution_timeout=timedelta(minutes=2),
            )
        began = time.monotonic()
        try:
            for tries in range(45):
                request = service.CountWorkflowExecutionsRequest(query=f"WorkflowId = '{id}'")
                if (await self.server.rpc("count_workflow_executions", request)).count:
                    # A cluster indexes each shard apart, so leave the others as long again.
                    return await asyncio.sleep(time.monotonic() - began)
                await asyncio.sleep(0.03 + 0.05 * tries)
            raise UnavailableError("Temporal's lists lag by over 50 s; try again later")
        finally:
            delete = service.DeleteWorkflowExecutionRequest(
                workflow_execution=WorkflowExecution(workflow_id=id)
            )
            with suppress(GoneError):
                await self.server.rpc("delete_workflow_execution", delete)

    async def _describe_queue(self, name: str, kind: TaskQueueType.ValueType) -> Any:
        request = service.DescribeTaskQueueRequest(
            task_queue=TaskQueue(name=name), task_queue_type=kind, report_stats=True
        )
        return await self.server.rpc("describe_task_queue", request)

    async def agents_waiting(self) -> int:
        """How many agents have a signal, a timer or a report that no worker has picked up."""
        both = [ids.own_queue(self.app, purpose) for purpose in (names.NEW_AGENTS, names.AGENTS)]
        seen = await each(both, partial(self._describe_queue, kind=WORKFLOWS))
        return sum(one.stats.approximate_backlog_count for one in seen)

    async def _keeps_up(self, some_agent: str) -> bool:
        return not await self.agents_waiting() and await agents.has_worker(self.server, some_agent)

    async def _gone(self, queue: str) -> set[str]:
        """Workers that have said goodbye or gone silent. Their polls stay listed for minutes."""
        if not (await self.server.capabilities()).worker_heartbeats:
            return set()
        request = service.ListWorkersRequest(
            query=f"TaskQueue = '{ids.task_queue(self.app, queue)}'"
        )
        pages = self.server.pages("list_workers", request)
        beats = [one.worker_heartbeat async for page in pages for one in page.workers_info]
        recent = self.now() - 4 * WORKER_BEAT.total_seconds()
        running = [one for one in beats if one.status == WorkerStatus.WORKER_STATUS_RUNNING]
        alive = {one.worker_identity for one in running if one.heartbeat_time.seconds > recent}
        return {one.worker_identity for one in beats} - alive

    async def queue(self, name: str) -> QueueStatus:
        describe_queue = partial(self._describe_queue, ids.task_queue(self.app, name))
        activities, workflows = await each([ACTIVITIES, WORKFLOWS], describe_queue)
        # A full worker stops polling for activities, but never for workflow tasks.
        recent = self.now() - _POLL
        workers = {p.identity for p in workflows.pollers if p.last_access_time.seconds > recent}
        workers -= await self._gone(name) if workers else set()
        stats = [
            one.stats for one in (activities, workflows) if one.stats.approximate_backlog_count
        ]
        return QueueStatus(
            name,
            sorted(workers),
            sum(one.approximate_backlog_count for one in stats),
            max((one.approximate_backlog_age.ToSeconds() for one in stats), default=0),
        )
