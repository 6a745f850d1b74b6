"""A pack's activity. It runs once, and stores as children what it does not finish."""

import asyncio
import random

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from nextcall.activities.delivery import PATIENCE, Delivery, abandon
from nextcall.activities.jobs import bury, count_losses, hand_back
from nextcall.activities.pace import QUICK, Pace
from nextcall.activities.run import Run
from nextcall.client import queues
from nextcall.loops import each
from nextcall.model.entries import Entry
from nextcall.model.errors import UnavailableError
from nextcall.model.jobs import Attempts, Ended, Item, JobHeartbeat, JobRecord, succeeded
from nextcall.model.options import Settings

# A pack keeps the jobs that it can start in about this time, and hands on the rest to be shared.
_SLICE = 0.25
# It starts none after this, so that `remove` takes effect within the second.
_LONGEST = 0.6
_TICK = 0.02


class PackActivity:
    def __init__(self, delivery: Delivery[JobHeartbeat], pack: JobRecord) -> None:
        self.delivery = delivery
        self.pack = pack
        self.post = delivery.post
        self.settings = Settings.of(delivery.host.registry.options(pack.name) | pack.options)
        self.owed = {item[0]: item for item in pack.remaining(delivery.heartbeat).items}
        self.items: dict[Run, Item] = {}
        self.done: list[Run] = []
        self.pace = self.post.pace.setdefault(pack.name, Pace())

    async def handle(self) -> Ended:
        delivery = self.delivery
        # After a crash nothing runs: splitting finds a job that kills its worker in two rounds.
        # A rate counts activities, so there each job needs its own.
        if count_losses(delivery) or self.post.queue.rate:
            await self._store(self.pack.split(list(self.owed.values())))
            return self._end()
        # It stays whole, so that a late deploy does not find a thousand single jobs.
        if delivery.host.registry.find(self.pack.name) is None:
            why = f"no function is declared with the name {self.pack.name!r}"
            hand_back(delivery, unknown=f"waits for a worker that can run it: {why}")
        if not await delivery.admit():
            hand_back(delivery)
        await self._run()
        return self._end()

    def _end(self) -> Ended:
        """If we gave a delivery up for lost and Temporal did not, completing it would lose jobs."""
        if self.owed:
            raise ApplicationError(
                "the pack was cut short", category=ApplicationErrorCategory.BENIGN
            )
        return Ended(heartbeat=JobHeartbeat(children=self.delivery.heartbeat.children))

    async def _run(self) -> None:
        delivery, lanes, work, pack = self.delivery, self.post.lanes, self.delivery.work, self.pack
        self.items = {
            Run.of_job(delivery.host, pack, item, self.settings): item
            for item in self.owed.values()
        }
        work.waiting.extend(self.items)
        began = settled = delivery.age
        await self._adjust(stalled=False)
        while await delivery.rest(self._tick(delivery.age - began)):
            finished = self._collect()
            elapsed = delivery.age - began
            await self._adjust(stalled=not finished)
            if len(work.waiting) == len(self.items):
                if (delivery.ending or elapsed > PATIENCE) and self._withdraw_all():
                    hand_back(delivery)
            elif surplus := self._surplus(elapsed):
                await self._settle(self._children(surplus))
            if self.done and delivery.age > settled + 1:  # A slow job must not hold up retries.
                await self._settle([])
                settled = delivery.age
        self._collect()
        for stuck in lanes.snapshot(work)[0]:
            self.done.append(stand_in := abandon(stuck))
            self.items[stand_in] = self.items[stuck]
        if not work.running:
            delivery.keep_permits(0)
        delivery.weigh(1)
        await self._settle([])

    def _withdraw_all(self) -> bool:
        """Take every run back, unless a thread has just begun one."""
        lanes, work = self.post.lanes, self.delivery.work
        taken = lanes.withdraw(work)
        if len(taken) < len(self.items):
            work.waiting.extend(taken)
        return len(taken) == len(self.items)

    def _tick(self, elapsed: float) -> float:
        """How soon to look again: at once to learn the pace, and seldom at a slow last job."""
        if self.pace.seconds is None and elapsed < _TICK:
            return _TICK / 4
        return _TICK if elapsed < 1 else 10 * _TICK

    def _collect(self) -> int:
        finished = self.post.lanes.collect(self.delivery.work)
        self.done += finished
        if finished:
            self.pace.record(run.took for run in finished)
        return len(finished)

    async def _adjust(self, *, stalled: bool) -> None:
        """Give the pack as many threads as help it, and tell the poller what it takes."""
        delivery, size, pace = self.delivery, self.post.lanes.size, self.pace
        running, waiting = self.post.lanes.snapshot(delivery.work)
        width = 1 if pace.seconds is None and not stalled else size
        if pace.quick:  # More threads only for those that slow jobs are holding.
            width = 1 + 2 * sum(run.age > 2 * _TICK for run in running)
        if waiting:
            await delivery.widen(min(width, size, waiting + len(running)))
        else:
            delivery.keep_permits(len(running))
        # The next pack should be here by the time that short jobs end.
        short = (pace.seconds or _SLICE) < _SLICE / 2 and delivery.age < 1
        demand = waiting + (0 if short else len(running))
        demand = min(demand, size // 2 if pace.quick and short else size)
        delivery.weigh(max(1, min(demand, self.post.queue.limit_per_group or size)))

    def _per_slice(self) -> int:
        """How many jobs one worker gets through in a slice."""
        return int(self.delivery.work.width * _SLICE / max(self.pace.seconds or _SLICE, QUICK))

    def _surplus(self, elapsed: float) -> list[Item]:
        waiting, pace = len(self.delivery.work.waiting), self.pace
        if self.delivery.ending or elapsed > (_LONGEST if pace.seconds else _SLICE):
            keep = 0
        elif pace.seconds and not pace.quick and waiting > 1.5 * self._per_slice():
            keep = int(self._per_slice() * max(0, 1 - elapsed / _SLICE))
        else:
            return []
        return [self.items[run] for run in self.post.lanes.withdraw(self.delivery.work, keep)]

    def _children(self, items: list[Item]) -> list[JobRecord]:
        delivery, size = self.delivery, self.post.lanes.size
        binds = self.post.gate and len(delivery.permits) < min(size, len(items))
        if self.pace.quick or binds:  # More children would only cost, or only wait.
            return [self.pack.part(items)]
        if (self.pace.seconds or _SLICE) >= _SLICE:
            return self.pack.split(items)
        least = max(delivery.work.width, self._per_slice() // 3)
        return self.pack.taper(items, self._per_slice(), least)

    async def _settle(self, children: list[JobRecord]) -> None:
        """Store what became of the runs that have ended, and these children."""
        delivery, now = self.delivery, self.delivery.now()
        done, self.done = self.done, []
        dying, unrun = [], []
        stopped: list[Entry] = []
        for run in done:
            item, outcome = self.items[run], run.outcome
            if outcome.ending == "ok":
                if delivery.host.registry.on_stop:
                    ended = succeeded(Attempts(), outcome, run.started)
                    stopped += self.pack.part([item]).entries(ended=ended)
                del self.owed[item[0]]
                continue
            attempts = Attempts().after(outcome, self.settings, run.started, now, random.random())
            if attempts.retry_at is None:
                dying.append((self.pack.part([item]), attempts, outcome.traceback))
            else:
                unrun.append(self.pack.part([item], attempts))
        if children or unrun or dying:
            dead = await self._store(children + unrun, dying)
            stopped += [entry for one in dead for entry in one.entries()]
        delivery.heartbeat.left = list(self.owed)
        if stopped:
            await delivery.tell(stopped)

    async def _store(
        self,
        children: list[JobRecord],
        dying: list[tuple[JobRecord, Attempts, str | None]] | None = None,
    ) -> list[JobRecord]:
        """Keep trying while runs of ours go on: giving up would start them a second time."""
        server = self.delivery.site.server
        while not self.delivery.lost:
            try:
                if await self._was_removed():
                    break
                await each(children, lambda child: queues.start(server, child), at_once=4)
                dead = await each(dying or [], lambda one: bury(self.delivery, *one))
                # `remove` may have looked for them a moment before they were stored.
                if await self._was_removed():
                    await each(children + dead, lambda j: queues.terminate(server, j.id, "removed"))
                    break
            except UnavailableError:
                if not self.delivery.work.running and self.delivery.site.stop_by is not None:
                    raise
                await asyncio.sleep(0.5)
            else:
                handed = [child.id for child in children if not child.attempts.last_run]
                self.delivery.heartbeat.children = [*self.delivery.heartbeat.children, *handed]
                for part in children + dead:
                    for item in part.items:
                        del self.owed[item[0]]
                return dead
        return []

    async def _was_removed(self) -> bool:
        info = self.delivery.info
        seen = await queues.describe(
            self.delivery.site.server, info.activity_id, info.activity_run_id or ""
        )
        if seen is not None and seen.info.status == queues.TERMINATED:
            self.delivery.called_off = self.delivery.lost = True
        return self.delivery.lost
