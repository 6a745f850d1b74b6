"""Keeps a burst of concurrent adds from swamping Temporal.

To hand a job to a worker, the server must record that within a second. Behind hundreds of writes it
cannot, so no job starts. If such a record lands just too late, its job is not even delivered, and
waits for `NEXTCALL_LOST_AFTER`.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from nextcall.base.errors import UnavailableError

ADDS_AT_ONCE = 32


class Admission:
    """Lets a few adds at a time go to the server. The others wait, in the order that they came."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(ADDS_AT_ONCE)
        self._successes = 0
        # This is the error of the last add that failed while no other succeeded.
        self._outage: UnavailableError | None = None

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Wait for a slot.

        An outage fails the waiting adds too. Otherwise each would wait out a deadline in its turn.
        """
        earlier_outage = self._outage
        async with self._slots:
            if self._outage and self._outage is not earlier_outage:
                raise type(self._outage)(*self._outage.args)
            successes = self._successes
            try:
                yield
            except UnavailableError as error:
                if self._successes == successes:
                    self._outage = error
                raise
            self._successes += 1
