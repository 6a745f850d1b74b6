"""One queue as a worker serves it, and how a task gets its turn on it."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from math import ceil
from typing import Self

from nextcall.base.errors import UnavailableError
from nextcall.declaring.registry import Queue
from nextcall.model.jobs.packs import Pace
from nextcall.worker.processes.process import JobProcess
from nextcall.worker.slots.leases import Lease, QueueLimits
from nextcall.worker.slots.polling import Demand, PollThrottle
from nextcall.worker.slots.rate import RateLimiter
from nextcall.worker.state import WorkerState

# A task waits this long for a slot, or behind others of its group, before it is put back on its
# queue.
PATIENCE = 0.5


class ServedQueue:
    """A queue's slots, limits and rate in this worker."""

    def __init__(self, worker: WorkerState, queue: Queue) -> None:
        self.worker = worker
        self.queue = queue
        concurrency = worker.options.concurrency
        # Each unit of work takes one of these while it runs.
        self.slots = asyncio.Semaphore(concurrency)
        # One task more than the limit is fetched, so that a lease which comes free is used at once.
        self.throttle = PollThrottle(min(concurrency, (queue.limit or concurrency) + 1))
        self.limits = QueueLimits(worker.server, worker.registry.app, queue)
        self.rate = RateLimiter(worker, queue.name, queue.rate) if queue.rate else None
        # This has the pace of each job name.
        self.paces: dict[str, Pace] = {}
        self._groups_waiting: set[str | None] = set()

    @property
    def was_seen_paused(self) -> bool:
        return self.queue.name in self.worker.pauses.seen_paused

    async def is_paused(self) -> bool:
        """A pause stops new tasks from arriving, so the tasks that already wait here must ask."""
        return await self.worker.pauses.is_paused(self.queue.name)

    @property
    def has_limits(self) -> bool:
        return bool(self.queue.limit or self.queue.limit_per_group)

    @property
    def most_at_once(self) -> int:
        """How many runs of one group may go at once in this worker."""
        limits = (self.worker.options.concurrency, self.queue.limit, self.queue.limit_per_group)
        return min(filter(None, limits))

    async def wait_for_rate(self, demand: Demand, give_up: Callable[[], bool], runs: int) -> bool:
        """Wait until the rate will soon allow a start, without holding a slot or a lease.

        Return False if we gave up.
        """
        if self.rate:
            # Fetch no more tasks than two windows can start. The others wait on the server, where
            # priorities and fairness apply to them.
            demand.set(ceil(self.throttle.size * min(1, runs / (2 * self.rate.windows.starts))))
            while not give_up() and self.rate.seconds_until_a_start() > PATIENCE / 2:
                await asyncio.sleep(0.1)
        return not give_up()

    async def close(self) -> None:
        await self.limits.close()
        if self.rate:
            await self.rate.close()

    async def wait_for_leases(
        self, group: str | None, demand: Demand, give_up: Callable[[], bool]
    ) -> list[Lease] | None:
        """Return the leases for one run, or None if the task should be put back.

        Every task needs the queue's own lease, so waiting for that blocks nothing. For a group's
        lease only one task waits, and the others are put back to make room for other groups.
        """
        began, waits_for_group = time.monotonic(), False
        try:
            while not give_up():
                freed = self.limits.freed
                leases = await self.limits.take(group)
                if isinstance(leases, list):
                    return leases
                if leases == "group" and not waits_for_group:
                    waits_for_group = self._may_wait_for(group)
                    if waits_for_group:
                        self._groups_waiting.add(group)
                        demand.set(0)
                    elif time.monotonic() > began + PATIENCE:
                        break
                with suppress(TimeoutError):
                    await asyncio.wait_for(freed.wait(), 0.1)
            return None
        finally:
            if waits_for_group:
                self._groups_waiting.remove(group)
                demand.set(1)

    def _may_wait_for(self, group: str | None) -> bool:
        has_room = len(self._groups_waiting) < self.worker.options.concurrency
        return has_room and group not in self._groups_waiting

    async def take_turn(
        self, leases: list[Lease], *, isolated: bool, give_up: Callable[[], bool]
    ) -> "Turn | None":
        """Add a slot and a process to the leases. If that fails, they are given back."""
        try:
            async with asyncio.timeout(PATIENCE if self.slots.locked() else None):
                await self.slots.acquire()
        except TimeoutError:
            self.limits.give_back(leases)
            return None
        process = await self.worker.processes.reserve(isolated=isolated, give_up=give_up)
        if process is None:
            self.slots.release()
            self.limits.give_back(leases)
            return None
        return Turn(self, leases, process)


@dataclass
class Turn:
    """All that one unit of work needs: the queue's leases, a slot and a job process."""

    queue: ServedQueue
    leases: list[Lease]
    process: JobProcess
    has_slot: bool = True
    # The queue's rate has granted the turn this many starts.
    _starts: int = 0

    async def take_starts(self, wanted: int) -> int:
        """Return how many of `wanted` runs the queue's rate lets start now.

        This waits only briefly.
        """
        if self.queue.rate is None:
            return wanted
        self._starts = self._starts or await self.queue.rate.take(wanted, PATIENCE)
        if self._starts:
            with suppress(UnavailableError):
                # A pack under a rate runs for over a second, so it checks for a pause as it goes.
                await self.queue.is_paused()
        return self._starts

    def free_slot(self) -> None:
        if self.has_slot:
            self.has_slot = False
            self.queue.slots.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.free_slot()
        self.queue.limits.give_back(self.leases)
        self.queue.worker.processes.release(self.process)
