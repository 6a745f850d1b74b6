"""`App`, which holds the declarations and offers the verbs to code that is not async."""

import builtins
import importlib
import inspect
import os
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from nextcall.base.clock import clock
from nextcall.base.errors import InvalidError, UnavailableError
from nextcall.base.loops import PerProcess, hub
from nextcall.base.times import Duration
from nextcall.base.tracebacks import import_place
from nextcall.calls.call import Call, check_name
from nextcall.declaring.declarations import Declaration, Declared
from nextcall.declaring.headers import OnAdd, count_arguments
from nextcall.declaring.registry import Queue, Registry
from nextcall.facade.finding import Key, Target
from nextcall.facade.verbs import Facade
from nextcall.facade.waiting import Waiter
from nextcall.model import ids
from nextcall.model.crons import crontimes
from nextcall.model.options import (
    AddOptions,
    AgentOptions,
    CronOptions,
    Defaults,
    JobOptions,
    Kind,
    RunOptions,
    UpdateOptions,
    check,
    names,
)
from nextcall.model.records import Sent
from nextcall.model.views.entries import Entry
from nextcall.model.views.found import Found
from nextcall.model.views.runs import Ran
from nextcall.model.views.selection import Filters
from nextcall.model.views.status import Change, Status
from nextcall.outbox.protocols import SyncSession, required

if TYPE_CHECKING:
    from temporalio.converter import PayloadCodec

    from nextcall.client.store import TemporalStore
    from nextcall.testing.clock import Testing

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Next = TypeVar("_Next", bound=Call | Awaitable[Call | None] | None)
_Around = TypeVar("_Around", bound=Callable[[], object])
_OnAdd = TypeVar("_OnAdd", bound=OnAdd)
_EntryHook = TypeVar("_EntryHook", bound=Callable[[Entry], object])


class _Declare(Protocol):
    def __call__(self, fn: Callable[_P, _R], /) -> Declaration[_P, _R]: ...


class _DeclareAgent(Protocol):
    def __call__(self, fn: Callable[_P, _Next], /) -> Declaration[_P, _Next]: ...


def _needs_every(agent: Callable[_P, _R]) -> Callable[_P, _R]:
    """Give a clear error for a bare `@app.agent`. Python's own speaks of positional arguments."""

    @wraps(agent)
    def checked(*args: _P.args, **options: _P.kwargs) -> _R:
        if len(args) > 1 or options.get("every") is None:
            raise InvalidError('an agent needs an interval; write @app.agent(every="1h")')
        return agent(*args, **options)

    return checked


