"""The SDK's workers, which poll Temporal for our activities and workflows."""

from collections.abc import Callable
from datetime import timedelta
from importlib.metadata import version
from typing import Any

from temporalio import activity
from temporalio import worker as sdk
from temporalio.client import Client

from nextcall.base.limits import FOREVER
from nextcall.client import errands, restarts
from nextcall.model import ids, names
from nextcall.model.jobs.lines import Errand, ErrandResult
from nextcall.model.jobs.record import Replacement
from nextcall.model.notices import Notice
from nextcall.worker import hooks
from nextcall.worker.slots.polling import MOST_POLLS
from nextcall.worker.slots.queue import ServedQueue
from nextcall.worker.state import WorkerState
from nextcall.workflows.agent import AgentWorkflow
from nextcall.workflows.cron import CronWorkflow
from nextcall.workflows.line import LineWorkflow
from nextcall.workflows.replacement import ReplacementWorkflow

# Without this, the SDK reads and hashes the code of every loaded module, the app's included.
_BUILD_ID = f"nextcall-{version('nextcall')}"


def for_queue(client: Client, app: str, served: ServedQueue, run: Callable[..., Any]) -> sdk.Worker:
    few = sdk.FixedSizeSlotSupplier(20)
    return sdk.Worker(
        client,
        build_id=_BUILD_ID,
        task_queue=ids.task_queue(app, served.name),
        activities=[run],
        workflows=[CronWorkflow],
        workflow_runner=sdk.UnsandboxedWorkflowRunner(),
        # A firing has two workflow tasks, and after a crash a sticky queue would delay one.
        max_cached_workflows=0,
        tuner=sdk.WorkerTuner.create_composite(
            workflow_supplier=few,
            activity_supplier=served.throttle,
            local_activity_supplier=few,
            nexus_supplier=few,
        ),
        workflow_task_poller_behavior=sdk.PollerBehaviorSimpleMaximum(2),
        activity_task_poller_behavior=sdk.PollerBehaviorSimpleMaximum(MOST_POLLS),
        # Runs are interrupted by our own clock, which a second signal can move.
        graceful_shutdown_timeout=timedelta(seconds=FOREVER),
    )


def for_agents(client: Client, worker: WorkerState, purpose: str) -> sdk.Worker:
    """Make the SDK worker for one of the agents' two task queues.

    The one for `AGENTS` also does the lines' errands and the chores, whatever their queue.
    """

    @activity.defn(name=names.ERRAND)
    async def do_errand(errand: Errand) -> ErrandResult:
        info = activity.info()
        id, run_id = info.workflow_id or "", info.workflow_run_id or ""
        news = await errands.do(worker.server, id, run_id, errand)
        if news:
            worker.stay_for(1)
        return ErrandResult(news)

    @activity.defn(name=names.STORE_REPLACEMENT)
    async def store_replacement(job: Replacement) -> bool:
        run_id = activity.info().workflow_run_id or ""
        return bool(await errands.store(worker.server, job, run_id))

    @activity.defn(name=names.NOTICE)
    async def answer_notice(notice: Notice) -> None:
        await hooks.answer_notice(worker, notice)

    @activity.defn(name=names.RESTART)
    async def restart_job(restart: restarts.Restart) -> None:
        await restarts.carry_out(worker.server, restart)
        worker.stay_for(1)

    @activity.defn(name=names.FIND_PARKED)
    async def find_parked(group: str) -> None:
        if ids.pause_key(group) not in await worker.store.paused_groups():
            await worker.store.restart_parked(group)

    chores: list[Callable[..., Any]] = [do_errand, store_replacement, answer_notice]
    chores += [restart_job, find_parked]
    poller = sdk.Worker(
        client,
        build_id=_BUILD_ID,
        task_queue=ids.own_queue(worker.registry.app, purpose),
        workflows=[AgentWorkflow, LineWorkflow, ReplacementWorkflow],
        activities=chores if purpose == names.AGENTS else [],
        activity_task_poller_behavior=sdk.PollerBehaviorSimpleMaximum(1),
        # The workflows are ours and import only `model`; the sandbox would halve their speed.
        workflow_runner=sdk.UnsandboxedWorkflowRunner(),
        max_concurrent_workflow_tasks=20,
        max_cached_workflows=400 if purpose == names.NEW_AGENTS else 1000,
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
        graceful_shutdown_timeout=timedelta(seconds=2),
        nonsticky_to_sticky_poll_ratio=0.4,
    )
    # After an outage, a line gets up to 10,000 signals in one workflow task. The SDK would take
    # that for a deadlock after 2 s, on every try, and has no option for it but its debug mode.
    assert poller._workflow_worker
    poller._workflow_worker._deadlock_timeout_seconds = None
    return poller
