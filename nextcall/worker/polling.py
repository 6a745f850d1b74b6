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
# jobs needs more, so up to `POLLS` are allowed for `_STREAM` seconds after each such job.
POLLS = 4
_STREAM = 0.1


class _Permit(SlotPermit):
    used = False


class PollThrottle(CustomSlotSupplier):
    """Gives the SDK a permit to poll whenever the queue has a free slot in this worker."""

    def __init__(self, size: int) -> None:
        self.size = self._free = size
        self._polls = 0
        self._stream_until = 0.0
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()

    def count(self, slots: int, polls: int = 0) -> None:
        """Add to the counts of taken slots and open polls. Negative numbers subtract."""
        self._free -= slots
        self._polls += polls
        self._wake_if_due()

    def _wake_if_due(self) -> None:
        if self._may_poll():
            self._changed.set()

    def expect_more(self) -> None:
        self._stream_until = self._loop.time() + _STREAM
        self._wake_if_due()

    def _may_poll(self) -> bool:
        return self._free > 0 and (not self._polls or self._loop.time() < self._stream_until)

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while not self._may_poll():
            self._changed.clear()
            await self._changed.wait()
        self.count(1, polls=1)
        return _Permit()

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        """Refuse eager activities, which would jump the queue's priority, fairness and rate."""

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        assert isinstance(ctx.permit, _Permit)
        ctx.permit.used = True
        self._loop.call_soon_threadsafe(self.count, 0, -1)

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        assert isinstance(ctx.permit, _Permit)
        self._loop.call_soon_threadsafe(self.count, -1, 0 if ctx.permit.used else -1)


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
