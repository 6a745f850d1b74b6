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
from nextcall.model.agents import Agent
from nextcall.model.crons import Firing
from nextcall.model.entries import Pulse
from nextcall.model.errors import InvalidError
from nextcall.model.jobs import JobPulse, Jobs, Tally, unreadable

_Task = Annotated[Agent | Firing | Jobs, pydantic.Field(discriminator="kind")]


class Dispatcher:
    def __init__(self, post: Post) -> None:
        self._post = post

    @activity.defn(dynamic=True)
    async def run(self, args: Sequence[RawValue]) -> Any:
        data = args[0].payload.data if args else b""
        try:
            task: Agent | Firing | Jobs = records.load(_Task, data)
        except InvalidError as error:
            return await self._unreadable(args, data, error)
        if isinstance(task, Agent):
            delivery = Delivery(self._post, ids.of(task.id).group, Pulse())
            return await delivery.attend(AgentActivity(delivery, task).handle())
        if isinstance(task, Firing):
            held = self._delivery(ids.of(task.cron.id).group, Tally())
            return await held.attend(CronActivity(held, task).handle())
        held = self._delivery(task.group, task.tally)
        handler = PackActivity if len(task.items) > 1 else JobActivity
        return await held.attend(handler(held, task).handle())

    def _delivery(self, group: str | None, tally: Tally) -> Delivery[JobPulse]:
        details = activity.info().heartbeat_details
        pulse: JobPulse = (
            records.load(JobPulse, to_json(details[0])) if details else JobPulse(tally=tally)
        )
        return Delivery(self._post, group, pulse)

    async def _unreadable(self, args: Sequence[RawValue], data: bytes, error: InvalidError) -> Any:
        """Garbage becomes a dead job. What another worker could read waits for that one."""
        info = activity.info()
        if info.workflow_id:
            raise error
        held = self._delivery(None, Tally())
        if args and args[0].payload.metadata.get("encoding") not in _PLAIN:
            hand_back(held, unknown="waits for a worker with the codec that wrote it")
        if _is_newer(data):
            hand_back(held, unknown="waits for a worker of the later release that wrote it")
        job = unreadable(info.activity_id, info.task_queue, data, time.time())
        job.tally.error = f"its payload cannot be decoded: {error}"
        return await held.attend(UnreadableActivity(held, job).handle())


_PLAIN = (b"json/plain", b"binary/plain", b"binary/null")


def _is_newer(data: bytes) -> bool:
    try:
        return bool(from_json(data)["v"] > 1)
    except (ValueError, TypeError, KeyError):
        return False
