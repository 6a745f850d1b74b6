"""`app.aio`, which offers the verbs as async methods.

Most sync verbs of `App` only call these. Those that add have short bodies of their own there,
because they may join the calling thread's transaction.
"""

import builtins
from collections.abc import AsyncIterable, Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from datetime import datetime
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack

from nextcall.base.clock import clock
from nextcall.base.errors import InvalidError, NotFoundError
from nextcall.base.loops import hub
from nextcall.base.times import Duration, instant
from nextcall.calls.call import Call
from nextcall.declaring import plans
from nextcall.declaring.registry import Registry
from nextcall.facade.batches import Producer
from nextcall.facade.bulk import Bulk
from nextcall.facade.changing import Changer
from nextcall.facade.finding import Finder, Key, Target, refuse_unreadable
from nextcall.facade.messages import Letter
from nextcall.facade.once import Once
from nextcall.facade.queues import QueuePauser
from nextcall.facade.status import status
from nextcall.facade.surveys import Surveyor
from nextcall.facade.sync import sync
from nextcall.facade.waiting import Waiter
from nextcall.model import ids
from nextcall.model.agents.record import AgentRecord
from nextcall.model.commands import Command, Verb
from nextcall.model.crons.record import CronRecord
from nextcall.model.jobs.joining import is_joinable
from nextcall.model.jobs.record import JobRecord
from nextcall.model.options import DEFAULT_QUEUE, AddOptions, RunOptions, UpdateOptions
from nextcall.model.records import Record, Sent
from nextcall.model.store import Store
from nextcall.model.views.entries import Entry, count_jobs
from nextcall.model.views.found import Found
from nextcall.model.views.pages import Page
from nextcall.model.views.runs import Ran
from nextcall.model.views.selection import Filters
from nextcall.model.views.status import Change, Status
from nextcall.outbox.protocols import AnySession, Outbox, SessionOutbox, required

_P = ParamSpec("_P")
_T = TypeVar("_T")

_NOT_TRACED = nullcontext()


# The web middleware sets this for the length of a request. The function returns whether it took the
# job.
collecting: ContextVar[Callable[[Registry, JobRecord], bool] | None] = ContextVar(
    "nextcall.collecting", default=None
)


