"""Tells the SDK when to poll: only while this worker has threads to spare.

A pack is one activity but may fill every thread, and a worker that went on polling would hoard
jobs that another could run.
"""

import asyncio

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)


class Slots(CustomSlotSupplier):
    def __init__(self, size: int) -> None:
        self._free = size
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()

    def take(self, count: int) -> None:
        """Weigh an activity as more or less than the one slot that it came with."""
        self._free -= count
        if self._free > 0:
            self._changed.set()

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while self._free <= 0:
            self._changed.clear()
            await self._changed.wait()
        self._free -= 1
        return SlotPermit()

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        """Refuses eager activities, which would jump the queue's priority, fairness and rate."""

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        self._loop.call_soon_threadsafe(self.take, -1)
