"""Queues the jobs that the web pool cannot finish. Until then, such a job is only in memory."""

import asyncio
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from nextcall.app import App
from nextcall.base.errors import UnavailableError
from nextcall.base.log import log
from nextcall.base.loops import hub
from nextcall.model.jobs.record import DeadJobs, JobRecord
from nextcall.model.records import is_in_order
from nextcall.model.views import show
from nextcall.model.views.entries import Entry
from nextcall.running.threads import ThreadPool

# A shutdown waits this long for Temporal to take the jobs.
_PATIENCE = 10.0


@dataclass
class _Key:
    """The jobs with one id take turns, so that they are stored in their order."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    # When we began to store the last one that is stored.
    stored_since: float = 0


class Overflow:
    def __init__(self, app: App, call_hooks: Callable[[Iterable[Entry]], None]) -> None:
        self._app = app
        self._call_hooks = call_hooks
        self._sending: set[Future[None]] = set()
        # By their `life`, since the jobs of one key share an id.
        self._unstored: dict[str, JobRecord] = {}
        self._keys: WeakValueDictionary[str, _Key] = WeakValueDictionary()
        self._hook_thread = ThreadPool(1, "nextcall-hooks")

    def send(self, job: JobRecord, *, has_started: bool = False) -> None:
        """Queue a job in the background.

        One that has started is not packed, since that would change its id and `run_key`.
        """
        self._unstored[job.life] = job
        sending = hub().start(self._send(job, not has_started))
        self._sending.add(sending)
        sending.add_done_callback(self._sending.discard)

    def flush(self) -> None:
        """Wait for the jobs that are being sent, and log each that is lost at this exit."""
        wait(self._sending.copy(), _PATIENCE)
        for job in self._unstored.copy().values():
            self._unstored.pop(job.life, None)
            log.error(
                "%s is lost (%s): Temporal did not take it before this exit", job.name, job.id
            )

    async def _send(self, job: JobRecord, pack: bool) -> None:
        try:
            await self._store_in_turn(job, pack)
        except Exception:
            log.exception("%s is lost (%s): it cannot be queued", job.name, job.id)
            return
        finally:
            self._unstored.pop(job.life, None)
        if isinstance(job, DeadJobs):
            await self._announce_death(job)

    async def _store_in_turn(self, job: JobRecord, pack: bool) -> None:
        key, sent_at = self._keys.setdefault(job.id, _Key()), time.monotonic()
        async with key.turn:
            # A plain add does nothing to a job that has been stored since, and a busy key would
            # fall behind if each took its time.
            if is_in_order(job) or key.stored_since <= sent_at:
                began = time.monotonic()
                await self._store(job, pack)
                key.stored_since = began

    async def _store(self, job: JobRecord, pack: bool) -> None:
        while True:
            try:
                await self._app.aio.put(job, pack=pack)
            except UnavailableError as error:
                log.warning("%s is held in memory until it can be queued: %s", job.id, error)
                await asyncio.sleep(2)
            else:
                return

    async def _announce_death(self, job: JobRecord) -> None:
        """Log a dead job and call the hooks. It is stored already, so a hook may resume it."""
        log.error("%s is dead (%s): %s", job.name, job.id, job.attempts.error)
        called = self._hook_thread.call(lambda: self._call_hooks(show.jobs(job)))
        await asyncio.wrap_future(called)
