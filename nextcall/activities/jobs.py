"""Runs one queued job. It retries as the same activity, and counts attempts in its heartbeats."""

import random
from collections.abc import Iterable
from dataclasses import replace

from nextcall.activities.answers import (
    Answer,
    Complete,
    Fail,
    JobTask,
    PutBack,
    expect_redelivery,
    put_back_without_a_run,
)
from nextcall.base.log import log
from nextcall.client import queues
from nextcall.declaring.decisions import after_job, settings_for
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.record import Ended, JobHeartbeat, JobRecord, succeeded
from nextcall.model.options import Settings
from nextcall.model.outcomes import Outcome
from nextcall.model.views.entries import Entry
from nextcall.model.views.runs import with_note
from nextcall.worker.child.messages import RunJobs
from nextcall.worker.hooks import call_hooks, call_hooks_once_stored
from nextcall.worker.slots.queue import Turn


async def run_job(task: JobTask, job: JobRecord) -> Answer:
    if answer := await answer_losses(task, job):
        return answer
    settings = settings_for(task.worker.registry, job)
    turn = await task.wait_for_turn(isolated=needs_isolation(task, settings))
    if turn is None:
        return put_back_without_a_run(task)
    with turn:
        outcome = await run_in_turn(task, turn, job, settings)
    attempts = task.details.attempts
    decision = after_job(attempts, outcome, settings, task.end_of(outcome), random.random())
    if decision.step == "again":
        return PutBack(decision.attempts)
    if decision.step == "dead":
        return await store_as_dead(task, job, decision.attempts, outcome.traceback)
    ended = succeeded(decision.attempts, outcome)
    await _call_on_stop_hooks(task, job, job.entries(ended=ended))
    return Complete(ended)


def count_losses(task: JobTask) -> bool:
    """Count the deliveries that no worker answered as losses. Return whether there were any."""
    details = task.details
    lost = task.info.attempt - 1 - details.answered
    details.answered = task.info.attempt - 1
    if lost > 0:
        details.attempts = details.attempts.after_losses(lost, task.now(), random.random())
    return lost > 0


async def answer_losses(task: JobTask, job: JobRecord) -> Answer | None:
    """Return the answer for a job that must wait or die after lost workers, or else None."""
    if not count_losses(task):
        return None
    attempts = task.details.attempts
    if attempts.retry_at is None:
        return await store_as_dead(task, job, attempts)
    if attempts.retry_at <= task.now():
        return None
    expect_redelivery(task, attempts.retry_at)
    return PutBack(attempts)


def needs_isolation(task: JobTask, settings: Settings) -> bool:
    return settings.isolated or task.details.attempts.needs_isolation


async def run_in_turn(task: JobTask, turn: Turn, job: JobRecord, settings: Settings) -> Outcome:
    task.expect_others()
    request = RunJobs(replace(job, attempts=task.details.attempts), settings.timeout)
    work = await task.wait_for(task.start(turn, request))
    ((_, outcome),) = work.collect()
    details = task.details
    details.progress = outcome.progress
    details.runs = with_note(
        details.runs, outcome, details.attempts.spent + 1, task.end_of(outcome)
    )
    if outcome.ending == "returned":
        expect_redelivery(task, task.now())
    return outcome


async def store_as_dead(
    task: JobTask, job: JobRecord, attempts: Attempts, traceback: str | None = None
) -> Answer:
    """Store the dead job before this activity closes, so that a crash between loses nothing."""
    server, attempts = task.worker.server, replace(attempts, trouble="failing")
    dead = job.dead(
        attempts, traceback, task.info.activity_run_id or task.info.workflow_run_id or ""
    )
    # The heartbeat makes sure that nobody has removed the job meanwhile.
    if not await task.store_details():
        return put_back_without_a_run(task)
    can_store = await server.has_standalone_activities()
    if can_store and not await task.keep_trying(lambda: queues.start(server, dead)):
        return put_back_without_a_run(task)
    task.worker.metrics.count_dead(job.name, len(job.items))
    log.error("%s is dead (%s): %s", job.name, dead.id, attempts.error)
    await _call_on_stop_hooks(task, job, dead.entries())
    return Fail(
        Ended(dead=dead.id if can_store else None, heartbeat=JobHeartbeat(attempts=attempts))
    )


async def _call_on_stop_hooks(task: JobTask, job: JobRecord, entries: Iterable[Entry]) -> None:
    """Call the `on_stop` hooks.

    For a keyed job they wait until its activity has closed, because until then a hook's `add` of
    the same key would do nothing.
    """
    info = task.info

    async def once_closed() -> list[Entry] | None:
        seen = await queues.describe(
            task.worker.server, info.activity_id, info.activity_run_id or ""
        )
        return None if seen and seen.info.status == queues.OPEN else list(entries)

    if task.heartbeats.is_gone:
        return
    if job.packable or info.workflow_id:
        await call_hooks(task.worker, entries)
    else:
        call_hooks_once_stored(task.worker, once_closed)
