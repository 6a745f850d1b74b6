"""Tells the SDK when to poll: only while this worker has slots to spare.

A pack is one activity but may fill every slot, and a worker that went on polling would hoard jobs
that another could run.
"""

import asyncio

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

# An idle worker keeps only one poll open, so that two packs go to two workers. A backlog of single
# jobs needs more, so up to `_POLLS` are allowed for `_STREAM` seconds after each such job.
_POLLS = 4
_STREAM = 0.1
# The SDK may keep this many open, which leaves room for those that we disregard.
MOST_POLLS = 16


class PollThrottle(CustomSlotSupplier):
    """Gives the SDK a permit to poll whenever the queue has a free slot in this worker."""

    def __init__(self, size: int) -> None:
        self.size = self._free = size
        # Each open poll counts as taking a slot too.
        self._polls: set[SlotPermit] = set()
        self._used: set[SlotPermit] = set()
        self._stream_until = 0.0
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()

    def count(self, slots: int) -> None:
        """Add to the count of taken slots. A negative number subtracts."""
        self._free -= slots
        self._wake_if_due()

    def _wake_if_due(self) -> None:
        if self._may_poll():
            self._changed.set()

    def expect_more(self) -> None:
        self._stream_until = self._loop.time() + _STREAM
        self._wake_if_due()

    def disregard_open_polls(self) -> None:
        """Poll as if none were open. The SDK has no way to cancel one."""
        self._polls.clear()
        self._wake_if_due()

    def _may_poll(self) -> bool:
        most = _POLLS if self._loop.time() < self._stream_until else 1
        return len(self._polls) < min(most, self._free)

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
        self.count(1)

    def _release(self, permit: SlotPermit) -> None:
        self._polls.discard(permit)
        self.count(-1 if permit in self._used else 0)
        self._used.discard(permit)


class Demand:
    """The number of slots that one task counts as taking. It begins at one."""

    def __init__(self, throttle: PollThrottle) -> None:
        self._throttle = throttle
        self._wanted = self._counted = 1
        self._stuck = 0
        self._is_closed = False

    def set(self, slots: int) -> None:
        self._wanted = slots
        self._count()

    def discount(self, stuck: int) -> None:
        """Stop counting this many runs, which are stuck and have given up their slots."""
        self._stuck = stuck
        self._count()

    def close(self) -> None:
        """Go back to the one slot that the SDK is about to release."""
        self._wanted, self._stuck = 1, 0
        self._count()
        self._is_closed = True

    def _count(self) -> None:
        if not self._is_closed:
            counted = max(0, self._wanted - self._stuck)
            self._throttle.count(counted - self._counted)
            self._counted = counted