def _on_hub(
    verb: Callable[Concatenate["Facade", _P], Coroutine[Any, Any, _T]],
) -> Callable[Concatenate["Facade", _P], Coroutine[Any, Any, _T]]:
    """Make a verb run on the event loop that talks to Temporal, whichever loop awaits it."""

    @wraps(verb)
    async def moved(facade: "Facade", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        await facade.sync_clock()
        return await hub().run(verb(facade, *args, **kwargs))

    return moved


class Facade:
    """The async verbs, and the steps that the sync verbs of `App` share with them."""

    def __init__(
        self, registry: Registry, store: Callable[[], Store], import_included: Callable[[], None]
    ) -> None:
        self.import_included = import_included
        self.registry = registry
        # `testing()` replaces these three. The second takes a request's `after_response` jobs in
        # place of the web pool, and the third is called before each wait, with its timeout.
        self.get_store = store
        self.take_response_jobs: Callable[[list[JobRecord]], None] | None = None
        self.before_waiting: Callable[[Found, float | None], None] = lambda found, timeout: None
        # The Django app sets the first, and `nextcall.sqlalchemy.use_outbox` the second.
        self.outbox: Outbox | None = None
        self.session_outbox: SessionOutbox | None = None

    @property
    def store(self) -> Store:
        return self.get_store()

    @property
    def _finder(self) -> Finder:
        store, outboxes = self.store, (self.outbox, self.session_outbox)
        # A test's store is in memory, and the rows that wait for Temporal are none of its business.
        return Finder(self.registry, store, [one for one in outboxes if one and store.durable])

    async def sync_clock(self) -> None:
        """Call this before anything reads the time."""
        if clock.needs_measuring():
            await hub().run(self.store.sync_clock())

    def plan(self, call: Call, options: Mapping[str, Any]) -> Record:
        """Check a call and its options, and return the record that `put` would store."""
        return plans.plan(self.registry, call, options, self.store.now())

    @_on_hub
    async def put(self, record: Sent, *, pack: bool = False) -> str:
        """Store a record. Unless it may join a pack, storing an unkeyed job twice stores one."""
        if not is_joinable(record):  # An earlier add of the same entry must come first.
            await self._finder.catch_up()
        return await self.store.put(await self.locate(record), pack=pack)

    async def locate(self, record: Sent) -> Sent:
        """Return the record with the id to store it under.

        After its function is renamed, an entry keeps its old id.
        """
        if isinstance(record, JobRecord):
            return await self._finder.under_former_name(record)
        # An outbox row may have a former name, if code from before the renaming wrote it.
        candidates = list(dict.fromkeys([record.id, *plans.candidates(self.registry, record.id)]))
        if len(candidates) > 1 or ids.is_too_long(record.id):
            for id in candidates:
                if (known := await self.store.read(id)) and known.is_live:
                    return replace(record, id=id)
        ids.check_length(record.id)
        return record

    async def add(
        self, call: Call, *, session: "AnySession | None" = None, **options: Unpack[AddOptions]
    ) -> str:
        """Store an agent, a cron job or a queued job, and return its id."""
        await self.sync_clock()
        with self.add_span(call, options):
            record = self.plan(call, options)
            if session is not None:
                return await required(self.session_outbox).add_async(session, record)
            return await self.put(record, pack=True)

    async def send(
        self,
        target: Target,
        /,
        name: str,
        data: object = None,
        *,
        group: str | None = None,
        key: Key = None,
        session: "AnySession | None" = None,
    ) -> None:
        """Leave a message for a job with a key or an agent. It is kept until it is awaited."""
        await self.sync_clock()
        letter = self.letter(target, name, data, group, key)
        if session is None:
            await self.put(await hub().run(letter.record()))
            return
        outbox = required(self.session_outbox)
        pending = await outbox.pending_async(session, letter.ids)
        await outbox.add_async(session, await hub().run(letter.record_for_an_outbox(pending)))

    def letter(
        self, target: Target, name: str, data: object, group: str | None, key: Key
    ) -> Letter:
        return Letter(self._finder, target, name, data, group, key)

    def once(self, key: str) -> Once:
        """Return `add` and `send`, for a request that may be repeated with this key for a day."""
        return Once(self, key)

    def hold(self, record: Record) -> bool:
        """Keep a job for after the response, if there is a request and the job can run here."""
        if not isinstance(record, JobRecord):
            raise InvalidError(f"after_response takes a job; add {record.call.name} with add()")
        collect = collecting.get()
        return collect is not None and collect(self.registry, record)

    async def after_response(self, call: Call, **options: Unpack[AddOptions]) -> None:
        """Run a job in this process once the response is sent. Outside a request, add it."""
        await self.sync_clock()
        with self.add_span(call, options):
            record = self.plan(call, options)
            if not self.hold(record):
                await self.put(record, pack=True)

    async def add_many(
        self,
        calls: Iterable[Call] | AsyncIterable[Call],
        *,
        session: "AnySession | None" = None,
        **options: Unpack[AddOptions],
    ) -> int:
        """Store every call with the same options, in constant memory, and return how many."""
        await self.sync_clock()
        with self.add_span(None, options):
            if session is not None:
                return await required(self.session_outbox).add_many_async(session, calls, options)
            return await self.bulk(options).add_async(calls)

    async def batch(
        self,
        calls: Iterable[Call] | AsyncIterable[Call],
        *,
        then: Call | None = None,
        **options: Unpack[AddOptions],
    ) -> str:
        """Store the calls as one batch, and return its id. `then` is added once all have ended."""
        await self.sync_clock()
        with self.add_span(None, options):
            return await self.producer(then, options).add_async(calls)

    def producer(self, then: Call | None, options: Mapping[str, Any]) -> Producer:
        return Producer(self.registry, self.store, then, options)

    async def run(
        self, call: Call[_T], *, timeout: Duration | None = None, **options: Unpack[RunOptions]
    ) -> _T:
        """Add a job, wait for at most `timeout`, and return its result."""
        waiter = self.waiter(timeout)
        await self.sync_clock()
        with self.add_span(call, options):
            found = await hub().run(waiter.put(waiter.plan(call, options)))
        result: _T = waiter.result_of(await self._wait(waiter, found), self.import_included)
        return result

    async def wait(
        self,
        target: Target,
        /,
        *,
        group: str | None = None,
        key: Key = None,
        timeout: Duration | None = None,
    ) -> Entry:
        """Wait until the entry is finished, dead or paused by an error, and return it."""
        waiter = self.waiter(timeout)
        found = await hub().run(waiter.find(target, group, key))
        return await self._wait(waiter, found)

    def surveyor(self) -> Surveyor:
        return Surveyor(self._finder)

    def waiter(self, timeout: Duration | None) -> Waiter:
        return Waiter(self._finder, timeout)

    async def _wait(self, waiter: Waiter, found: Found) -> Entry:
        self.before_waiting(found, waiter.timeout)
        return await hub().run(waiter.wait(found))

    def add_span(self, call: object, options: Mapping[str, Any]) -> AbstractContextManager[object]:
        """Return the span of an add, if the app is traced.

        `call` is None for many calls at once.
        """
        tracer = self.registry.tracer
        if tracer is None:
            return _NOT_TRACED
        name = call.data.name if isinstance(call, Call) else None
        declared = self.registry.options(name).get("queue", DEFAULT_QUEUE) if name else None
        return tracer.add_span(name, options.get("queue") or declared)

    def bulk(self, options: Mapping[str, Any]) -> Bulk:
        return Bulk(self.registry, options, self.store.now, partial(self.put, pack=True))

    @_on_hub
    async def get(
        self, target: Target, /, *, group: str | None = None, key: Key = None
    ) -> Entry | None:
        """Return the entry with this id or call, or None if it is unknown or was removed."""
        found = await self._finder.one(target, group, key)
        refuse_unreadable(found)
        return found.entries[0] if found else None

    @_on_hub
    async def list(
        self, *, limit: int | None = None, after: str | None = None, **filters: Unpack[Filters]
    ) -> builtins.list[Entry]:
        """Return the live agents and cron jobs. `kind` or `state` can ask for other entries.

        They come in the order of their ids: at most `limit`, beginning after the id `after`.
        """
        selection, page = self._finder.select(filters), Page.of(limit, after)
        found = await self._finder.all(selection, selection.kinds("agent", "cron"))
        return page.of_entries(entry for one in found for entry in one.entries)

    async def remove(
        self,
        target: Target | None = None,
        /,
        *,
        key: Key = None,
        dry_run: bool = False,
        **filters: Unpack[Filters],
    ) -> int:
        """Remove one entry, or all of any kind that match the filters, and return how many."""
        return count_jobs(await self.apply("remove", target, key, filters, dry_run=dry_run))

    async def pause(
        self, target: Target | None = None, /, *, key: Key = None, **filters: Unpack[Filters]
    ) -> int:
        """Pause a queue, a group, an agent or a cron job, or all that match. Return how many."""
        if queue := self.queue_meant(target, key, filters):
            return len(await self.set_paused(queue, True))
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
        """Undo a pause, or revive dead jobs, and return how many."""
        if queue := self.queue_meant(target, key, filters):
            return len(await self.set_paused(queue, False, dry_run=dry_run))
        return len(await self.apply("resume", target, key, filters, dry_run=dry_run))

    def queue_meant(self, target: Target | None, key: Key, filters: Filters) -> str | None:
        """Return the queue's name if that is the only argument.

        `pause` and `resume` then act on the queue itself.
        """
        if target is not None or key is not None or None in filters.values():
            return None
        return self._finder.select(filters).only_queue

    @_on_hub
    async def set_paused(
        self, queue: str, paused: bool, *, dry_run: bool = False
    ) -> builtins.list[str]:
        """Pause or resume a queue, or with "*" all of them, and return their names."""
        pauser = QueuePauser(self.registry, self.store)
        return await pauser.set_paused(queue, paused, dry_run=dry_run)

    @_on_hub
    async def run_now(
        self,
        target: Target,
        /,
        *,
        group: str | None = None,
        key: Key = None,
        at: datetime | None = None,
    ) -> None:
        """Run an agent or a cron job once more, even a paused one. `at` is its `scheduled_at`."""
        record = (await self._finder.scheduled("run_now", target, group, key)).record
        command = Command.of("run_now", self.store.now())
        if at is not None:
            command.at = instant(at, "at")
            if command.at > command.time:
                raise InvalidError(
                    f"at={at} is in the future; run_now repeats a time that has passed"
                )
        await self._send(record, command)

    @_on_hub
    async def runs(
        self, target: Target, /, *, group: str | None = None, key: Key = None, last: int = 20
    ) -> builtins.list[Ran]:
        """Return the latest runs of an agent, a cron job or a job with a key, newest first."""
        return await self._finder.runs(target, group, key, last)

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
        """Change an agent's or a cron job's call, time or options.

        Pass None to go back to the value given to `add`, and again to go back to the declared one.
        """
        found = await self._finder.scheduled("update", target, group, key)
        command = plans.update(self.registry, found.record, changes, self.store.now())
        if isinstance(found.record, AgentRecord) and command.at is None:
            is_running = found.entries[0].state == "running"
            command.at = found.record.time_without_a_burst(command, is_running=is_running)
        await self._send(found.record, command)

    async def sync(self, *, prune: bool = False, dry_run: bool = False) -> builtins.list[Change]:
        """Make the stored schedules match the declared ones. Only `prune` deletes."""
        # Without the included modules, `prune` would take their schedules for stale ones.
        self.import_included()
        work = sync(self.registry, self.store, prune=prune, dry_run=dry_run)
        return await hub().run(work)

    async def status(self) -> Status:
        """Return each queue's workers and backlog, and all that is not running as it should."""
        self.import_included()
        return await hub().run(status(self._finder))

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
        """Apply `remove`, `pause` or `resume`, and return the entries that it affects."""
        return await Changer(self._finder, verb, dry_run).apply(target, key, filters)

    async def _send(self, record: AgentRecord | CronRecord, command: Command) -> None:
        if not await self.store.send(record, command):
            raise NotFoundError(f"{record.id} has just ended")
