"""Handles one firing of a cron job. If the firing should run, it is treated like a queued job."""

import random
from contextlib import suppress

from nextcall.activities.answers import (
    Answer,
    Complete,
    Fail,
    JobTask,
    PutBack,
    end_of,
    put_back_without_a_run,
)
from nextcall.activities.jobs import (
    answer_losses,
    carry_out,
    needs_isolation,
    run_in_turn,
)
from nextcall.base.clock import clock
from nextcall.base.errors import UnavailableError
from nextcall.base.limits import FRESH
from nextcall.base.log import log
from nextcall.client import schedules
from nextcall.client.server import GoneError
from nextcall.declaring.settings import settings_for
from nextcall.model.crons.firings import Firing, FiringEnded, Step, after_cron_run
from nextcall.model.crons.log import SUPERSEDED, Drops, FiringLog
from nextcall.model.crons.record import CronRecord
from nextcall.model.jobs.heartbeats import Ended

# The run of a paused cron job checks this often whether it may go on with its retries.
_WHILE_PAUSED = 5.0


async def run_cron(task: JobTask, firing: Firing) -> Answer:
    if task.info.attempt == 1 and (why := await _reason_to_skip(task, firing)):
        log.info("%s skipped a firing (%s): %s", firing.cron.call.name, firing.cron.id, why)
        skipped = firing.after_skip(why, clock.now(), await _drops(task, firing))
        return _complete(task, firing, skipped)
    began = task.details.attempts.first_run or clock.now()
    match await _attempt(task, firing):
        case PutBack() as answer:
            return answer
        # A dead run completes its activity too. The workflow then fails in its place.
        case Fail(ended) | Complete(Ended() as ended):
            result: Ended | None = ended
        case _:
            result = None
    ran = firing.after_run(result, began, clock.now(), await _drops(task, firing))
    return _complete(task, firing, ran)


async def _reason_to_skip(task: JobTask, firing: Firing) -> str | None:
    if (why := firing.reason_to_skip(clock.now())) == SUPERSEDED:
        with suppress(GoneError, UnavailableError):
            cron, seen = await schedules.describe(task.worker.server, firing.cron.id)
            run_id = task.info.workflow_run_id or ""
            if schedules.is_last_firing(cron, seen.info, firing.at, run_id):
                return None
    return why


async def _drops(task: JobTask, firing: Firing) -> Drops:
    """Return the server's counts of dropped firings, if there may be new ones."""
    if firing.may_follow_a_gap:
        with suppress(GoneError, UnavailableError):  # A later firing logs what this one misses.
            _, seen = await schedules.describe(task.worker.server, firing.cron.id)
            return schedules.drops(seen.info)
    return {}


def _complete(task: JobTask, firing: Firing, ended: FiringEnded) -> Complete:
    name, firing_log = firing.cron.call.name, ended.log or FiringLog()
    for reason, count in firing_log.gap.items():
        log.info("%s skipped %d firings (%s): %s", name, count, firing.cron.id, reason)
    task.worker.metrics.count_skipped(name, sum(firing_log.gap.values()) + bool(firing_log.reason))
    return Complete(ended)


async def _attempt(task: JobTask, firing: Firing) -> Answer | None:
    """Return the answer that a queued job would get, or None if the firing is dropped."""
    registry, run_id = task.worker.registry, task.info.workflow_run_id or ""
    if answer := await answer_losses(task, firing.cron.job(firing.at, run_id)):
        return answer
    turn = await task.take_turn(isolated=needs_isolation(task, settings_for(registry, firing.cron)))
    if turn is None:
        return put_back_without_a_run(task)
    with turn:
        try:
            cron, step = await _next_step(task, firing)
        except UnavailableError:
            return put_back_without_a_run(task)
        if step == "wait":
            return put_back_without_a_run(task, _WHILE_PAUSED)
        if step == "drop" or cron is None:
            return None
        job, settings = cron.job(firing.at, run_id), settings_for(registry, cron)
        outcome = await run_in_turn(task, turn, job, settings)
    if cron.call != firing.cron.call and not outcome.is_put_back:
        task.details.runs[-1].keep_call(cron.call)
    attempts = task.details.attempts
    decision = after_cron_run(cron, attempts, outcome, settings, end_of(outcome), random.random())
    return await carry_out(task, job, decision, outcome)


async def _next_step(task: JobTask, firing: Firing) -> tuple[CronRecord | None, Step]:
    """Return the cron job as it is now, or None if it is gone, and what the firing does next.

    While the firing waited, the job may have been paused, removed or updated. A `run_now` may
    have waited even before its workflow started, since the schedule starts one during a pause too.
    """
    has_run = task.details.attempts.first_run is not None
    if clock.now() - firing.started < FRESH and firing.cron.is_firing(firing.at):
        return firing.cron, firing.step(firing.cron, has_run=has_run)
    try:
        cron, seen = await schedules.describe(task.worker.server, firing.cron.id)
    except GoneError:
        return None, "drop"
    before_pause = schedules.was_sent_before_pause(cron, seen.info, task.info.workflow_run_id or "")
    return cron, firing.step(cron, has_run=has_run, was_sent_before_pause=before_pause)
