"""One firing of a cron job. Once it is clear that it should run, it is treated like a job."""

import random

from nextcall.activities.answers import Answer, Complete, Fail, JobTask, PutBack, hand_back
from nextcall.activities.jobs import answer_losses, die, needs_isolation, run_once
from nextcall.client import schedules
from nextcall.client.server import GoneError
from nextcall.log import log
from nextcall.model.crons import CronRecord, Firing
from nextcall.model.decisions import after_job, settings_for
from nextcall.model.errors import UnavailableError
from nextcall.model.jobs import Ended, succeeded
from nextcall.model.limits import FRESH

# How often a paused cron job's run looks whether it may go on with its retries.
_WHILE_PAUSED = 5.0


async def run_cron(task: JobTask, firing: Firing) -> Answer:
    if task.info.attempt == 1 and (why := firing.reason_to_skip(task.now())):
        log.info("%s skipped a firing (%s): %s", firing.cron.call.name, firing.cron.id, why)
        return Complete(Ended(ran=False, busy=firing.busy))
    began = task.details.attempts.first_run or task.now()
    answer = await _attempt(task, firing)
    if isinstance(answer, PutBack):
        return answer
    # A dead run completes its activity too. The workflow then fails in its place.
    ended = answer.ended if isinstance(answer, Fail) else answer.result
    assert isinstance(ended, Ended)
    ended.busy = firing.busy_after(began, task.now())
    return Complete(ended)


async def _attempt(task: JobTask, firing: Firing) -> Answer:
    registry, run_id = task.worker.registry, task.info.workflow_run_id or ""
    if answer := await answer_losses(task, firing.cron.job(firing.at, run_id)):
        return answer
    isolated = needs_isolation(task, settings_for(registry, firing.cron))
    turn = await task.wait_for_turn(isolated=isolated)
    if turn is None:
        return hand_back(task)
    with turn:
        try:
            cron = await _as_it_is_now(task, firing)
        except UnavailableError:
            return hand_back(task)
        step = firing.step(cron, has_run=task.details.attempts.first_run is not None)
        if step == "wait":
            return hand_back(task, _WHILE_PAUSED)
        if step == "drop" or cron is None:
            return Complete(Ended(ran=False))
        job, settings = cron.job(firing.at, run_id), settings_for(registry, cron)
        outcome = await run_once(task, turn, job, settings)
    attempts = task.details.attempts
    decision = after_job(attempts, outcome, settings, task.now(), random.random(), cron)
    if decision.step == "again":
        return PutBack(decision.attempts)
    if decision.step == "dead":
        return await die(task, job, decision.attempts, outcome.traceback)
    return Complete(succeeded(decision.attempts, outcome))


async def _as_it_is_now(task: JobTask, firing: Firing) -> CronRecord | None:
    """A firing that has waited may have been paused, removed or updated since."""
    if task.now() - firing.started < FRESH:
        return firing.cron
    try:
        cron, _ = await schedules.describe(task.worker.server, firing.cron.id)
    except GoneError:
        return None
    return cron
