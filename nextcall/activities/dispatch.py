"""The activity that a worker registers for a queue. It takes every type, since a type is a name."""

import time
from collections.abc import Sequence
from typing import Annotated, Any

import pydantic
from pydantic_core import from_json, to_json
from temporalio import activity
from temporalio.common import RawValue

from nextcall.activities.agents import AgentActivity
from nextcall.activities.crons import CronActivity
from nextcall.activities.delivery import Delivery, Post
from nextcall.activities.jobs import JobActivity, UnreadableActivity, hand_back
from nextcall.activities.packs import PackActivity
from nextcall.model import ids, records
from nextcall.model.agents import AgentRecord
from nextcall.model.crons import Firing
from nextcall.model.entries import Heartbeat
from nextcall.model.errors import InvalidError
from nextcall.model.jobs import Attempts, JobHeartbeat, JobRecord, unreadable

_Task = Annotated[AgentRecord | Firing | JobRecord, pydantic.Field(discriminator="kind")]


class Dispatcher:
    def __init__(self, post: Post) -> None:
        self._post = post

    @activity.defn(dynamic=True)
    async def run(self, args: Sequence[RawValue]) -> Any:
        data = args[0].payload.data if args else b""
        try:
            task: AgentRecord | Firing | JobRecord = records.load(_Task, data)
        except InvalidError as error:
            return await self._unreadable(args, data, error)
        if isinstance(task, AgentRecord):
            delivery = Delivery(self._post, ids.of(task.id).group, Heartbeat())
            return await delivery.attend(AgentActivity(delivery, task).handle())
        if isinstance(task, Firing):
            held = self._delivery(ids.of(task.cron.id).group, Attempts())
            return await held.attend(CronActivity(held, task).handle())
        held = self._delivery(task.group, task.attempts)
        handler = PackActivity if len(task.items) > 1 else JobActivity
        return await held.attend(handler(held, task).handle())

    def _delivery(self, group: str | None, attempts: Attempts) -> Delivery[JobHeartbeat]:
        details = activity.info().heartbeat_details
        heartbeat: JobHeartbeat = (
            records.load(JobHeartbeat, to_json(details[0]))
            if details
            else JobHeartbeat(attempts=attempts)
        )
        return Delivery(self._post, group, heartbeat)

    async def _unreadable(self, args: Sequence[RawValue], data: bytes, error: InvalidError) -> Any:
        """Garbage becomes a dead job. What another worker could read waits for that one."""
        info = activity.info()
        if info.workflow_id:
            raise error
        held = self._delivery(None, Attempts())
        if args and args[0].payload.metadata.get("encoding") not in _PLAIN:
            hand_back(held, unknown="waits for a worker with the codec that wrote it")
        if _is_newer(data):
            hand_back(held, unknown="waits for a worker of the later release that wrote it")
        job = unreadable(info.activity_id, info.task_queue, data, time.time())
        job.attempts.error = f"its payload cannot be decoded: {error}"
        return await held.attend(UnreadableActivity(held, job).handle())


_PLAIN = (b"json/plain", b"binary/plain", b"binary/null")


def _is_newer(data: bytes) -> bool:
    try:
        return bool(from_json(data)["v"] > 1)
    except (ValueError, TypeError, KeyError):
        return False
