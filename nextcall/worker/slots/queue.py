"""One queue as a worker serves it, and how a task gets its turn on it."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress

from nextcall.client.server import Server
from nextcall.model.jobs.packs import CHUNK_JOBS, Pace
from nextcall.worker.processes.pool import ProcessPool
from nextcall.worker.slots.leases import Lease, QueueLimits
from nextcall.worker.slots.polling import Capacity, PollThrottle
from nextcall.worker.slots.rate import RateLimiter
from nextcall.worker.slots.turns import Turn, Workload

# A task waits this long for a slot, or behind others of its group, before it is put back on its
# queue.
PATIENCE = 0.5


class ServedQueue:
    """A queue's slots, limits and rate in this worker."""

    def __init__(
        self, app: str, capacity: Capacity, server: Server, processes: ProcessPool
    ) -> None:
        self.name, self.rate = capacity.queue.name, capacity.queue.rate
        self.capacity = capacity
        # Each task of this queue has one.
        self.loads: set[Workload] = set()
        self.throttle = PollThrottle(capacity, self.loads)
        # The pace of each job name.
        self.paces: dict[str, Pace] = defaultdict(Pace)
        self._processes = processes
        self._slots = asyncio.Semaphore(capacity.concurrency)
        self._limits = QueueLimits(server, app, capacity.queue)
        self._rate = RateLimiter(server, app, self.name, self.rate) if self.rate else None

    async def take_turn(
        self, load: Workload, *, isolated: bool, starts: int, give_up: Callable[[], bool]
    ) -> Turn | None:
        """Wait for a turn that may start up to `starts` runs. Return None if there is none soon."""
        while await self._wait_until_rate_allows(give_up):
            with ExitStack() as held, ExitStack() as slot:
                if (leases := await self._take_leases(load, give_up)) is None:
                    return None
                held.callback(self._limits.give_back, leases)
                if not await self._take_slot():
                    return None
                slot.callback(self._slots.release)
                process = await self._processes.reserve(isolated=isolated, give_up=give_up)
                if process is None:
                    return None
                held.callback(self._processes.release, process)
                # Another task may have taken the start that we waited for.
                if granted := await self._rate.take(starts, PATIENCE) if self._rate else CHUNK_JOBS:
                    return self._grant(load, Turn(process, granted, slot.pop_all(), held.pop_all()))
        return None

    def _grant(self, load: Workload, turn: Turn) -> Turn:
        load.first_turn_at = load.first_turn_at or time.monotonic()
        load.turns.add(turn)
        turn.on_close(load.turns.remove, turn)
        self.throttle.reconsider()
        return turn

    async def _wait_until_rate_allows(self, give_up: Callable[[], bool]) -> bool:
        """Wait without holding a slot or a lease. Return False if we gave up."""
        while self._rate and not give_up() and self._rate.seconds_until_a_start() > PATIENCE / 2:
            await asyncio.sleep(0.1)
        return not give_up()

    async def _take_leases(self, load: Workload, give_up: Callable[[], bool]) -> list[Lease] | None:
        """Every task needs the queue's own lease, so waiting for that blocks nothing.

        For a group's lease only one task waits, and the others are put back to make room for other
        groups. A pack that has begun does not wait at all, and goes on with the turns that it has.
        """
        began = time.monotonic()
        try:
            while not give_up():
                freed = self._limits.freed
                leases = await self._limits.take(load.group)
                if isinstance(leases, list):
                    return leases
                if load.has_begun:
                    break
                if leases == "group" and not load.waits_for_group:
                    load.waits_for_group = self._may_wait_for(load.group)
                    self.throttle.reconsider()
                    if not load.waits_for_group and time.monotonic() > began + PATIENCE:
                        break
                with suppress(TimeoutError):
                    await asyncio.wait_for(freed.wait(), 0.1)
            return None
        finally:
            load.waits_for_group = False

    def _may_wait_for(self, group: str | None) -> bool:
        waiting = {load.group for load in self.loads if load.waits_for_group}
        return len(waiting) < self.capacity.concurrency and group not in waiting

    async def _take_slot(self) -> bool:
        try:
            async with asyncio.timeout(PATIENCE if self._slots.locked() else None):
                return await self._slots.acquire()
        except TimeoutError:
            return False

    async def close(self) -> None:
        await self._limits.close()
        if self._rate:
            await self._rate.close()
