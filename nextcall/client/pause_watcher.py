"""Knows which queues and groups are paused, for a process that must ask before every run.

Temporal Cloud counts the reading of a queue's pause as a list call, and allows only 30 of those a
second. So we keep the answers until `pauses.version` says that something has changed.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import inf

from temporalio.api.taskqueue.v1 import RateLimitConfig

from nextcall.base.clock import clock
from nextcall.client import pauses
from nextcall.client.server import Server
from nextcall.client.task_queues import is_zero
from nextcall.model.names import ALL_QUEUES

# We trust what we know for this long. A task starts runs for 0.7 s at most, so none starts more
# than a second after a pause.
MAX_AGE = 0.25
# No run starts on an older answer, because a rate limit that is set with Temporal's own tools
# leaves the version as it is.
_KEPT = 60.0


class PauseWatcher:
    def __init__(self, server: Server, app: str) -> None:
        # The queues, and the pause keys of the groups, that were paused when we last looked.
        self.seen_paused: set[str] = set()
        self.seen_paused_groups: frozenset[str] = frozenset()
        self._knows_groups = False
        self._server = server
        self._app = app
        self._version: str | None = None
        self._version_read_at = -inf
        self._limits: dict[str, RateLimitConfig] = {}
        self._cleared_at = time.monotonic()
        self._delivered_at: dict[str, float] = {}
        self._asking = asyncio.Lock()

    def note_delivery(self, queue: str, sent_at: float) -> None:
        """Note that the server sent a task at this time, so the queue was not paused then."""
        self._delivered_at[queue] = sent_at
        if queue in self.seen_paused and sent_at > clock.at(self._version_read_at):
            self.seen_paused.remove(queue)
            self._limits.pop(queue, None)

    async def is_paused(self, queue: str, max_age: float = MAX_AGE) -> bool:
        """Whether the queue is paused, by its own pause or by a later "*"."""
        has_just_delivered = clock.now() < self._delivered_at.get(queue, -inf) + max_age
        if queue in self.seen_paused or not has_just_delivered:
            await self.limits(queue, max_age)
        return queue in self.seen_paused

    async def limits(
        self, queue: str, max_age: float = MAX_AGE
    ) -> tuple[RateLimitConfig, RateLimitConfig]:
        """Return the queue's own rate limit, and the one that should be in force."""
        async with self._up_to_date(max_age):
            own = await self._limit(queue)
            wanted = pauses.later(own, await self._limit(ALL_QUEUES))
            (self.seen_paused.add if is_zero(wanted) else self.seen_paused.discard)(queue)
        return own, wanted

    async def paused_groups(self, max_age: float = MAX_AGE) -> frozenset[str]:
        async with self._up_to_date(max_age):
            if not self._knows_groups:
                self.seen_paused_groups = await pauses.paused_groups(self._server, self._app)
                self._knows_groups = True
        return self.seen_paused_groups

    @asynccontextmanager
    async def _up_to_date(self, max_age: float) -> AsyncIterator[None]:
        """Forget the answers if something has changed. Those who wait here share one request."""
        not_before = time.monotonic() - max_age
        async with self._asking:
            if self._version_read_at < not_before:
                now, version = time.monotonic(), await pauses.version(self._server, self._app)
                if version is None or version != self._version or now > self._cleared_at + _KEPT:
                    self._clear()
                self._version, self._version_read_at = version, now
            yield

    def _clear(self) -> None:
        self._limits, self._knows_groups, self._cleared_at = {}, False, time.monotonic()

    async def _limit(self, queue: str) -> RateLimitConfig:
        if (limit := self._limits.get(queue)) is None:
            limit = self._limits[queue] = await pauses.read_limit(self._server, self._app, queue)
        return limit
