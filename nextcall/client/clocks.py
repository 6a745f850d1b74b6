"""Measures how far this machine's clock is from the server's.

No request returns the server's time, so we store a placeholder and read when it was made. If our
clock is wrong, that placeholder stays and says by how much. The SDK dates a worker's heartbeats by
the worker's own clock, so whoever reads them needs to know.
"""

import asyncio
import time
from contextlib import suppress

from nextcall.base.clock import clock
from nextcall.base.errors import NextcallError
from nextcall.client import placeholders, queues
from nextcall.client.server import Server
from nextcall.client.timestamps import unix_seconds
from nextcall.model import ids

# A process's first verb waits this long for the measurement. Later ones never wait.
_PATIENCE = 0.8
_TRY_AGAIN = 5.0
# A smaller skew does not matter to those who read a worker's heartbeats.
_NOTABLE = 2.0


def _placeholder_id(app: str, identity: str) -> str:
    return ids.own_queue(app, f"clock/{ids.digest(identity)}")


async def measure(server: Server, app: str) -> None:
    async with server.asking() as client:
        id = _placeholder_id(app, client.identity)
    if not await server.has_standalone_activities():
        return
    asked_at = time.time()
    run_id = await placeholders.create(server, id, "clock", lasts=1, note=asked_at)
    answered_at = time.time()
    if run_id and (seen := await queues.describe(server, id, run_id)):
        clock.note_measurement(unix_seconds(seen.info.schedule_time), asked_at, answered_at)
        if abs(clock.skew) < _NOTABLE:
            await placeholders.delete(server, id, run_id)


async def skew_of(server: Server, app: str, identity: str) -> float:
    """Return what to add to a time that the process with this identity wrote."""
    if not await server.has_standalone_activities():
        return 0
    seen = await queues.describe(server, _placeholder_id(app, identity), whole=True)
    if seen is None:
        return 0
    asked_at: float = await server.decode(float, seen.input.payloads[0])
    return unix_seconds(seen.info.schedule_time) - asked_at


class ClockSetter:
    """Keeps the clock measured, with one measurement at a time."""

    def __init__(self, server: Server, app: str) -> None:
        self._server = server
        self._app = app
        self._measuring: asyncio.Task[None] | None = None

    async def sync(self) -> None:
        """Measure the clock if that is due. Without an answer, it stays as it is."""
        if not clock.needs_measuring():
            return
        if self._measuring is None or self._measuring.done():
            self._measuring = asyncio.create_task(self._try_to_measure())
        if not clock.was_tried:
            await asyncio.wait([self._measuring], timeout=_PATIENCE)
            clock.was_tried = True

    async def _try_to_measure(self) -> None:
        with suppress(NextcallError):  # The verb itself reports what is wrong with the server.
            await measure(self._server, self._app)
        if clock.needs_measuring():
            clock.note_failure(_TRY_AGAIN)
