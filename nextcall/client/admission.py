"""Keeps a burst of concurrent adds from swamping Temporal.

To hand a job to a worker, the server must record that within a second. Behind hundreds of writes it
cannot, so no job starts. If such a record lands just too late, its job is not even delivered, and
waits for `NEXTCALL_LOST_AFTER`.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from copy import copy

from nextcall.base.errors import UnavailableError

ADDS_AT_ONCE = 32


class Admission:
    """Lets a few adds at a time go to the server. The others wait, in the order that they came."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(ADDS_AT_ONCE)
        self._successes = 0
        # The error of the last add that failed while no other succeeded, and when that was.
        self._outage: tuple[UnavailableError, float] | None = None

    @asynccontextmanager
    async def slot(self, waiting_since: float | None = None) -> AsyncIterator[None]:
        """Wait for a slot. Pass `waiting_since` for an add that has already waited elsewhere.

        An outage fails the waiting adds too. Otherwise each would wait out a deadline in its turn.
        """
        waiting_since = waiting_since or time.monotonic()
        async with self._slots:
            if self._outage and self._outage[1] > waiting_since:
                raise copy(self._outage[0])
            successes = self._successes
            try:
                yield
            except UnavailableError as error:
                if self._successes == successes:
                    self._outage = error, time.monotonic()
                raise
            self._successes += 1
