"""The activity of one job. It retries in place, and keeps its count in its heartbeats."""

import random
from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from typing import NoReturn

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from nextcall.activities.delivery import Delivery
from nextcall.activities.run import Run, log
from nextcall.client import queues
from nextcall.model.entries import Entry
from nextcall.model.errors import UnavailableError
from nextcall.model.jobs import Ended, JobPulse, Jobs, Tally, succeeded
from nextcall.model.options import Settings
from nextcall.model.outcomes import Outcome

# The SDK logs a traceback for any other category, and the run has logged its own line.
_QUIET = ApplicationErrorCategory.BENIGN


def put_back(delivery: Delivery[JobPulse], tally: Tally) -> NoReturn:
    """Answer this delivery, and have Temporal make another at the tally's `retry_at`."""
    assert tally.retry_at is not None
    wait = max(tally.retry_at - delivery.now(), 0.001)
    pulse = replace(delivery.pulse, tally=tally, answered=delivery.info.attempt, stuck=None)
    activity.heartbeat(replace(pulse, waiting=False))
    raise ApplicationError(
        tally.error or "waiting for its turn",
        type="Retrying",
        next_retry_delay=timedelta(seconds=wait),
        category=_QUIET,
    )


def hand_back(
    delivery: Delivery[JobPulse], wait: float | None = None, *, unknown: str | None = None
) -> NoReturn:
    """Put it back as it came. `unknown` says why this worker cannot run it."""
    outcome = Outcome("returned", wait=0 if delivery.ending else wait)
    if unknown:
        log.warning("%s was put back: %s", delivery.info.activity_id, unknown)
        outcome = Outcome("unknown", error=unknown)
    now = delivery.now()
    tally = delivery.pulse.tally.after(outcome, Settings(), now, now, random.random())
    if not unknown and wait is None:
        delivery.expect_back(tally.retry_at)
    put_back(delivery, tally)


def count_losses(delivery: Delivery[JobPulse]) -> int:
    """How many deliveries since the last answer ended with a silent worker."""
    lost = max(0, delivery.info.attempt - 1 - delivery.pulse.answered)
    delivery.pulse.answered = delivery.info.attempt - 1
    return lost


async def bury(delivery: Delivery[JobPulse], job: Jobs, tally: Tally, trace: str | None) -> Jobs:
    run_id = delivery.info.activity_run_id or delivery.info.workflow_run_id or ""
    dead = job.dead(tally, trace, run_id)
    if await delivery.site.server.has_queues():
        await queues.start(delivery.site.server, dead)
    log.error("%s is dead (%s): %s", job.name, dead.id, tally.error)
    return dead


class JobActivity:
    def __init__(self, delivery: Delivery[JobPulse], job: Jobs) -> None:
        self.delivery = delivery
        self.job = job

    async def handle(self) -> Ended:
        delivery, pulse, site = self.delivery, self.delivery.pulse, self.delivery.site
        crashed = pulse.tally.alone
        pulse.tally = pulse.tally.after_losses(count_losses(delivery))
        try:
            if crashed and pulse.tally.spent >= self._settings().attempts:
                return await self._die(pulse.tally, None)
            if pulse.tally.suspect and site.suspect:
                hand_back(delivery)
            if pulse.tally.suspect:
                site.suspect = delivery.info.task_token
            return await self._run()
        except UnavailableError as error:
            log.warning("%s goes back to its queue: %s", self.job.id, error)
            hand_back(delivery)
        finally:
            if site.suspect == delivery.info.task_token:
                site.suspect = None

    async def _run(self) -> Ended:
        delivery, pulse = self.delivery, self.delivery.pulse
        if not await delivery.admit():
            hand_back(delivery)
        if pulse.tally.suspect:
            pulse.tally = replace(pulse.tally, alone=True)
            if not await delivery.confirm():  # The mark must be stored before it can crash.
                hand_back(delivery)
        if not await self._is_wanted():
            return Ended(ran=False)
        job, settings = replace(self.job, tally=pulse.tally), self._settings()
        if pulse.waiting:  # Or `get` would say so until the next heartbeat.
            pulse.waiting = False
            activity.heartbeat(pulse)
        run = await delivery.run_one(Run.of_job(delivery.host, job, job.items[0], settings))
        outcome, now = run.outcome, delivery.now()
        pulse.progress = outcome.progress
        if outcome.ending == "ok":
            return await self._finish(succeeded(job.tally, outcome, now - run.took))
        tally = job.tally.after(outcome, settings, now - run.took, now, random.random())
        tally = self._bounded(tally, outcome)
        if outcome.ending == "returned":
            delivery.expect_back(tally.retry_at)
        if tally.retry_at is not None:
            put_back(delivery, tally)
        return await self._die(tally, outcome.traceback)

    def _settings(self) -> Settings:
        return Settings.of(self.delivery.host.registry.options(self.job.name) | self.job.options)

    async def _is_wanted(self) -> bool:
        return True

    def _bounded(self, tally: Tally, outcome: Outcome) -> Tally:
        return tally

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

    async def _die(self, tally: Tally, trace: str | None) -> Ended:
        ended = await self._store_dead(tally, trace)
        raise ApplicationError(
            tally.error or "dead", ended, type="Dead", non_retryable=True, category=_QUIET
        )

    async def _store_dead(self, tally: Tally, trace: str | None) -> Ended:
        """The dead job is stored before this activity closes, so a crash between loses nothing."""
        delivery = self.delivery
        tally = replace(tally, alone=False, trouble="failing")
        if not await delivery.confirm():
            hand_back(delivery)
        dead = await bury(delivery, self.job, tally, trace)
        await self._tell(dead.entries())
        stored = await delivery.site.server.has_queues()
        return Ended(dead=dead.id if stored else None, pulse=JobPulse(tally=tally))


class UnreadableActivity(JobActivity):
    """A payload that is no record of ours."""

    async def handle(self) -> Ended:
        return await self._die(self.job.tally, None)