class App:
    """One service's background work. Nothing connects until a verb is used."""

    def __init__(
        self,
        name: str,
        *,
        include: Sequence[str] = (),
        lifespan: object = None,
        tz: str = "UTC",
        defaults: Defaults | None = None,
        address: str | None = None,
        namespace: str | None = None,
        codec: "PayloadCodec | None" = None,
    ) -> None:
        self.name = check_name(name, "an app's name")
        self.include = names(include, "include")
        self.lifespan = lifespan
        if not isinstance(defaults, Mapping | None):
            raise InvalidError('defaults= takes a dict of options, such as {"attempts": 1}')
        checked_defaults = check("job", defaults or {}, Defaults.__optional_keys__)
        self.registry = Registry(
            name, crontimes.zone(tz).key, checked_defaults, include=self.include
        )
        self.temporal = PerProcess(lambda: _temporal(name, address, namespace, codec))
        # A framework replaces this if `add` joins its transactions automatically, as with Django.
        self.is_in_transaction: Callable[[], bool] = lambda: False
        self.aio = Facade(self.registry, self.temporal, self.import_included)

    @_needs_every
    def agent(self, *, every: Duration, **options: Unpack[AgentOptions]) -> _DeclareAgent:
        """Declare an agent: a function that returns its next call, or None when it has finished."""
        return self._declarer("agent", {"every": every, **options})

    def cron(self, expression: str, **options: Unpack[CronOptions]) -> _Declare:
        """Declare a job with a schedule."""
        if not isinstance(expression, str):
            raise InvalidError('a cron job needs an expression: @app.cron("30 2 * * *")')
        return self._declarer("cron", {"cron": expression, **options})

    @overload
    def job(self, fn: Callable[_P, _R], /) -> Declaration[_P, _R]: ...
    @overload
    def job(self, /, **options: Unpack[JobOptions]) -> _Declare: ...
    def job(self, fn: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """Declare a job, to queue or to put on a schedule."""
        declare = self._declarer("job", options)
        return declare if fn is None else declare(fn)

    def _declarer(self, kind: Kind, options: dict[str, Any]) -> _Declare:
        def declare(fn: Callable[_P, _R], /) -> Declaration[_P, _R]:
            declaration = Declaration(kind, fn, options)
            self.registry.declare(declaration)
            return declaration

        return declare

    def queue(
        self,
        name: str,
        *,
        limit: int | None = None,
        limit_per_group: int | None = None,
        rate: float | str | None = None,
        rate_per_group: float | str | None = None,
    ) -> None:
        """Declare a queue, with limits that hold across all workers."""
        self.registry.declare_queue(Queue.of(name, limit, limit_per_group, rate, rate_per_group))

    def around(self, manager: _Around) -> _Around:
        """Enter a context manager around every run, on the run's own thread."""
        if inspect.isasyncgenfunction(inspect.unwrap(manager)):
            raise InvalidError("@app.around also wraps plain functions; write it with def")
        plain: Any = manager
        around = contextmanager(plain) if inspect.isgeneratorfunction(plain) else plain
        self.registry.add_hook(self.registry.arounds, around)
        return manager

    def on_stop(self, hook: _EntryHook) -> _EntryHook:
        """Register a hook for each entry that finishes, dies or is paused by an error.

        The hook is called in the worker.
        """
        self.registry.add_hook(self.registry.on_stop, hook)
        return hook

    def on_remove(self, hook: _EntryHook) -> _EntryHook:
        """Register a hook for each queued job that `remove` takes.

        The hook is called in the worker, once the job's run is gone.
        """
        self.registry.add_hook(self.registry.on_remove, hook)
        return hook

    def on_add(self, hook: _OnAdd) -> _OnAdd:
        """Have the hook called wherever an entry is added.

        It may take the call, or the call and its group. The entry's runs get what it returns as
        their headers.
        """
        if inspect.iscoroutinefunction(hook):
            raise InvalidError("@app.on_add is also called by plain code; write it with def")
        self.registry.on_add_arguments[id(hook)] = count_arguments(hook)
        self.registry.add_hook(self.registry.on_add, hook)
        return hook

    def load(self, path: str | os.PathLike[str]) -> None:
        """Read declarations from a TOML file. After an error, nothing in the file is declared."""
        from nextcall.targets.file import load

        self.import_included()
        load(self.aio, path)

    def declared(self) -> builtins.list[Declared]:
        """Return every declaration, with its `kind`, `name`, `aliases`, `options` and `fn`."""
        self.import_included()
        return self.registry.all()

    def import_included(self) -> None:
        for module in self.include:
            import_users_module(module)

    def add(
        self, call: Call, *, session: "SyncSession | None" = None, **options: Unpack[AddOptions]
    ) -> str:
        """Store an agent, a cron job or a queued job, and return its id."""
        with self._adding(call, options):
            record: Sent = self.aio.plan(call, options)
            if ids.is_too_long(record.id):
                # Check the id now. An outbox would find it too long only after the commit.
                record = hub().wait(self.aio.locate(record))
            if session is not None:
                return required(self.aio.session_outbox).add(session, record)
            return self._put(record)

    def _adding(
        self, call: Call | None, options: Mapping[str, Any]
    ) -> AbstractContextManager[object]:
        """Make ready for an add, and return its span."""
        if clock.needs_measuring():
            hub().wait(self.aio.sync_clock())
        return self.aio.add_span(call, options)

    def _put(self, record: Sent) -> str:
        if self.aio.outbox and self.aio.outbox.takes(record):
            return record.id
        return hub().wait(self.aio.put(record, pack=True))

    def add_many(
        self,
        calls: Iterable[Call],
        *,
        session: "SyncSession | None" = None,
        **options: Unpack[AddOptions],
    ) -> int:
        """Store every call with the same options, in constant memory, and return how many."""
        with self._adding(None, options):
            if session is not None:
                return required(self.aio.session_outbox).add_many(session, calls, options)
            return self.aio.bulk(options).add(calls, self.aio.outbox)

    def send(
        self,
        target: Target,
        /,
        name: str,
        data: object = None,
        *,
        group: str | None = None,
        key: Key = None,
        session: "SyncSession | None" = None,
    ) -> None:
        """Leave a message for a job with a key or an agent. It is kept until it is awaited."""
        if clock.needs_measuring():
            hub().wait(self.aio.sync_clock())
        letter = self.aio.letter(target, name, data, group, key)
        if session is not None:
            outbox = required(self.aio.session_outbox)
            pending = outbox.pending(session, letter.ids)
            outbox.add(session, hub().wait(letter.record_for_an_outbox(pending)))
        elif self.aio.outbox and self.is_in_transaction():
            pending = self.aio.outbox.pending(letter.ids)
            self._put(hub().wait(letter.record_for_an_outbox(pending)))
        else:
            self._put(hub().wait(letter.record()))

    def after_response(self, call: Call, **options: Unpack[AddOptions]) -> None:
        """Run a job in this process once the response is sent. Outside a request, add it."""
        with self._adding(call, options):
            record = self.aio.plan(call, options)
            if not self.aio.hold(record):
                self._put(record)

    def batch(
        self, calls: Iterable[Call], *, then: Call | None = None, **options: Unpack[AddOptions]
    ) -> str:
        """Store the calls as one batch, and return its id. `then` is added once all have ended."""
        with self._adding(None, options):
            producer = self.aio.producer(then, options)
            self._refuse_in_transaction("batch() would start its jobs before that commits")
            return producer.add(calls)

    def run(
        self, call: Call[_R], *, timeout: Duration | None = None, **options: Unpack[RunOptions]
    ) -> _R:
        """Add a job, wait for at most `timeout`, and return its result."""
        waiter = self.aio.waiter(timeout)
        with self._adding(call, options):
            job = waiter.plan(call, options)
            self._refuse_in_transaction("run() would wait for a job that starts after its commit")
            found = hub().wait(waiter.put(job))
        result: _R = waiter.result_of(self._wait(waiter, found), self.import_included)
        return result

    def wait(
        self,
        target: Target,
        /,
        *,
        group: str | None = None,
        key: Key = None,
        timeout: Duration | None = None,
    ) -> Entry:
        """Wait until the entry is finished, dead or paused by an error, and return it."""
        waiter = self.aio.waiter(timeout)
        found = self._on_entries(waiter.find(target, group, key))
        return self._wait(waiter, found)

    def _wait(self, waiter: Waiter, found: Found) -> Entry:
        self.aio.before_waiting(found, waiter.timeout)
        return hub().wait(waiter.wait(found))

    def _on_entries(self, verb: Coroutine[Any, Any, _R]) -> _R:
        """Run a verb that must find all that this thread has committed."""
        if self.aio.outbox:
            self.aio.outbox.send_finished_blocks()
        return hub().wait(verb)

    def _refuse_in_transaction(self, why: str) -> None:
        if self.is_in_transaction():
            raise InvalidError(f"this is inside a transaction, and {why}; call it after the commit")

    def get(self, target: Target, /, *, group: str | None = None, key: Key = None) -> Entry | None:
        """Return the entry with this id or call, or None if it is unknown or was removed."""
        return self._on_entries(self.aio.get(target, group=group, key=key))

    def list(
        self, *, limit: int | None = None, after: str | None = None, **filters: Unpack[Filters]
    ) -> builtins.list[Entry]:
        """Return the live agents and cron jobs. `kind` or `state` can ask for other entries.

        They come in the order of their ids: at most `limit`, beginning after the id `after`.
        """
        return self._on_entries(self.aio.list(limit=limit, after=after, **filters))

    def remove(
        self,
        target: Target | None = None,
        /,
        *,
        key: Key = None,
        dry_run: bool = False,
        **filters: Unpack[Filters],
    ) -> int:
        """Remove one entry, or all of any kind that match the filters, and return how many."""
        return self._on_entries(self.aio.remove(target, key=key, dry_run=dry_run, **filters))

    def pause(
        self, target: Target | None = None, /, *, key: Key = None, **filters: Unpack[Filters]
    ) -> int:
        """Pause a queue, a group, an agent or a cron job, or all that match. Return how many."""
        return self._on_entries(self.aio.pause(target, key=key, **filters))

    def resume(
        self,
        target: Target | None = None,
        /,
        *,
        key: Key = None,
        dry_run: bool = False,
        **filters: Unpack[Filters],
    ) -> int:
        """Undo a pause, or revive dead jobs, and return how many."""
        return self._on_entries(self.aio.resume(target, key=key, dry_run=dry_run, **filters))

    def run_now(
        self,
        target: Target,
        /,
        *,
        group: str | None = None,
        key: Key = None,
        at: datetime | None = None,
    ) -> None:
        """Run an agent or a cron job once more, even a paused one. `at` is its `scheduled_at`."""
        self._on_entries(self.aio.run_now(target, group=group, key=key, at=at))

    def runs(
        self, target: Target, /, *, group: str | None = None, key: Key = None, last: int = 20
    ) -> builtins.list[Ran]:
        """Return the latest runs of an agent, a cron job or a job with a key, newest first."""
        return self._on_entries(self.aio.runs(target, group=group, key=key, last=last))

    def update(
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
        self._on_entries(self.aio.update(target, group=group, key=key, **changes))

    def sync(self, *, prune: bool = False, dry_run: bool = False) -> builtins.list[Change]:
        """Make the stored schedules match the declared ones. Only `prune` deletes."""
        self.import_included()
        return hub().wait(self.aio.sync(prune=prune, dry_run=dry_run))

    def status(self) -> Status:
        """Return each queue's workers and backlog, and all that is not running as it should."""
        self.import_included()
        return self._on_entries(self.aio.status())

    def testing(
        self, *, now: datetime | None = None, raise_errors: bool = True, services: object = None
    ) -> "Testing":
        """Return a context in which entries stay in memory and run on a virtual clock."""
        from nextcall.testing.clock import Testing

        return Testing(self.aio, self.lifespan, now, raise_errors, services)


def import_users_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except UnavailableError as error:
        raise InvalidError(
            f"cannot import {name}, because it uses a verb such as add while it is imported; "
            f"move that call into a function. The verb failed with: {error}"
        ) from error
    except Exception as error:
        why = f"{type(error).__name__}: {error}{import_place(error)}"
        raise InvalidError(f"cannot import {name}: {why}") from error


def _temporal(
    app: str, address: str | None, namespace: str | None, codec: "PayloadCodec | None"
) -> "TemporalStore":
    from nextcall.client.server import Server
    from nextcall.client.store import TemporalStore

    return TemporalStore(app, Server(address, namespace, codec))
