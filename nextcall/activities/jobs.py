"""Runs one queued job. It retries as the same activity, and counts attempts in its heartbeats.

The activity also runs the job's next steps on the same queue, and then its followers. It leaves all
others to the job's line.
"""

import random
from dataclasses import replace
from functools import partial

from nextcall.activities.answers import (
    Answer,
    Complete,
    Fail,
    JobTask,
    PutBack,
    end_of,
    expect_redelivery,
    park,
    paused_among,
    put_back_without_a_run,
)
from nextcall.base.clock import clock
from nextcall.base.errors import FullError
from nextcall.base.limits import RUNS_IN_AN_ACTIVITY
from nextcall.base.log import log
from nextcall.client import lines, queues
from nextcall.declaring.job_steps import next_step
from nextcall.declaring.settings import settings_for
from nextcall.model import ids
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.decisions import (
    AfterLoss,
    Decision,
    after_job,
    after_lost_worker,
)
from nextcall.model.jobs.heartbeats import Ended, died, succeeded
from nextcall.model.jobs.lines import REPORT, WAKE
from nextcall.model.jobs.record import JobRecord
from nextcall.model.notices import Notice
from nextcall.model.options import Settings
from nextcall.model.outcomes import Outcome
from nextcall.model.views import show
from nextcall.model.views.entries import Entry
from nextcall.worker.child.messages import RunJobs
from nextcall.worker.hooks import call_hooks, call_hooks_once_stored, leave_notice
from nextcall.worker.slots.turns import Turn


async def run_job(task: JobTask, given: JobRecord) -> Answer:
    answer = await answer_losses(task, task.details.remaining(given))
    while answer is None:
        answer = await _run_step(task, task.details.remaining(given))
    if await _tell_line(task, task.details.remaining(given), answer):
        return answer
    return put_back_without_a_run(task)


async def _run_step(task: JobTask, job: JobRecord) -> Answer | None:
    """Run the job once. Return None if the activity goes on with another run."""
    if task.details.has_gone_on and job.at > clock.now():
        return PutBack(replace(task.details.attempts, retry_at=job.at))
    if paused := await paused_among(task, job):
        return park(task, paused)
    settings, task.load.pausable = settings_for(task.worker.registry, job), job.pause_keys
    turn = await task.take_turn(isolated=needs_isolation(task, settings))
    if turn is None:
        return put_back_without_a_run(task)
    with turn:
        outcome = await run_in_turn(task, turn, job, settings)
    now = end_of(outcome)
    decision = after_job(task.details.attempts, outcome, settings, now, random.random())
    if decision.step != "done":
        return await carry_out(task, job, decision, outcome)
    ended = succeeded(decision.attempts, outcome, task.details)
    ended.next = next_step(task.worker.registry, job, [outcome], now) if outcome.next else None
    following = ended.next or next(iter(job.followers), None)
    has_room = len(task.details.runs) < RUNS_IN_AN_ACTIVITY
    if not (following and has_room and job.may_share_activity(following)):
        await _call_hooks_for_success(task, job, ended)
        return Complete(ended)
    return await _go_on(task, job, ended, following)


async def _go_on(
    task: JobTask, job: JobRecord, ended: Ended, following: JobRecord
) -> Answer | None:
    """Store that the run has ended, and only then let the next one begin."""
    task.details.note_going_on(ended.next, following.due)
    if not await task.store_details():
        return put_back_without_a_run(task)
    if not ended.next:
        entries = show.jobs(replace(job, followers=[]), ended=ended)
        task.worker.background.start(call_hooks(task.worker, entries))
    return None


async def _tell_line(task: JobTask, job: JobRecord, answer: Answer) -> bool:
    """Tell the job's line that the activity is about to close. Return False if it must not."""
    server, run_id = task.worker.server, task.info.activity_run_id or ""
    result, has_died = (
        answer.result if isinstance(answer, Complete) else None,
        isinstance(answer, Fail),
    )
    needs_line = (isinstance(result, Ended) and result.next) or (has_died and job.is_appended)
    closes = not isinstance(answer, PutBack) or task.heartbeats.cancel_requested
    try:
        # The heartbeat makes sure that the activity is still ours, and so has not reported yet.
        if needs_line and await task.store_details():
            task.worker.stay_for(2)
            report = partial(lines.send, server, job.id, REPORT, run_id, ids.token())
            return await task.keep_trying(report)
        if closes and ids.of(job.id).is_keyed_job:
            signal = (REPORT, run_id) if has_died else (WAKE, None)
            await task.keep_trying(partial(lines.tell, server, job.id, *signal))
    except FullError:  # The line takes signals again once a worker has continued it as new.
        return not needs_line and not has_died
    return not needs_line


