"""`add_many`.

It reads the calls a few at a time, on the caller's thread, because they may come from a database
cursor.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from nextcall.base.errors import InvalidError, PartlyAddedError, ThrottledError
from nextcall.base.limits import PACK_JOBS
from nextcall.base.loops import each, hub
from nextcall.calls.call import Call
from nextcall.declaring import plans
from nextcall.declaring.registry import Registry
from nextcall.model import options as opts
from nextcall.model.records import Record
from nextcall.outbox.protocols import Outbox

# `add_many` stops once a single record has been throttled for this long.
_THROTTLED_FOR = 600.0


@dataclass(frozen=True)
class Bulk:
    """Adds many calls with the same options."""

    registry: Registry
    options: Mapping[str, Any]
    now: Callable[[], float]
    put: Callable[[Record], Awaitable[str]]

    def __post_init__(self) -> None:
        given = {option: self.options.get(option) for option in ("key", "if_exists")}
        checked = opts.check("job", given, frozenset(given))
        if "key" in checked and checked.get("if_exists") != "append":
            raise InvalidError("key= would make all the calls one; use key_by=")

    def add(self, calls: Iterable[Call], outbox: Outbox | None) -> int:
        """Store the calls, and return how many.

        The next ones are read while the last are being sent.
        """
        stored = 0
        sending: Future[int] = Future()
        sending.set_result(0)
        try:
            try:
                for count, records in self.plan(calls):
                    kept = [one for one in records if not (outbox and outbox.takes(one))]
                    stored += sending.result()
                    sending = hub().start(self._send(kept, count))
            finally:
                stored += sending.result()
        except Exception as error:
            raise PartlyAddedError(stored, error) from error
        return stored

    async def add_async(self, calls: Iterable[Call] | AsyncIterable[Call]) -> int:
        stored = 0
        try:
            async for chunk in in_chunks(calls):
                for count, records in self.plan(chunk):
                    stored += await hub().run(self._send(records, count))
        except Exception as error:
            raise PartlyAddedError(stored, error) from error
        return stored

    def plan(self, calls: Iterable[Call]) -> Iterator[tuple[int, list[Record]]]:
        if isinstance(calls, Call):
            raise InvalidError(f"this is one call; pass a list, such as [{calls.take().name}(...)]")
        for count, records in plans.plan_many(self.registry, calls, self.options, self.now):
            if self.registry.tracer:
                self.registry.tracer.count_calls(count)
            yield count, records

    async def _send(self, records: list[Record], count: int) -> int:
        by_id: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            by_id[record.id].append(record)

        async def put_in_order(same_id: list[Record]) -> None:
            for record in same_id:
                await self._put_patiently(record)

        await each(by_id.values(), put_in_order, at_once=8)
        return count

    async def _put_patiently(self, record: Record) -> None:
        """Store a record, and retry while Temporal throttles us.

        A large add is bound to reach the namespace's rate limit, and then goes on at that rate.
        """
        give_up_at = time.monotonic() + _THROTTLED_FOR
        while True:
            try:
                await self.put(record)
            except ThrottledError:
                if time.monotonic() > give_up_at:
                    raise
                await asyncio.sleep(1)
            else:
                return


async def in_chunks(calls: Iterable[Call] | AsyncIterable[Call]) -> AsyncIterable[Iterable[Call]]:
    """Yield the calls as plain iterables.

    After an error, the calls that were read are yielded before it is raised.
    """
    if not isinstance(calls, AsyncIterable):
        yield calls
        return
    chunk: list[Call] = []
    try:
        async for call in calls:
            chunk.append(call)
            if len(chunk) == PACK_JOBS:
                yield chunk
                chunk = []
    except Exception:
        yield chunk
        raise
    yield chunk
