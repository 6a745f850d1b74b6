"""Handles one firing of a cron job. If the firing should run, it is treated like a queued job."""

import random
from contextlib import suppress
from dataclasses import replace

from nextcall.activities.answers import (
    Answer,
    Complete,
    Fail,
    JobTask,
    PutBack,
    put_back_without_a_run,
)
from nextcall.activities.jobs import answer_losses, needs_isolation, run_in_turn, store_as_dead
from nextcall.base.errors import UnavailableError
from nextcall.base.limits import FRESH
from nextcall.base.log import log
from nextcall.client import schedules
from nextcall.client.server import GoneError
from nextcall.declaring.decisions import after_job, settings_for
from nextcall.model.crons.log import Drops, FiringLog
from nextcall.model.crons.record import CronRecord, Firing
from nextcall.model.jobs.record import Ended, succeeded

# The run of a paused cron job checks this often whether it may go on with its retries.
_WHILE_PAUSED = 5.0


async def run_cron(task: JobTask, firing: Firing) -> Answer:
    if task.info.attempt == 1 and (why := firing.reason_to_skip(task.now())):
        log.info("%s skipped a firing (%s): %s", firing.cron.call.name, firing.cron.id, why)
        skipped = (await _begin_log(task, firing)).after_skip(why, task.now())
        return _with_log(task, firing, Ended(ran=False, busy=firing.busy), skipped)
    began = task.details.attempts.first_run or task.now()
    answer = await _attempt(task, firing)
    if isinstance(answer, PutBack):
        return answer
    # A dead run completes its activity too. The workflow then fails in its place.
    ended, now = answer.ended if isinstance(answer, Fail) else answer.result, task.now()
    assert isinstance(ended, Ended)
    ended.busy = firing.busy_after(began, now)
    firing_log = await _begin_log(task, firing)
    if ended.ran:
        firing_log = firing_log.after_run(began, now)
    return _with_log(task, firing, ended, firing_log)


async def _begin_log(task: JobTask, firing: Firing) -> FiringLog:
    totals: Drops = {}
    if firing.may_follow_a_gap:
        with suppress(GoneError, UnavailableError):  # A later firing logs what this one misses.
            _, seen = await schedules.describe(task.worker.server, firing.cron.id)
            totals = schedules.drops(seen.info)
    return firing.begin_log(totals)


def _with_log(task: JobTask, firing: Firing, ended: Ended, firing_log: FiringLog) -> Answer:
    name = firing.cron.call.name
    for reason, count in firing_log.gap.items():
        log.info("%s skipped %d firings (%s): %s", name, count, firing.cron.id, reason)
    task.worker.metrics.count_skipped(name, sum(firing_log.gap.values()) + bool(firing_log.reason))
    return Complete(replace(ended, log=firing_log))


async def _attempt(task: JobTask, firing: Firing) -> Answer:
    registry, run_id = task.worker.registry, task.info.workflow_run_id or ""
    if answer := await answer_losses(task, firing.cron.job(firing.at, run_id)):
        return answer
    isolated = needs_isolation(task, settings_for(registry, firing.cron))
    turn = await task.wait_for_turn(isolated=isolated)
    if turn is None:
        return put_back_without_a_run(task)
    with turn:
        try:
            cron = await _as_it_is_now(task, firing)
        except UnavailableError:
            return put_back_without_a_run(task)
        step = firing.step(cron, has_run=task.details.attempts.first_run is not None)
        if step == "wait":
            return put_back_without_a_run(task, _WHILE_PAUSED)
        if step == "drop" or cron is None:
            return Complete(Ended(ran=False))
        job, settings = cron.job(firing.at, run_id), settings_for(registry, cron)
        outcome = await run_in_turn(task, turn, job, settings)
    attempts = task.details.attempts
    decision = after_job(attempts, outcome, settings, task.end_of(outcome), random.random(), cron)
    if decision.step == "again":
        return PutBack(decision.attempts)
    if decision.step == "dead":
        return await store_as_dead(task, job, decision.attempts, outcome.traceback)
    return Complete(succeeded(decision.attempts, outcome))


async def _as_it_is_now(task: JobTask, firing: Firing) -> CronRecord | None:
    """Return the cron job as it is now, or None if it is gone.

    While the firing waited, the job may have been paused, removed or updated.
    """
    if task.now() - firing.started < FRESH:
        return firing.cron
    try:
        cron, _ = await schedules.describe(task.worker.server, firing.cron.id)
    except GoneError:
        return None
    return cron
