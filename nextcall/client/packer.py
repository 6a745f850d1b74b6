"""Turns the `add` calls that arrive while a send is in flight into one pack."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from itertools import accumulate, takewhile

from pydantic_core import to_json

from nextcall.base.background import BackgroundTasks
from nextcall.base.errors import UnavailableError
from nextcall.base.limits import PACK_BYTES, PACK_JOBS
from nextcall.model.jobs.record import JobRecord

# After a send that carried several jobs, their callers need a moment to come back with more.
_LINGER = 0.002

_Waiting = list[tuple[JobRecord, "asyncio.Future[str]"]]


class Packer:
    """Sends one record at a time for each kind of job, and packs those that arrive meanwhile."""

    def __init__(self, send: Callable[[JobRecord], Awaitable[object]]) -> None:
        self._send = send
        self._waiting: dict[Hashable, _Waiting] = {}
        self._senders = BackgroundTasks()

    def add(self, job: JobRecord) -> "asyncio.Future[str]":
        """Return a future for the job's id, which is set once the job is stored."""
        alike = (job.root.rpartition("/")[0], job.queue, job.priority, *job.options.items())
        if alike not in self._waiting:
            self._waiting[alike] = []
            self._senders.start(self._drain(alike))
        stored: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._waiting[alike].append((job, stored))
        return stored

    async def _drain(self, alike: Hashable) -> None:
        waiting = self._waiting[alike]
        while waiting:
            sizes = accumulate(
                len(to_json([job.items, job.headers])) for job, _ in waiting[:PACK_JOBS]
            )
            count = sum(1 for _ in takewhile(lambda size: size <= PACK_BYTES, sizes))
            taken = waiting[:count]
            del waiting[:count]
            pack = replace(taken[0][0], items=[], own_headers={})
            for place, (job, _) in enumerate(taken):
                pack.merge(job, [(place, *job.items[0][1:])])
            try:
                await self._send(pack)
            except Exception as error:
                # Fail the waiting jobs too. They would only wait out a second deadline for the same
                # answer.
                if isinstance(error, UnavailableError):
                    taken += waiting
                    waiting.clear()
                for _, stored in taken:
                    if not stored.done():
                        stored.set_exception(error)
                continue
            for item, (_, stored) in zip(pack.items, taken, strict=True):
                if not stored.done():
                    stored.set_result(pack.id_of(item))
            if count > 1:
                await asyncio.sleep(_LINGER)
        del self._waiting[alike]
