"""The verbs, written once. `app.aio` is this class, and `App` waits for it."""

import asyncio
import builtins
from collections.abc import AsyncIterable, Callable, Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import replace
from functools import wraps
from typing import Any, ParamSpec, TypeVar, Unpack

from nextcall import upkeep
from nextcall.loops import each, hub
from nextcall.model import ids, plans
from nextcall.model.calls import Call
from nextcall.model.crons import Cron
from nextcall.model.declarations import Registry
from nextcall.model.entries import Entry, Filters, Selection
from nextcall.model.errors import InvalidError, NotFoundError, PartlyAddedError
from nextcall.model.jobs import Jobs
from nextcall.model.limits import PACK_JOBS
from nextcall.model.options import AddOptions, UpdateOptions
from nextcall.model.orders import Order, Verb
from nextcall.model.records import Found, Outbox, Record, Store
from nextcall.model.status import Change, Status
from nextcall.model.text import one_line

_P = ParamSpec("_P")
_T = TypeVar("_T")

Target = str | Call
Key = str | int | None

# Set by the web middleware for the length of a request. It returns whether it took the job.
collecting: ContextVar[Callable[[Registry, Jobs], bool] | None] = ContextVar(
    "nextcall.collecting", default=None
)


def _on_hub(verb: Callable[_P, Coroutine[Any, Any, _T]]) -> Callable[_P, Coroutine[Any, Any, _T]]:
    @wraps(verb)
    async def moved(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        return await hub().run(verb(*args, **kwargs))

    return moved


class Facade:
    def __init__(
        self, registry: Registry, store: Callable[[], Store], import_included: Callable[[], None]
    ) -> None:
        self._import_included = import_included
        self._registry = registry
        self._store = store

    def plan(self, call: Call, options: Mapping[str, Any]) -> Record:
        """Check a call and its options, and give the record that `put` would store."""
        return plans.plan(self._registry, call, options, self._store().now())

    @_on_hub
    async def put(self, record: Record, *, pack: bool = False) -> str:
        """Store a record. Storing an unkeyed job's record twice stores one job."""
        store = self._store()
        # After a rename, the entry lives on under its old name.
        if not isinstance(record, Jobs) and len(self._registry.names(record.call.name)) > 1:
            known = await self._first(plans.candidates(self._registry, record.id), live=True)
            record = replace(record, id=known.id) if known else record
        return await store.put(record, pack=pack)

    async def add(self, call: Call, **options: Unpack[AddOptions]) -> str:
        """Store an agent, a cron job or a queued job, and return its id."""
        return await self.put(self.plan(call, options), pack=True)

    def hold(self, record: Record) -> bool:
        """Keep a job for after the response, if there is a request and the job can run here."""
        if not isinstance(record, Jobs):
            raise InvalidError(f"after_response takes a job; add {record.call.name} with add()")
        collect = collecting.get()
        return collect is not None and collect(self._registry, record)

    async def after_response(self, call: Call, **options: Unpack[AddOptions]) -> None:
        """Run a job in this process once the response is sent. Outside a request, add it."""
        record = self.plan(call, options)
        if not self.hold(record):
            await self.put(record, pack=True)

    async def add_many(
        self, calls: Iterable[Call] | AsyncIterable[Call], **options: Unpack[AddOptions]
    ) -> int:
        """Store every call with the same options, in constant memory, and return how many."""
        stored = 0
        try:
            async for chunk in _chunks(calls):
                for count, records in self._batches(chunk, options):
                    stored += await self._put_all(records, count)
        except Exception as error:
            raise PartlyAddedError(stored, error) from error
        return stored

    def add_many_blocking(
        self, calls: Iterable[Call], options: Mapping[str, Any], outbox: Outbox | None
    ) -> int:
        """Read `calls` on the caller's thread, as a database cursor needs, while a batch is sent."""
        stored = 0
        sending: Future[int] = Future()
        sending.set_result(0)
        try:
            try:
                for count, records in self._batches(calls, options):
                    kept = [record for record in records if not (outbox and outbox.takes(record))]
                    stored += sending.result()
                    work = self._put_all(kept, count)
                    sending = asyncio.run_coroutine_threadsafe(work, hub().loop)
            finally:
                stored += sending.result()
        except Exception as error:
            raise PartlyAddedError(stored, error) from error
        return stored

    def _batches(
        self, calls: Iterable[Call], options: Mapping[str, Any]
    ) -> Iterator[tuple[int, builtins.list[Record]]]:
        if options.get("key") is not None:
            raise InvalidError("key= would make all the calls one; use key_by=")
        return plans.plan_many(self._registry, calls, options, self._store().now)

    @_on_hub
    async def _put_all(self, records: Iterable[Record], count: int) -> int:
        await each(records, self.put, at_once=8)
        return count

    @_on_hub
    async def get(
        self, target: Target, /, *, group: str | None = None, key: Key = None
    ) -> Entry | None:
        """The entry with this id or call, or None if it is unknown or was removed."""
        found = await self._find(target, group, key)
        return found.entries[0] if found else None

    @_on_hub
    async def list(self, **filters: Unpack[Filters]) -> builtins.list[Entry]:
        """The live agents and cron jobs; other entries if `kind` or `state` asks for them."""
        selection = self._select(filters)
        found = await self._scan(selection, selection.shelves("agent", "cron"))
        return [entry for one in found for entry in one.entries]

    async def remove(
        self,
        target: Target | None = None,
        /,
        *,
        key: Key = None,
        dry_run: bool = False,
        **filters: Unpack[Filters],
    ) -> int:
        """Remove one entry, or all that the filters hold, of every kind. Returns how many."""
        return len(await self.apply("remove", target, key, filters, dry_run=dry_run))

    async def pause(
        self, target: Target | None = None, /, *, key: Key = None, **filters: Unpack[Filters]
    ) -> int:
        """Pause one agent or cron job, or all that the filters hold. Returns how many."""
        return len(await self.apply("pause", target, key, filters))

    async def resume(
        self,
        target: Target | None = None,
        /,
        *,
        key: Key = None,
        dry_run: bool = False,
        **filters: Unpack[Filters],
    ) -> int:
        """Undo a pause, or revive a dead job. Returns how many."""
        return len(await self.apply("resume", target, key, filters, dry_run=dry_run))

    @_on_hub
    async def run_now(
        self, target: Target, /, *, group: str | None = None, key: Key = None
    ) -> None:
        """Run an agent or a cron job once more, even a paused one."""
        found = await self._live("run_now", target, group, key)
        await self._order(found, self._new_order("run_now"))

    @_on_hub
    async def update(
        self,
        target: Target,
        /,
        *,
        group: str | None = None,
        key: Key = None,
        **changes: Unpack[UpdateOptions],
    ) -> None:
        """Change an agent's or a cron job's call, time or options. None clears an override."""
        found = await self._live("update", target, group, key)
        order = plans.update(self._registry, found.record.kind, changes, self._store().now())
        await self._order(found, order)

    async def sync(self, *, prune: bool = False, dry_run: bool = False) -> builtins.list[Change]:
        """Make the stored schedules match the declared ones. Only `prune` deletes."""
        self._import_included()  # Or `prune` would take their schedules for stale ones.
        work = upkeep.sync(self._registry, self._store(), prune=prune, dry_run=dry_run)
        return await hub().run(work)

    async def status(self) -> Status:
        """Each queue's workers and backlog, and everything that is not running as it should."""
        self._import_included()
        return await hub().run(upkeep.status(self._registry, self._store()))

    @_on_hub
    async def apply(
        self,
        verb: Verb,
        target: Target | None,
        key: Key,
        filters: Filters,
        *,
        dry_run: bool = False,
    ) -> builtins.list[Entry]:
        """`remove`, `pause` or `resume`, giving the entries that it changed or would change."""
        selection = self._select(filters)
        if target is None:
            # None is how a missing tenant arrives, and must not widen the selection.
            if selection == Selection() or None in filters.values() or key is not None:
                raise InvalidError(f"{verb} needs an id, a call, or filters that are not empty")
            return await self._apply_to_all(verb, selection, dry_run)
        if replace(selection, group=None) != Selection():
            raise InvalidError(f"{verb} takes one entry or filters, not both")
        found = await self._find(target, selection.group, key)
        if found and verb == "pause":
            _refuse_job(verb, found)
        if not found or not self._affects(verb, found):
            return []
        if dry_run or await self._act(verb, found):
            return found.entries
        if verb == "resume" and isinstance(found.record, Jobs):
            raise InvalidError(f"a job with the same key is open; resume {found.id} once it ends")
        return []

    async def _apply_to_all(
        self, verb: Verb, selection: Selection, dry_run: bool
    ) -> builtins.list[Entry]:
        if verb == "pause" and (selection.kind == "job" or selection.state == "dead"):
            raise InvalidError("queued jobs cannot be paused; remove them, or stop their workers")
        # Resuming a group undoes its pause. It does not also send its dead mail.
        with_dead = verb == "resume" and (selection.kind == "job" or selection.names)
        others = ["job", "dead"] if verb == "remove" else ["dead"] if with_dead else []
        shelves = selection.shelves("agent", "cron", *others)
        done: dict[str, Entry] = {}
        tried: set[str] = set()
        # A pack may hand its jobs on while we list, so `remove` looks until it finds nothing new.
        for _ in range(20 if verb == "remove" and not dry_run and "job" in shelves else 1):
            found = await self._scan(selection, shelves, thorough=True)
            found = [one for one in found if one.id not in tried and self._affects(verb, one)]
            tried.update(one.id for one in found)
            acted = await each([] if dry_run else found, lambda one: self._act(verb, one))
            for one, did in zip(found, acted or [True] * len(found), strict=True):
                done.update((entry.id, entry) for entry in one.entries if did)
            if not any(isinstance(one.record, Jobs) for one in found):
                break
            shelves = [shelf for shelf in shelves if shelf in ("job", "dead")]
        return [*done.values()]

    def _affects(self, verb: Verb, found: Found) -> bool:
        state, record = found.entries[0].state, found.record
        if verb == "resume":
            return state in ("paused", "dead")
        if verb == "pause":
            return state != "finished" and not isinstance(record, Jobs)
        if isinstance(record, Cron) and upkeep.comes_back(self._registry, record):
            raise InvalidError(
                f"{record.id} is declared, so the next worker would bring it back; "
                "pause it, or delete its declaration and run `nextcall sync --prune`"
            )
        return state != "finished"

    async def _act(self, verb: Verb, found: Found) -> bool:
        store, record = self._store(), found.record
        if not isinstance(record, Jobs):
            return await store.order(record, self._new_order(verb))
        return await (store.drop(found.id) if verb == "remove" else store.revive(record))

    def _new_order(self, verb: Verb) -> Order:
        return Order(verb=verb, time=self._store().now(), token=ids.token())

    async def _order(self, found: Found, order: Order) -> None:
        assert not isinstance(found.record, Jobs)
        if not await self._store().order(found.record, order):
            raise NotFoundError(f"{found.id} has just ended")

    def _select(self, filters: Filters) -> Selection:
        selection = Selection.of(filters)
        names = self._registry.names(*selection.names) if selection.names else ()
        return replace(selection, names=names)

    async def _scan(
        self, selection: Selection, shelves: builtins.list[str], *, thorough: bool = False
    ) -> builtins.list[Found]:
        found = await self._store().scan(shelves, selection, thorough=thorough)
        shown = (
            {selection.state} if selection.state else {"waiting", "running", "retrying", "paused"}
        )
        shown |= {"dead"} if "dead" in shelves and not selection.state else set()
        held = [one for one in found if one.entries and one.entries[0].state in shown]
        return sorted((one for one in held if selection.holds(one.entries[0])), key=lambda f: f.id)

    async def _live(self, verb: Verb, target: Target, group: str | None, key: Key) -> Found:
        found = await self._find(target, group, key)
        if found:
            _refuse_job(verb, found)
        if not found or found.entries[0].state == "finished":
            shown = one_line(target if isinstance(target, str) else target.name, 250)
            raise NotFoundError(f"there is no live agent or cron job {shown}; add it first")
        return found

    async def _find(self, target: Target, group: str | None, key: Key) -> Found | None:
        if not isinstance(target, str):
            return await self._first(plans.ids_of(self._registry, target, group, key))
        if group is not None or key is not None:
            raise InvalidError("an id holds its group and key already; pass them with a call only")
        id = ids.parse(target)
        if id is None or id.app != self._registry.app:
            return None
        if id.untracked:
            raise InvalidError(
                f"{target} is a queued job that cannot be reached alone; "
                "to follow or remove one job, add it with a key or a delay"
            )
        return await self._first([target])

    async def _first(self, candidates: Iterable[str], *, live: bool = False) -> Found | None:
        """The first that is live, or else the first that has finished."""
        finished = None
        for id in candidates:
            found = await self._store().read(id)
            if found and found.entries and found.entries[0].state != "finished":
                return found
            finished = finished or (found if found and found.entries else None)
        return None if live else finished


def _refuse_job(verb: Verb, found: Found) -> None:
    if isinstance(found.record, Jobs):
        raise InvalidError(f"{found.id} is a queued job, which has no {verb}; remove it and add it")


async def _chunks(calls: Iterable[Call] | AsyncIterable[Call]) -> AsyncIterable[Iterable[Call]]:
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
