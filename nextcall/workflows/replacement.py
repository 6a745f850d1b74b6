"""Holds the newest version of a job that was added with if_exists="replace", until it is stored.

An activity cannot be changed, and its id is taken while it is open. So the old job must close
before the new one is stored. This workflow, which has the job's id, keeps the new one meanwhile.
"""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from nextcall.model import names
from nextcall.model.jobs.record import Replacement

_LONGEST_PAUSE = 5.0


@workflow.defn(name=names.REPLACEMENT_WORKFLOW)
class ReplacementWorkflow:
    def __init__(self) -> None:
        self.newest: Replacement | None = None

    @workflow.signal(name=names.REPLACE)
    def replace(self, job: Replacement) -> None:
        self.newest = job

    @workflow.run
    async def run(self, carried_over: Replacement | None = None) -> None:
        self.newest, pause = self.newest or carried_over, 0.1
        while job := self.newest:
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(job)
            is_stored = await workflow.execute_activity(
                names.REPLACE,
                job,
                result_type=bool,
                start_to_close_timeout=timedelta(seconds=15),
                retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=_LONGEST_PAUSE)),
            )
            if self.newest is not job:
                continue
            if is_stored:
                return
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self.newest is not job, timeout=pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
