"""The workflow of one firing of a cron job."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy, SearchAttributeKey
from temporalio.exceptions import ApplicationError

from nextcall.model import names, records
from nextcall.model.crons.firings import Firing, FiringEnded
from nextcall.model.crons.log import FiringLog
from nextcall.model.crons.record import CronRecord
from nextcall.workflows.activity import start_run

_NOMINAL = SearchAttributeKey.for_datetime(names.NOMINAL_TIME)


@workflow.defn(name=names.CRON_WORKFLOW)
class CronWorkflow:
    @workflow.run
    async def run(self, cron: CronRecord) -> FiringEnded:
        info = workflow.info()
        started, before = info.workflow_start_time, _before()
        at = info.typed_search_attributes.get(_NOMINAL, started)
        firing = Firing(cron=cron, at=at.timestamp(), started=started.timestamp(), busy=before.busy)
        firing.previous = before.log
        retry = RetryPolicy(maximum_interval=timedelta(seconds=1))
        ended: FiringEnded = await start_run(cron, firing, FiringEnded, retry)
        ended.skipped = before.skipped + (not ended.ran)
        attempts = ended.heartbeat.attempts
        memo = {"call": cron.call.summary, "last error": attempts.error or "none"}
        workflow.upsert_memo({names.STATE: ended, **memo})
        if ended.ran and attempts.trouble:
            raise ApplicationError(attempts.error or "dead", ended, type="Dead", non_retryable=True)
        return ended


def _before() -> FiringEnded:
    """Return how the previous firing ended.

    A Schedule passes each workflow the result or the failure of the one before it.
    """
    failure = workflow.get_last_failure()
    if isinstance(failure, ApplicationError) and failure.type == "Dead":
        dead: FiringEnded = records.adapter(FiringEnded).validate_python(failure.details[0])
        return dead
    return workflow.get_last_completion_result(FiringEnded) or FiringEnded(log=FiringLog())
