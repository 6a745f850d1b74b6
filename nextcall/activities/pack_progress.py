"""Tracks which of a pack's jobs remain, and keeps that on the server in the heartbeat details."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Sequence

from nextcall.activities.answers import JobTask
from nextcall.base.limits import PACK_BYTES, WRITES_AT_ONCE
from nextcall.base.loops import each
from nextcall.client import queues
from nextcall.model import records
from nextcall.model.jobs.packs import MOST_PARTS
from nextcall.model.jobs.record import DeadJobs, Item, JobRecord
from nextcall.model.notices import Notice
from nextcall.worker.hooks import leave_notice

# Progress is saved this often, which bounds how many jobs run again when a whole worker is lost.
_SAVE_INTERVAL = 0.2


class PackProgress:
    """A pack's remaining jobs. A job leaves once it is done, or is stored in a part."""

    def __init__(self, task: JobTask, pack: JobRecord) -> None:
        self._task = task
        self._pack = pack
        self._remaining = {item[0]: item for item in task.details.remaining(pack).items}
        self._expired: list[int] = []
        self._saved_at = time.monotonic()
        self._one_at_a_time = asyncio.Lock()
        # After a failure, `handing_on` must keep naming the parts that may have been stored.
        self._has_failed = False

    @property
    def remaining(self) -> list[Item]:
        return list(self._remaining.values())

    def drop(self, items: Iterable[Item], *, expired: Iterable[int] = ()) -> None:
        self._expired += expired
        for item in items:
            del self._remaining[item[0]]

    def update_details(self, running: list[int]) -> None:
        """Put the remaining and the running jobs into the details, for the next heartbeat."""
        self._task.details.note_places(self._remaining, running)
        # They count in the heartbeat that drops them, so that a lost worker counts none twice.
        self._task.details.note_expired(self._expired)
        self._expired = []

    def save_if_due(self, running: list[int]) -> None:
        details, now = self._task.details, time.monotonic()
        has_news = len(details.left or self._pack.items) != len(self._remaining)
        if now > self._saved_at + _SAVE_INTERVAL and (has_news or running != details.running):
            self._saved_at = now
            self.update_details(running)
            self._task.heartbeats.send_soon()

    async def finish_handing_on(self) -> bool:
        """Store the parts that an earlier delivery had begun to hand on."""
        return await self.hand_on(self._task.details.announced_parts(self._pack))

    async def hand_on(self, parts: Sequence[JobRecord]) -> bool:
        """Store the parts, and drop their jobs from this pack.

        Return False if the activity ended first.
        """
        async with self._one_at_a_time:
            for some in self._heartbeat_sized(parts):
                if self._has_failed or not await self._hand_on(some):
                    self._has_failed = True
                    return False
        return True

    async def _hand_on(self, parts: Sequence[JobRecord]) -> bool:
        task, details = self._task, self._task.details
        details.note_handing_on(list(map(self._described, parts)))
        self.update_details(details.running)
        if not await task.store_details():
            return False
        if await task.keep_trying(lambda: each(parts, self._store, WRITES_AT_ONCE)):
            self.drop(item for part in parts for item in part.items)
            details.note_handed_on(parts)
            self.update_details(details.running)
            await task.store_details()
        return not details.handing_on and task.heartbeats.removed_at is None

    async def _store(self, part: JobRecord) -> None:
        pack_stored_at = self._task.info.scheduled_time.timestamp()
        await queues.start_part(self._task.worker.server, part, pack_stored_at)
        if isinstance(part, DeadJobs):
            await leave_notice(self._task.worker, Notice(dead_id=part.id))

    def _described(self, part: JobRecord) -> JobRecord:
        """Return a part as a heartbeat holds it. The pack's input lacks a next step's arguments."""
        return part.without_arguments() if part.step == self._pack.step else part

    def _heartbeat_sized(self, parts: Sequence[JobRecord]) -> Iterator[list[JobRecord]]:
        """Yield as many parts at a time as one heartbeat can describe."""
        some: list[JobRecord] = []
        size = 0
        for part in parts:
            own_size = len(records.dump(self._described(part)))
            if some and (len(some) == MOST_PARTS or size + own_size > PACK_BYTES):
                yield some
                some, size = [], 0
            some.append(part)
            size += own_size
        if some:
            yield some
