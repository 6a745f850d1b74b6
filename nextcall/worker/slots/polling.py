"""Tells the SDK when to poll: only while this worker has slots to spare.

A pack is one activity but may fill every slot, and a worker that went on polling would hoard jobs
that another could run.
"""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from math import ceil, inf

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

from nextcall.declaring.registry import Queue
from nextcall.model.jobs.packs import Pace, Sizing
from nextcall.model.jobs.rates import Windows
from nextcall.worker.slots.turns import Workload

# An idle worker keeps only one poll open, so that two packs go to two workers. A backlog of small
# tasks needs more, so up to `_POLLS` are allowed for `_STREAM` seconds after each such task.
_POLLS = 4
_STREAM = 0.1
# The SDK may keep this many open, which leaves room for those that we disregard.
MOST_POLLS = 16


@dataclass(frozen=True)
class Capacity:
    """How much of one queue's work this worker can take at once."""

    queue: Queue
    concurrency: int
    processes: int

    @property
    def has_limits(self) -> bool:
        return bool(self.queue.limit or self.queue.limit_per_group)

    @property
    def limits_groups(self) -> bool:
        return bool(self.queue.limit_per_group or self.queue.rate_per_group)

    @cached_property
    def rate(self) -> float | None:
        """The most starts a second that one task can get."""
        return min(filter(None, (self.queue.rate, self.queue.rate_per_group)), default=None)

    @cached_property
    def slots(self) -> int:
        """One task more than a limit is fetched, so that a freed lease is used at once."""
        return min(self.concurrency, (self.queue.limit or self.concurrency) + 1)

    @cached_property
    def slots_of_a_group(self) -> int:
        return min(filter(None, (self.concurrency, self.queue.limit, self.queue.limit_per_group)))

    def sizing(self, pace: Pace) -> Sizing:
        return Sizing(pace.seconds, self.slots_of_a_group, self.processes, self.rate or inf)

    def taken_by(self, load: Workload) -> int:
        """Return how many slots a task counts as taking. The worker polls while some are left."""
        if load.is_batch or load.waits_for_group:
            return 0
        takes_one = load.is_small and not self.rate
        if not load.has_begun:
            return self._taken_before_its_turn(1 if takes_one else load.size)
        wanted = 1
        if load.pace and not takes_one:
            sizing = self.sizing(load.pace)
            wanted = sizing.demand(len(load.waiting), len(load.turns), load.elapsed)
            if sizing.is_rate_bound and self.rate != self.queue.rate:
                wanted = max(1, len(load.turns))  # Its group's rate leaves room for other groups.
        return max(0, wanted - sum(turn.is_stuck for turn in load.turns))

    def _taken_before_its_turn(self, runs: int) -> int:
        if self.queue.rate:
            # Fetch no more tasks than two windows can start. The others wait on the server, where
            # priorities and fairness apply to them.
            return ceil(self.slots * min(1, runs / (2 * Windows.of(self.queue.rate).starts)))
        # Without limits, a pack will soon fill the slots, and other workers should get the next.
        return 1 if self.has_limits or self.limits_groups else min(runs, self.concurrency)


class PollThrottle(CustomSlotSupplier):
    """Gives the SDK a permit to poll whenever the queue has a free slot in this worker."""

    def __init__(self, capacity: Capacity, loads: Collection[Workload]) -> None:
        self._capacity = capacity
        self._loads = loads
        self._polls: set[SlotPermit] = set()
        self._used: set[SlotPermit] = set()
        self._stream_until = 0.0
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()

    def _may_poll(self) -> bool:
        # An activity that is no task yet is like an open poll: it may prove to be a large pack.
        unknown = len(self._polls) + max(0, len(self._used) - len(self._loads))
        if unknown >= (_POLLS if self._loop.time() < self._stream_until else 1):
            return False
        return unknown + sum(map(self._capacity.taken_by, self._loads)) < self._capacity.slots

    def reconsider(self) -> None:
        """Call this whenever a task may have come to take fewer slots."""
        if self._may_poll():
            self._changed.set()

    def expect_more(self) -> None:
        self._stream_until = self._loop.time() + _STREAM
        self.reconsider()

    def disregard_open_polls(self) -> None:
        """Poll as if none were open. The SDK has no way to cancel one."""
        self._polls.clear()
        self.reconsider()

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while not self._may_poll():
            self._changed.clear()
            await self._changed.wait()
        self._polls.add(permit := SlotPermit())
        return permit

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        """Refuse eager activities, which would jump the queue's priority, fairness and rate."""

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        self._loop.call_soon_threadsafe(self._use, ctx.permit)

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        self._loop.call_soon_threadsafe(self._release, ctx.permit)

    def _use(self, permit: SlotPermit) -> None:
        self._polls.discard(permit)
        self._used.add(permit)
        self.reconsider()

    def _release(self, permit: SlotPermit) -> None:
        self._polls.discard(permit)
        self._used.discard(permit)
        self.reconsider()
