"""Reads what Temporal knows about an app's queues: their backlog and their workers."""

import asyncio
from collections import defaultdict
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

from temporalio.api.enums.v1 import TaskQueueType, WorkerStatus
from temporalio.api.taskqueue.v1 import RateLimitConfig, TaskQueue
from temporalio.api.workflowservice import v1 as service

from nextcall.base.clock import clock
from nextcall.client import clocks
from nextcall.client.server import WORKER_BEAT, Server
from nextcall.model import ids, names
from nextcall.model.store import QueueStatus

WORKFLOWS = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
ACTIVITIES = TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY
_RUNNING = WorkerStatus.WORKER_STATUS_RUNNING

# A live worker polls at least once in this time.
_POLL = 70.0
# Temporal Cloud counts describing a task queue as a list call, and a cluster allows ten of those a
# second.
_BETWEEN_LOOKS = 0.12


async def describe(
    server: Server, task_queue: str, kind: TaskQueueType.ValueType, *, stats: bool = True
) -> Any:
    """Describe a task queue: its pollers, its rate limit, and with `stats` its backlog."""
    request = service.DescribeTaskQueueRequest(
        task_queue=TaskQueue(name=task_queue),
        task_queue_type=kind,
        report_stats=stats,
        report_config=True,
    )
    return await server.rpc("describe_task_queue", request)


def is_zero(limit: RateLimitConfig) -> bool:
    """Whether a task queue's rate limit is zero, which is how a queue is paused."""
    return limit.HasField("rate_limit") and limit.rate_limit.requests_per_second == 0


def _agents_queues(app: str) -> list[str]:
    return [ids.own_queue(app, purpose) for purpose in (names.NEW_AGENTS, names.AGENTS)]


async def agents_waiting(server: Server, app: str) -> int:
    """Count the agents with a signal, a timer or a report that no worker has picked up."""
    seen = [await describe(server, name, WORKFLOWS) for name in _agents_queues(app)]
    return sum(one.stats.approximate_backlog_count for one in seen)


async def has_backlog(server: Server, app: str, queues: list[str]) -> bool:
    """Whether anything waits for a worker of these queues.

    It pauses between requests, to stay within the server's rate limit.
    """
    places = [(name, WORKFLOWS) for name in _agents_queues(app)]
    places.append((ids.own_queue(app, names.AGENTS), ACTIVITIES))
    places += [
        (ids.task_queue(app, one), kind) for one in queues for kind in (ACTIVITIES, WORKFLOWS)
    ]
    for name, kind in places:
        seen = await describe(server, name, kind)
        is_paused = is_zero(seen.config.queue_rate_limit)
        if seen.stats.approximate_backlog_count and not is_paused:
            return True
        await asyncio.sleep(_BETWEEN_LOOKS)
    return False


async def backlog_age(server: Server, task_queue: str) -> float:
    """Return how long the oldest activity's task has waited.

    A task queue that this request has loaded reports 0.
    """
    seen = await describe(server, task_queue, ACTIVITIES)
    return float(seen.stats.approximate_backlog_age.ToMilliseconds() / 1000)


async def status(server: Server, app: str, queue: str) -> QueueStatus:
    name = ids.task_queue(app, queue)
    activities = await describe(server, name, ACTIVITIES)
    workflows = await describe(server, name, WORKFLOWS)
    stats = [one.stats for one in (activities, workflows) if one.stats.approximate_backlog_count]
    return QueueStatus(
        queue,
        sorted(await _workers(server, name, workflows.pollers)),
        sum(one.approximate_backlog_count for one in stats),
        max((one.approximate_backlog_age.ToSeconds() for one in stats), default=0),
    )


async def _workers(server: Server, task_queue: str, pollers: Any) -> set[str]:
    """Return the identities of a task queue's live workers.

    We go by the workers' own heartbeats, and by polls only for workers that have sent none. Polls
    are less reliable: only those of the first partition are listed, and they stay for minutes after
    a worker ends.
    """
    # A full worker stops polling for activities, but never for workflow tasks.
    polling = {
        one.identity for one in pollers if one.last_access_time.seconds > clock.now() - _POLL
    }
    if not (await server.capabilities()).worker_heartbeats:
        return polling
    query = f"TaskQueue = '{task_queue}'"
    known = {worker.worker_identity for worker in await _list_workers(server, query)}
    by_skew: dict[float, set[str]] = defaultdict(set)
    for identity in known:
        by_skew[await clocks.skew_of(server, ids.app_of(task_queue), identity)].add(identity)
    alive = polling - known
    for skew, identities in by_skew.items():
        # A heartbeat has the time by its worker's clock.
        lately = datetime.fromtimestamp(clock.now() - skew, UTC) - 4 * WORKER_BEAT
        heard = await _list_workers(server, f"{query} AND HeartbeatTime > '{lately.isoformat()}'")
        alive |= identities & {one.worker_identity for one in heard if one.status == _RUNNING}
    return alive


async def served_queues(server: Server, app: str) -> set[str]:
    """Return the queues that have a worker, or had one in the last few minutes."""
    if not (await server.capabilities()).worker_heartbeats:
        return set()
    prefix = f"{ids.escape(app)}/"
    workers = await _list_workers(server, f"TaskQueue STARTS_WITH '{prefix}'")
    escaped = {worker.task_queue.removeprefix(prefix) for worker in workers}
    return {unquote(name) for name in escaped if not name.startswith("@")}


async def _list_workers(server: Server, query: str) -> list[Any]:
    pages = server.pages("list_workers", service.ListWorkersRequest(query=query))
    return [worker async for page in pages for worker in page.workers]