def count_losses(task: JobTask, job: JobRecord) -> AfterLoss:
    """Count the workers that were lost while they held these jobs, and return what follows."""
    was_lost = task.details.note_delivery(task.info.attempt, clock.now(), random.random())
    attempts = task.details.attempts
    return after_lost_worker(attempts, clock.now(), is_pack=job.is_pack) if was_lost else "run"


async def answer_losses(task: JobTask, job: JobRecord) -> Answer | None:
    """Return the answer for a job that must not run now, after a lost worker. Else return None."""
    step = count_losses(task, job)
    for dead in task.details.handing_on:  # It has died, and its worker was about to store that.
        return await store_as_dead(task, job, dead.attempts, dead.failure(job.items[0]).traceback)
    if step == "dead":
        return await store_as_dead(task, job, task.details.attempts)
    return wait_after_losses(task) if step == "wait" else None


def wait_after_losses(task: JobTask) -> PutBack:
    expect_redelivery(task, task.details.attempts.retry_at)
    return PutBack(task.details.attempts)


def needs_isolation(task: JobTask, settings: Settings) -> bool:
    return settings.isolated or task.details.attempts.needs_isolation


async def run_in_turn(task: JobTask, turn: Turn, job: JobRecord, settings: Settings) -> Outcome:
    request = RunJobs(replace(job, attempts=task.details.attempts, followers=[]), [settings])
    work = await task.wait_for(task.start(turn, request))
    ((_, outcome),) = work.collect()
    task.details.note_run(job, outcome, end_of(outcome))
    if outcome.ending == "returned":
        expect_redelivery(task, clock.now())
    return outcome


async def carry_out(task: JobTask, job: JobRecord, decision: Decision, outcome: Outcome) -> Answer:
    if decision.step == "again":
        return PutBack(decision.attempts)
    if decision.step == "dead":
        return await store_as_dead(task, job, decision.attempts, outcome.traceback)
    return Complete(succeeded(decision.attempts, outcome, task.details))


async def store_as_dead(
    task: JobTask, job: JobRecord, attempts: Attempts, traceback: str | None = None
) -> Answer:
    """Store the dead job before this activity closes, so that a crash between loses nothing."""
    server, attempts = task.worker.server, replace(attempts, trouble="failing")
    run_id = task.info.activity_run_id or task.info.workflow_run_id or ""
    dead = job.dead(attempts, traceback, run_id)
    task.details.note_handing_on([dead.without_arguments()])
    # The heartbeat also makes sure that nobody has removed the job meanwhile.
    if not await task.store_details():
        return put_back_without_a_run(task)
    if task.heartbeats.cancel_requested and not job.is_cron_run:
        # It was replaced. If it were kept, resuming it would undo the newer job's work.
        task.details.note_handing_on([])
        return PutBack(attempts)

    async def store() -> None:
        await queues.start(server, dead)
        await leave_notice(task.worker, Notice(dead_id=dead.id))

    can_store = await server.has_standalone_activities()
    if not can_store:
        await call_hooks(task.worker, show.jobs(dead))
    elif not await task.keep_trying(store):
        return put_back_without_a_run(task)
    task.worker.metrics.count_dead(job.name, len(job.items))
    log.error("%s is dead (%s): %s", job.name, dead.id, attempts.error)
    return Fail(died(attempts, dead.id if can_store else None, task.details))


async def _call_hooks_for_success(task: JobTask, job: JobRecord, ended: Ended) -> None:
    """For a keyed job they wait until its activity has closed.

    Until then, a hook's `add` of the same key would do nothing.
    """

    async def once_closed() -> list[Entry] | None:
        seen = await queues.describe(task.worker.server, task.id, task.info.activity_run_id or "")
        if seen and seen.info.status == queues.OPEN:
            return None
        return [] if seen and queues.was_removed(seen) else list(show.jobs(job, ended=ended))

    if ended.next or task.heartbeats.is_over or not task.worker.registry.on_stop:
        return
    job = replace(job, followers=[])
    if job.packable:
        await call_hooks(task.worker, show.jobs(job, ended=ended))
    else:
        call_hooks_once_stored(task.worker, once_closed)
