"""The activity of one cron run: a job, once it is clear that this firing should run."""

from nextcall.activities.delivery import FRESH, Delivery
from nextcall.activities.jobs import JobActivity, hand_back
from nextcall.client import schedules
from nextcall.client.server import GoneError
from nextcall.log import log
from nextcall.model.crons import CronRecord, Firing
from nextcall.model.jobs import Attempts, Ended, JobHeartbeat, JobRecord
from nextcall.model.options import Settings
from nextcall.model.outcomes import Outcome


class CronActivity(JobActivity):
    def __init__(self, delivery: Delivery[JobHeartbeat], firing: Firing) -> None:
        self.firing = firing
        super().__init__(delivery, self._job_of(firing.cron, delivery))

    def _job_of(self, cron: CronRecord, delivery: Delivery[JobHeartbeat]) -> JobRecord:
        self.cron = cron
        return cron.job(self.firing.at, delivery.info.workflow_run_id or "")

    async def handle(self) -> Ended:
        firing, delivery = self.firing, self.delivery
        if delivery.info.attempt == 1:
            why = self.cron.skips(firing.at, delivery.now(), firing.busy)
            if why:
                log.info("%s skipped a firing (%s): %s", self.job.name, self.cron.id, why)
                return Ended(ran=False, busy=firing.busy)
        began = delivery.heartbeat.attempts.first_run or delivery.now()
        ended = await super().handle()
        ended.busy = self.cron.busy_after(firing.busy, firing.at, began, delivery.now())
        return ended

    def _settings(self) -> Settings:
        registry = self.delivery.host.registry
        declared = registry.options(self.job.name, scheduled=self.cron.declared is not None)
        return Settings.of(declared | self.job.options)

    async def _is_wanted(self) -> bool:
        """A firing that waited may have been paused, removed or updated since."""
        delivery, firing = self.delivery, self.firing
        if delivery.now() - firing.started < FRESH:
            return True
        try:
            cron, _ = await schedules.describe(delivery.site.server, self.cron.id)
        except GoneError:
            return False
        if cron.life != self.cron.life:
            return False
        self.job = self._job_of(cron, delivery)
        if not cron.holds(firing.at, firing.started):
            return True
        if delivery.heartbeat.attempts.first_run:  # Its retries go on once it is resumed.
            hand_back(delivery, 5)
        return False

    def _bounded(self, attempts: Attempts, outcome: Outcome) -> Attempts:
        return self.cron.bounded(attempts, outcome, self.delivery.now())

    async def _finish(self, ended: Ended) -> Ended:
        return ended

    async def _die(self, attempts: Attempts, trace: str | None) -> Ended:
        """The workflow fails in our place."""
        return await self._store_dead(attempts, trace)
