"""The activity of one job. It retries in place, and keeps its count in its heartbeats."""

import random
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from typing import NoReturn

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from nextcall.activities.delivery import Delivery
from nextcall.activities.run import Run
from nextcall.client import queues
from nextcall.log import log
from nextcall.model.entries import Entry
from nextcall.model.errors import UnavailableError
from nextcall.model.jobs import Attempts, Ended, JobHeartbeat, JobRecord, succeeded
from nextcall.model.options import Settings
from nextcall.model.outcomes import Outcome

# The SDK logs a traceback for any other category, and the run has logged its own line.
_QUIET = ApplicationErrorCategory.BENIGN


def put_back(delivery: Delivery[JobHeartbeat], attempts: Attempts) -> NoReturn:
    """Answer this delivery, and have Temporal make another at the attempts's `retry_at`."""
    assert attempts.retry_at is not None
    wait = max(attempts.retry_at - delivery.now(), 0.001)
    heartbeat = replace(
        delivery.heartbeat, attempts=attempts, answered=delivery.info.attempt, stuck=None
    )
    activity.heartbeat(replace(heartbeat, waiting=False))
    raise ApplicationError(
        attempts.error or "waiting for its turn",
        type="Retrying",
        next_retry_delay=timedelta(seconds=wait),
        category=_QUIET,
    )


def hand_back(
    delivery: Delivery[JobHeartbeat], wait: float | None = None, *, unknown: str | None = None
) -> NoReturn:
    """Put it back as it came. `unknown` says why this worker cannot run it."""
    outcome = Outcome("returned", wait=0 if delivery.ending else wait)
    if unknown:
        log.warning("%s was put back: %s", delivery.info.activity_id, unknown)
        outcome = Outcome("unknown", error=unknown)
    now = delivery.now()
    attempts = delivery.heartbeat.attempts.after(outcome, Settings(), now, now, random.random())
    if not unknown and wait is None:
        delivery.expect_back(attempts.retry_at)
    put_back(delivery, attempts)


def count_losses(delivery: Delivery[JobHeartbeat]) -> int:
    """How many deliveries since the last answer ended with a silent worker."""
    lost = max(0, delivery.info.attempt - 1 - delivery.heartbeat.answered)
    delivery.heartbeat.answered = delivery.info.attempt - 1
    return lost


async def bury(
    delivery: Delivery[JobHeartbeat], job: JobRecord, attempts: Attempts, trace: str | None
) -> JobRecord:
    run_id = delivery.info.activity_run_id or delivery.info.workflow_run_id or ""
    dead = job.dead(attempts, trace, run_id)
    if await delivery.site.server.has_queues():
        await queues.start(delivery.site.server, dead)
    log.error("%s is dead (%s): %s", job.name, dead.id, attempts.error)
    return dead


class JobActivity:
    def __init__(self, delivery: Delivery[JobHeartbeat], job: JobRecord) -> None:
        self.delivery = delivery
        self.job = job

    async def handle(self) -> Ended:
        delivery, heartbeat, site = self.delivery, self.delivery.heartbeat, self.delivery.site
        crashed = heartbeat.attempts.alone
        heartbeat.attempts = heartbeat.attempts.after_losses(count_losses(delivery))
        try:
            if crashed and heartbeat.attempts.spent >= self._settings().attempts:
                return await self._die(heartbeat.attempts, None)
            if heartbeat.attempts.suspect and site.suspect:
                hand_back(delivery)
            if heartbeat.attempts.suspect:
                site.suspect = delivery.info.task_token
            return await self._run()
        except UnavailableError as error:
            log.warning("%s goes back to its queue: %s", self.job.id, error)
            hand_back(delivery)
        finally:
            if site.suspect == delivery.info.task_token:
                site.suspect = None

    async def _run(self) -> Ended:
        delivery, heartbeat = self.delivery, self.delivery.heartbeat
        if not await delivery.admit():
            hand_back(delivery)
        if heartbeat.attempts.suspect:
            heartbeat.attempts = replace(heartbeat.attempts, alone=True)
            if not await delivery.confirm():  # The mark must be stored before it can crash.
                hand_back(delivery)
        if not await self._is_wanted():
            return Ended(ran=False)
        job, settings = replace(self.job, attempts=heartbeat.attempts), self._settings()
        if heartbeat.waiting:  # Or `get` would say so until the next heartbeat.
            heartbeat.waiting = False
            activity.heartbeat(heartbeat)
        run = await delivery.run_one(Run.of_job(delivery.host, job, job.items[0], settings))
        outcome, now = run.outcome, delivery.now()
        heartbeat.progress = outcome.progress
        if outcome.ending == "ok":
            return await self._finish(succeeded(job.attempts, outcome, now - run.took))
        attempts = job.attempts.after(outcome, settings, now - run.took, now, random.random())
        attempts = self._bounded(attempts, outcome)
        if outcome.ending == "returned":
            delivery.expect_back(attempts.retry_at)
        if attempts.retry_at is not None:
            put_back(delivery, attempts)
        return await self._die(attempts, outcome.traceback)

    def _settings(self) -> Settings:
        return Settings.of(self.delivery.host.registry.options(self.job.name) | self.job.options)

    async def _is_wanted(self) -> bool:
        return True

    def _bounded(self, attempts: Attempts, outcome: Outcome) -> Attempts:
        return attempts

    async def _finish(self, ended: Ended) -> Ended:
        await self._tell(self.job.entries(ended=ended))
        return ended

    async def _tell(self, entries: Iterable[Entry]) -> None:
        """While a keyed job is open, a hook's `add` of it would do nothing."""
        delivery, info = self.delivery, self.delivery.info

        async def once_closed() -> list[Entry] | None:
            server = delivery.site.server
            seen = await queues.describe(server, info.activity_id, info.activity_run_id or "")
            return None if seen and seen.info.status == queues.OPEN else list(entries)

        if self.job.packable or info.workflow_id:
            await delivery.tell(entries)
        elif delivery.host.registry.on_stop:
            delivery.tell_once_stored(once_closed)

    async def _die(self, attempts: Attempts, trace: str | None) -> Ended:
        ended = await self._store_dead(attempts, trace)
        raise ApplicationError(
            attempts.error or "dead", ended, type="Dead", non_retryable=True, category=_QUIET
        )

    async def _store_dead(self, attempts: Attempts, trace: str | None) -> Ended:
        """The dead job is stored before this activity closes, so a crash between loses nothing."""
        delivery = self.delivery
        attempts = replace(attempts, alone=False, trouble="failing")
        if not await delivery.confirm():
            hand_back(delivery)
        dead = await bury(delivery, self.job, attempts, trace)
        await self._tell(dead.entries())
        stored = await delivery.site.server.has_queues()
        return Ended(dead=dead.id if stored else None, heartbeat=JobHeartbeat(attempts=attempts))


class UnreadableActivity(JobActivity):
    """A payload that is no record of ours."""

    async def handle(self) -> Ended:
        return await self._die(self.job.attempts, None)
