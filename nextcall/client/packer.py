"""Turns the `add` calls that arrive while a send is in flight into one pack."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile

from pydantic_core import to_json

from nextcall.base.background import BackgroundTasks
from nextcall.base.limits import PACK_BYTES, PACK_JOBS
from nextcall.model.jobs.record import JobRecord

# After a send that carried several jobs, their callers need a moment to come back with more.
_LINGER = 0.002


@dataclass
class _Add:
    job: JobRecord
    # This gets the job's id once the job is stored.
    stored: "asyncio.Future[str]"
    began: float


class Packer:
    """Sends one record at a time for each kind of job, and packs those that arrive meanwhile.

    `send` takes a pack, and the time since which all of its jobs have been waiting.
    """

    def __init__(self, send: Callable[[JobRecord, float], Awaitable[object]]) -> None:
        self._send = send
        self._waiting: dict[Hashable, list[_Add]] = {}
        self._senders = BackgroundTasks()

    def add(self, job: JobRecord) -> "asyncio.Future[str]":
        """Return a future for the job's id, which is set once the job is stored."""
        if (likeness := job.likeness) not in self._waiting:
            self._waiting[likeness] = []
            self._senders.start(self._drain(likeness))
        add = _Add(job, asyncio.get_running_loop().create_future(), time.monotonic())
        self._waiting[likeness].append(add)
        return add.stored

    async def _drain(self, likeness: Hashable) -> None:
        waiting = self._waiting[likeness]
        while waiting:
            jobs = (add.job for add in waiting[:PACK_JOBS])
            sizes = accumulate(len(to_json([job.items, job.headers])) for job in jobs)
            count = sum(1 for _ in takewhile(lambda size: size <= PACK_BYTES, sizes))
            taken = waiting[:count]
            del waiting[:count]
            await self._send_as_pack(taken)
            if count > 1:
                await asyncio.sleep(_LINGER)
        del self._waiting[likeness]

    async def _send_as_pack(self, adds: list[_Add]) -> None:
        pack = replace(adds[0].job, items=[], own_headers={})
        for place, add in enumerate(adds):
            pack.merge(add.job, [(place, *add.job.items[0][1:])])
        try:
            await self._send(pack, adds[-1].began)
        except Exception as error:
            for add in adds:
                if not add.stored.done():
                    add.stored.set_exception(error)
        for item, add in zip(pack.items, adds, strict=True):
            if not add.stored.done():
                add.stored.set_result(pack.id_of(item))
