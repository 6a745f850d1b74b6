"""Starts the activity with which an agent's or a cron job's workflow asks a worker for a run."""

from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import Priority, RetryPolicy

from nextcall.base.environment import LOST_AFTER
from nextcall.base.limits import FOREVER
from nextcall.model import ids, names
from nextcall.model.agents.record import AgentRecord
from nextcall.model.crons.record import CronRecord


def start_run(
    entry: AgentRecord | CronRecord, payload: object, result: type, retry: RetryPolicy
) -> workflow.ActivityHandle[Any]:
    id = ids.of(entry.id)
    return workflow.start_activity(
        entry.call.name,
        payload,
        result_type=result,
        task_queue=ids.task_queue(id.app, entry.queue),
        start_to_close_timeout=timedelta(seconds=FOREVER),
        heartbeat_timeout=timedelta(seconds=LOST_AFTER),
        retry_policy=retry,
        # A run that has begun is waited for, or the next one could overlap it.
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        priority=Priority(entry.priority, names.fairness_key(id.group)),
        summary=names.as_summary(entry.call.summary),
    )
