"""`batch` stores the batch's record, then its jobs as `add_many` does, and at last its seal."""

import asyncio
from collections.abc import AsyncIterable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from nextcall.base.environment import LOST_AFTER
from nextcall.base.errors import InvalidError, NotFoundError, PartlyAddedError, UnavailableError
from nextcall.base.limits import ERROR_CHARS, PACK_BYTES
from nextcall.base.loops import hub
from nextcall.base.text import one_line
from nextcall.calls.call import Call
from nextcall.declaring import plans
from nextcall.declaring.registry import Registry
from nextcall.facade.bulk import Bulk
from nextcall.facade.changing import Changer
from nextcall.facade.finding import Finder
from nextcall.model.jobs.batches import Seal
from nextcall.model.jobs.record import JobRecord
from nextcall.model.options import NOUNS
from nextcall.model.records import Record
from nextcall.model.store import Store


class Producer:
    """Adds one batch.

    The calls are read in the caller, and the rest runs on the hub's event loop.
    """

    def __init__(
        self, registry: Registry, store: Store, then: Call | None, options: Mapping[str, Any]
    ) -> None:
        self._store = store
        self._finder = Finder(registry, store)
        self._record = plans.plan_batch(registry, None, options, store.now())
        if then is not None:
            registry.check(then)
        # We plan `then` only for a new batch, because that calls the `on_add` hooks.
        self._plan_with_then = partial(plans.plan_batch, registry, then, options)
        self._bulk = Bulk(registry, {**options, "key": None}, store.now, self._put)
        self._is_open = False
        self._opening = asyncio.Lock()
        self._reporting: asyncio.Task[None] | None = None
        # This maps each stored record, by its name in the seal, to its number of jobs.
        self._roots: dict[str, int] = {}
        self._ids: set[str] = set()
        self._seal_bytes = 0

    def add(self, calls: Iterable[Call]) -> str:
        if hub().wait(self._is_new()):
            self._record = self._plan_with_then(self._store.now())
            try:
                self._bulk.add(calls, None)
            except BaseException as error:
                if failure := hub().wait(self._give_up(error)):
                    raise failure from failure.__cause__
            else:
                hub().wait(self._finish())
        else:
            _pass_over(calls)
        return self._record.id

    async def add_async(self, calls: Iterable[Call] | AsyncIterable[Call]) -> str:
        if await hub().run(self._is_new()):
            self._record = self._plan_with_then(self._store.now())
            try:
                await self._bulk.add_async(calls)
            except BaseException as error:
                if failure := await hub().run(self._give_up(error)):
                    raise failure from failure.__cause__
            else:
                await hub().run(self._finish())
        else:
            _pass_over(calls)
        return self._record.id

    async def _is_new(self) -> bool:
        """Whether no batch with this key is open. This stores nothing."""
        found = await self._store.read(self._record.id)
        if found and found.is_live and found.entries[0].trouble == "abandoned":
            raise InvalidError(
                f"the batch {self._record.id} was abandoned half way; remove it first"
            )
        return not (found and found.is_live)

    async def _open(self, queue: str | None) -> None:
        """Store the batch's own record, unless that is done already.

        We do this with the first job, so that bad options leave no batch behind. The batch waits on
        that job's queue, which needs a worker anyway.
        """
        async with self._opening:
            if not self._is_open:
                self._record.queue, self._record.at = queue or self._record.queue, self._store.now()
                if not await self._store.open_batch(self._record):
                    raise _TakenError
                self._is_open = True
                self._reporting = asyncio.create_task(self._keep_reporting())

    async def _keep_reporting(self) -> None:
        while True:
            await asyncio.sleep(LOST_AFTER / 4)
            with suppress(UnavailableError):
                await self._store.note_producer_alive(self._record)

    async def _put(self, jobs: Record) -> str:
        if not isinstance(jobs, JobRecord):
            raise InvalidError(
                f"a batch takes queued jobs, and {jobs.call.name} is {NOUNS[jobs.kind]}"
            )
        await self._open(jobs.queue)
        await self._stop_if_removed()
        jobs = await self._finder.under_former_name(jobs)
        jobs.member_of = self._record.life
        if self._seal_bytes > PACK_BYTES:
            raise InvalidError(
                f"this batch needs over {len(self._roots):,} records, which is the limit; "
                "give its jobs no keys or delays of their own, so that they are packed"
            )
        if jobs.id not in self._ids:  # Two calls with one key are one job.
            root = await self._store.put_member(jobs)
            self._ids.add(jobs.id)
            self._roots[root] = len(jobs.items)
            self._seal_bytes += len(root.encode()) + 3
        return jobs.id

    async def _stop_if_removed(self) -> None:
        if not await self._store.is_open(self._record):
            raise _RemovedError

    async def _clear_up_after_removal(self) -> NotFoundError:
        """Remove the jobs that `remove` has missed, and return the error to raise."""
        await Changer(self._finder, "remove", dry_run=False).apply_to_jobs_of(self._record)
        return NotFoundError(f"the batch {self._record.id} was removed while its jobs were added")

    async def _finish(self) -> None:
        try:
            await self._open(None)
            await self._stop_if_removed()
            await self._store.seal_batch(self._record, self._seal(None))
        except _TakenError:
            pass
        except _RemovedError:
            raise await self._clear_up_after_removal() from None
        finally:
            self._stop_reporting()

    async def _give_up(self, error: BaseException) -> BaseException | None:
        """Seal the batch as abandoned, and return the error to raise.

        Return None if another producer has just taken the key, which is not an error.
        """
        self._stop_reporting()
        cause = error.__cause__ if isinstance(error, PartlyAddedError) else error
        if isinstance(cause, _TakenError):
            return None
        if isinstance(cause, _RemovedError):
            return await self._clear_up_after_removal()
        if not self._is_open:
            return cause
        why = one_line(f"its producer stopped with {type(cause).__name__}: {cause}", ERROR_CHARS)
        with suppress(UnavailableError):
            # Without a seal, the batch counts as abandoned a little later.
            await self._store.seal_batch(self._record, self._seal(why))
        return error

    def _seal(self, error: str | None) -> Seal:
        return Seal(sum(self._roots.values()), list(self._roots), error)

    def _stop_reporting(self) -> None:
        if self._reporting:
            self._reporting.cancel()


def _pass_over(calls: object) -> None:
    """Keep calls that are built already from warning that they were never used."""
    if isinstance(calls, list | tuple):
        for call in calls:
            if isinstance(call, Call):
                call.take()


class _TakenError(Exception):
    """Another producer has just opened a batch with the same key."""


class _RemovedError(Exception):
    """Someone has removed the batch."""
