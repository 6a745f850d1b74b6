"""Joins the `add` calls that arrive while a send is in flight into packs."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import dataclass

from nextcall.base.background import BackgroundTasks
from nextcall.base.limits import PACK_JOBS
from nextcall.model.jobs.joining import Places, join, sort_into_packs
from nextcall.model.jobs.record import JobRecord

# After a send, its callers get this share of the time that it took to come back with more jobs.
# So the busier the server is, the fuller are the packs that it gets.
_LINGER = 0.5
_LONGEST_LINGER = 0.05
_LOOK_AGAIN = 0.001


@dataclass
class _Add:
    job: JobRecord
    # This gets the job's id once the job is stored.
    stored: "asyncio.Future[str]"
    began: float


class Packer:
    """Has one send in flight for each queue and priority, and joins the jobs that come meanwhile.

    `send` takes a pack, and the time since which all of its jobs have been waiting.
    """

    def __init__(self, send: Callable[[JobRecord, float], Awaitable[object]]) -> None:
        self._send = send
        self._waiting: dict[tuple[str, int], list[_Add]] = {}
        self._senders = BackgroundTasks()

    def add(self, job: JobRecord) -> "asyncio.Future[str]":
        """Return a future for the job's id, which is set once the job is stored."""
        if (lane := (job.queue, job.priority)) not in self._waiting:
            self._waiting[lane] = []
            self._senders.start(self._drain(lane))
        # The job gets its place in a copy, because its caller may send it again after an error.
        add = _Add(copy(job), asyncio.get_running_loop().create_future(), time.monotonic())
        self._waiting[lane].append(add)
        return add.stored

    async def _drain(self, lane: tuple[str, int]) -> None:
        while adds := self._waiting[lane]:
            self._waiting[lane], places = [], Places(PACK_JOBS)
            if len(adds) > 1:  # A lone job keeps its id, so sending it again stores it once.
                for add in adds:
                    places.assign(add.job)
            packs = sort_into_packs(adds, lambda add: add.job)
            began = time.monotonic()
            await asyncio.gather(*map(self._send_as_pack, packs))
            await self._linger(self._waiting[lane], len(adds), time.monotonic() - began)
        del self._waiting[lane]

    async def _linger(self, waiting: list[_Add], answered: int, send_took: float) -> None:
        callers = len(waiting) + answered
        give_up_at = time.monotonic() + min(_LINGER * send_took, _LONGEST_LINGER)
        while callers > max(len(waiting), 1) and time.monotonic() < give_up_at:
            await asyncio.sleep(_LOOK_AGAIN)

    async def _send_as_pack(self, adds: list[_Add]) -> None:
        try:
            await self._send(join([add.job for add in adds]), adds[-1].began)
        except Exception as error:
            for add in adds:
                if not add.stored.done():
                    add.stored.set_exception(error)
        for add in adds:
            if not add.stored.done():
                add.stored.set_result(add.job.id)
