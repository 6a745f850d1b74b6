"""`wait` and `run`, which wait for an entry to end, and return it or its result."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

from nextcall.base.errors import (
    InvalidError,
    JobError,
    NotFoundError,
    UnavailableError,
    WaitTimeoutError,
)
from nextcall.base.times import Duration, format_duration, seconds
from nextcall.calls.call import Call
from nextcall.declaring import plans
from nextcall.declaring.current import running
from nextcall.facade.finding import Finder, Key, Target, describe_target, refuse_unreadable
from nextcall.model import ids
from nextcall.model.jobs.record import JobRecord, Replacement
from nextcall.model.views.entries import Entry
from nextcall.model.views.found import Found, FoundJobs


class Waiter:
    """Waits for one entry, for at most `timeout`."""

    def __init__(self, finder: Finder, timeout: Duration | None) -> None:
        if run := running.get():
            raise InvalidError(
                f"{run.name} cannot wait for other work, which may need its slot; "
                "call the function directly, or use a batch with then="
            )
        self.finder = finder
        self.timeout = None if timeout is None else seconds(timeout, "timeout")
        # A digest of the arguments that `run` was given. `wait` has none.
        self._added_with: str | None = None

    def plan(self, call: Call, options: Mapping[str, Any]) -> JobRecord:
        """Return the job for `run` to store.

        Anything that would spoil its result is refused now.
        """
        registry = self.finder.registry
        if "session" in options:
            registry.check(call)
            raise InvalidError("run() takes no session=: the job could not start before the commit")
        job = plans.plan_unpacked(registry, call, options, self.finder.store.now(), "run")
        if declared := registry.find(job.name):
            declared.signature.prepare_result()
        return job

    async def put(self, job: JobRecord) -> Found:
        """Store the job of `run`."""
        await self.finder.catch_up()
        job = await self.finder.under_former_name(job)
        self._added_with = ids.digest(job.items)
        found = _required(await self.finder.store.put_to_wait_for(job), job.id)
        if isinstance(found, FoundJobs) and found.record.is_appended and found.life != job.life:
            raise InvalidError(
                f"{job.id} has appended jobs, which may keep no result; "
                'give run() if_exists="append" too'
            )
        return found

    async def find(self, target: Target, group: str | None, key: Key) -> Found:
        """Return the entry that `wait` was asked about."""
        self.finder.refuse_unless_own_id(target)
        found = await self.finder.one(target, group, key)
        refuse_unreadable(found)
        if found is None or not found.entries:
            shown = describe_target(target)
            raise NotFoundError(f"there is no entry {shown}; it is unknown, or was removed")
        if found.entries[0].kind == "cron":
            raise InvalidError(f"{found.id} is a cron job, which never ends; see its `runs`")
        if isinstance(found, FoundJobs):
            found.is_whole_key = found.record.is_appended or found.entries[0].behind > 0
        return found

    async def wait(self, found: Found) -> Entry:
        """Return the entry once it has ended."""
        id = found.entries[0].id
        if found.entries[0].has_ended:
            return found.entries[0]
        try:
            async with (
                asyncio.timeout(self.timeout),
                aclosing(self.finder.store.changes(found)) as changes,
            ):
                async for _ in changes:
                    with suppress(UnavailableError):  # The wait goes on through an outage.
                        found = await self._read_again(found)
                    if found.entries[0].has_ended:
                        break
        except TimeoutError:
            # If the timeout is short or zero, we may not have read the entry yet.
            found = await self._read_again(found)
        if found.entries[0].has_ended:
            return found.entries[0]
        within = "" if self.timeout is None else f" within {format_duration(self.timeout)}"
        raise WaitTimeoutError(f"{id} has not ended{within}; it goes on", id)

    async def _read_again(self, found: Found) -> Found:
        """Go on to what has replaced a job, or to an agent that was added anew during its last run.

        For `run`, a replacement will do only if it has the same arguments.
        """
        store, id = self.finder.store, found.entries[0].id
        if (again := await store.read_again(found)) is not None:
            if isinstance(again, FoundJobs) and isinstance(found, FoundJobs):
                again.is_whole_key = found.is_whole_key
            return _required(again, id)
        latest = _required(await store.read(id), id)
        if isinstance(latest, FoundJobs) and isinstance(found, FoundJobs):
            if not (isinstance(latest.record, Replacement) and latest.record.cancels):
                raise NotFoundError(f"{id} was removed")
            if self._added_with not in (None, latest.record.added_with):
                raise NotFoundError(f"{id} was replaced by a job with other arguments")
        return latest

    def result_of(self, entry: Entry, import_included: Callable[[], None]) -> Any:
        """Return the job's result, or raise `JobError`.

        Even a finished job has an error if it expired, or if its result could not be stored.
        """
        if entry.state != "finished" or entry.last_error or entry.result_error:
            raise JobError(entry)
        registry = self.finder.registry
        if not registry.find(entry.name):  # The last step may be in a module that we have not used.
            import_included()
        declared = registry.find(entry.name)
        try:
            return declared.signature.load_result(entry.result) if declared else entry.result
        except InvalidError as error:  # That would say that nothing was stored.
            raise JobError(replace(entry, result_error=str(error))) from None


def _required(found: Found | None, id: str) -> Found:
    refuse_unreadable(found)
    if found is None or not found.entries:
        raise NotFoundError(f"{id} was removed")
    return found
