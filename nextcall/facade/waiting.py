"""`wait` and `run`, which wait for an entry to end, and return it or its result."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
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
from nextcall.facade.finding import Finder, Key, Target, describe_target, refuse_unreadable
from nextcall.model.jobs.record import JobRecord
from nextcall.model.views.entries import Entry


@dataclass(frozen=True)
class Waiter:
    """Waits for one entry, for at most `timeout`."""

    finder: Finder
    # This is in seconds.
    timeout: float | None

    @classmethod
    def of(cls, finder: Finder, timeout: Duration | None) -> "Waiter":
        return cls(finder, None if timeout is None else seconds(timeout, "timeout"))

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

    async def find(self, target: Target, group: str | None, key: Key) -> Entry:
        """Return the entry that `wait` was asked about."""
        self.finder.refuse_unless_own_id(target)
        found = await self.finder.one(target, group, key)
        refuse_unreadable(found)
        if found is None or not found.entries:
            shown = describe_target(target)
            raise NotFoundError(f"there is no entry {shown}; it is unknown, or was removed")
        if found.entries[0].kind == "cron":
            raise InvalidError(f"{found.id} is a cron job, which never ends; see its `runs`")
        return found.entries[0]

    async def wait(self, id: str) -> Entry:
        try:
            async with (
                asyncio.timeout(self.timeout),
                aclosing(self.finder.store.changes(id)) as changes,
            ):
                async for _ in changes:
                    with suppress(UnavailableError):  # The wait goes on through an outage.
                        if entry := await self._if_ended(id):
                            return entry
        except TimeoutError:
            # If the timeout is short or zero, we may not have read the entry yet.
            if entry := await self._if_ended(id):
                return entry
        within = "" if self.timeout is None else f" within {format_duration(self.timeout)}"
        raise WaitTimeoutError(f"{id} has not ended{within}; it goes on", id)

    async def _if_ended(self, id: str) -> Entry | None:
        found = await self.finder.store.read(id)
        refuse_unreadable(found)
        if found is None or not found.entries:
            raise NotFoundError(f"{id} was removed, or finished in a pack, which keeps no results")
        return found.entries[0] if found.entries[0].has_ended else None

    def result_of(self, entry: Entry) -> Any:
        """Return the job's result, or raise `JobError`.

        Even a finished job has an error if it expired, or if its result could not be stored.
        """
        if entry.state != "finished" or entry.last_error or entry.result_error:
            raise JobError(entry)
        declared = self.finder.registry.find(entry.name)
        return declared.signature.load_result(entry.result) if declared else entry.result
