"""`wait` and `run`: an entry's end, and a job's result."""

import asyncio
from contextlib import aclosing
from typing import Any

from nextcall.model import ids
from nextcall.model.declarations import Registry
from nextcall.model.entries import Entry
from nextcall.model.errors import InvalidError, JobError, NotFoundError, WaitTimeoutError
from nextcall.model.records import Store, Unreadable
from nextcall.model.times import Duration, seconds, spell


def check_timeout(timeout: Duration | None) -> float | None:
    return None if timeout is None else seconds(timeout, "timeout")


async def wait(store: Store, id: str, timeout: float | None) -> Entry:
    if ids.of(id).kind == "cron":
        raise InvalidError(f"{id} is a cron job, which never ends; see its `runs`")
    try:
        async with asyncio.timeout(timeout), aclosing(store.changes(id)) as changes:
            async for _ in changes:
                if entry := await _if_ended(store, id):
                    return entry
    except TimeoutError:
        # With a timeout that is short or zero, this may be the first look.
        if entry := await _if_ended(store, id):
            return entry
    within = "" if timeout is None else f" within {spell(timeout)}"
    raise WaitTimeoutError(f"{id} has not ended{within}; it goes on", id)


async def _if_ended(store: Store, id: str) -> Entry | None:
    found = await store.read(id)
    if found is None or not found.entries:
        raise NotFoundError(f"{id} was removed, or has finished in a pack, which keeps no results")
    if isinstance(found.record, Unreadable):
        raise InvalidError(f"{id} cannot be read: {found.record.why}")
    return found.entries[0] if found.entries[0].has_ended else None


def result_of(registry: Registry, entry: Entry) -> Any:
    """A finished job has an error if it expired, or if its result could not be stored."""
    if entry.state != "finished" or entry.last_error:
        raise JobError(entry)
    declared = registry.find(entry.name)
    return declared.signature.load_result(entry.result) if declared else entry.result
