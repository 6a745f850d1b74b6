"""Everything that one app has declared: its functions, schedules, queues and hooks."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from nextcall.base.errors import InvalidError
from nextcall.base.times import per_second
from nextcall.calls.call import Call, CallData, check_name
from nextcall.declaring.declarations import Declaration, Declared
from nextcall.declaring.headers import OnAdd, collect
from nextcall.declaring.origins import Origin, is_rerun
from nextcall.declaring.tracing import Tracer
from nextcall.model import options as opts
from nextcall.model.current import Headers
from nextcall.model.options import Options


@dataclass(frozen=True)
class Schedule:
    """A declared schedule. A `[cron.ALIAS]` table may give its call arguments."""

    call: CallData
    options: Options

    @property
    def enabled(self) -> bool:
        return bool(self.options.get("enabled", True))


@dataclass(frozen=True)
class Queue:
    name: str
    limit: int | None = None
    limit_per_group: int | None = None
    rate: float | None = None
    rate_per_group: float | None = None

    @classmethod
    def of(
        cls,
        name: str,
        limit: int | None,
        limit_per_group: int | None,
        rate: float | str | None,
        rate_per_group: float | str | None,
    ) -> "Queue":
        count = opts.whole(1, 10_000)
        return cls(
            check_name(name, "a queue's name"),
            None if limit is None else count(limit, "limit"),
            None if limit_per_group is None else count(limit_per_group, "limit_per_group"),
            None if rate is None else per_second(rate),
            None if rate_per_group is None else per_second(rate_per_group, "rate_per_group"),
        )


@dataclass
class Registry:
    """Everything that one app has declared."""

    app: str
    tz: str = "UTC"
    # Each declaration has these options, unless it gives its own.
    defaults: Options = field(default_factory=dict)
    functions: dict[str, Declared] = field(default_factory=dict)
    schedules: dict[str, Schedule] = field(default_factory=dict)
    queues: dict[str, Queue] = field(default_factory=dict)
    # Asked in turn about a name that no function has, such as a PHP agent's.
    finders: list[Callable[[str], Declared | None]] = field(default_factory=list)
    # The modules that a worker imports for their declarations.
    include: Sequence[str] = ()
    # The paths of the TOML files that were loaded.
    files: list[str] = field(default_factory=list)
    # Every worker adds these when it starts.
    added_at_start: list[Call] = field(default_factory=list)
    # A web framework puts context managers here, which are entered around all user code that we
    # call.
    guards: list[Callable[[], Any]] = field(default_factory=list)
    arounds: list[Callable[[], Any]] = field(default_factory=list)
    on_stop: list[Callable[..., Any]] = field(default_factory=list)
    on_remove: list[Callable[..., Any]] = field(default_factory=list)
    on_add: list[OnAdd] = field(default_factory=list)
    # How many arguments each of those takes, by its `id`.
    on_add_arguments: dict[int, int] = field(default_factory=dict)
    tracer: Tracer | None = None
    # Where each queue and each hook was declared, by the queue's name and the hook's `id`.
    queue_origins: dict[str, Origin | None] = field(default_factory=dict)
    hook_origins: dict[int, Origin | None] = field(default_factory=dict)

    def has_imported_all(self) -> bool:
        return all(module in sys.modules for module in self.include)

    def declare(self, declaration: Declared, call: CallData | None = None) -> None:
        """Register a function. If a TOML file declares its schedule, `call` has the arguments."""
        # A table with an `action` shares its function with a module. The file is read only once, so
        # a reload of that module must leave the table's declaration alone.
        declaration.origin = Origin.of_caller() if call is None else None
        declaration.app = self.app
        declaration.options = (
            opts.defaults_for(declaration.kind, self.defaults) | declaration.options
        )
        names = (declaration.name, *declaration.aliases)
        replaced = [self.functions[name] for name in names if name in self.functions]
        for taken in replaced:
            if not is_rerun(declaration.origin, taken.origin):
                name = next(name for name in names if self.functions.get(name) is taken)
                where = getattr(taken.fn, "__module__", "?")
                raise InvalidError(
                    f"the name {name!r} is declared twice, first in {where}; "
                    "give one of them another name="
                )
        schedule = None
        if declaration.kind == "cron":
            schedule = Schedule(call or CallData(declaration.name), declaration.options)
            if schedule.enabled and call is None and declaration.signature.needed:
                raise InvalidError(
                    f"{declaration.name} needs arguments, which its schedule cannot give; "
                    "declare it with enabled=False, and add a call"
                )
        for outdated in replaced:
            self._forget(outdated)
        if schedule:
            self.schedules[declaration.name] = schedule
        self.functions |= dict.fromkeys(names, declaration)

    def _forget(self, declaration: Declared) -> None:
        for name in (declaration.name, *declaration.aliases):
            if self.functions.get(name) is declaration:
                del self.functions[name]
                # If a plain job has a schedule, a TOML file declared it, so it stays.
                if declaration.kind == "cron":
                    self.schedules.pop(name, None)

    def declare_queue(self, queue: Queue) -> None:
        unbounded = Queue(queue.name)
        if queue == unbounded:
            self.queues.setdefault(queue.name, queue)
            return
        origin = Origin.of_caller()
        is_outdated = is_rerun(origin, self.queue_origins.get(queue.name))
        if not is_outdated and self.queues.get(queue.name, unbounded) not in (unbounded, queue):
            raise InvalidError(f"the queue {queue.name!r} is declared twice, with other limits")
        self.queues[queue.name] = queue
        # A new dict, because a draft copy of the registry shares the old one.
        self.queue_origins = self.queue_origins | {queue.name: origin}

    def add_hook(self, hooks: list[Callable[..., Any]], hook: Callable[..., Any]) -> None:
        """Add to a list of hooks, in place of one with the same module and name."""
        origin = Origin.of_caller()
        hooks[:] = [
            old
            for old in hooks
            if _name_of(old) != _name_of(hook)
            or not is_rerun(origin, self.hook_origins.get(id(old)))
        ]
        hooks.append(hook)
        self.hook_origins[id(hook)] = origin

    def headers_for(self, call: Call, group: str | None) -> Headers:
        return collect(self.on_add, self.on_add_arguments, call, group)

    def find(self, name: str) -> Declared | None:
        found = self.functions.get(name)
        return found or next(filter(None, (finder(name) for finder in self.finders)), None)

    def names(self, name: str) -> tuple[str, ...]:
        """Return every name that the function may be stored under, with its present name first."""
        found = self.find(name)
        return tuple(dict.fromkeys((found.name, *found.aliases, name))) if found else (name,)

    def all(self) -> list[Declared]:
        return list(dict.fromkeys(self.functions.values()))

    def complete_schedules(self) -> list[Schedule]:
        """Return the declared schedules, except for those that leave their arguments to `add`."""
        return [
            schedule
            for name, schedule in self.schedules.items()
            if schedule.enabled
            or schedule.call != CallData(name)
            or not self.functions[name].signature.needed
        ]

    def queue_names(self) -> list[str]:
        declared = [one.options for one in self.functions.values()]
        declared += [one.options for one in self.schedules.values()]
        in_use = {options.get("queue", opts.DEFAULT_QUEUE) for options in declared}
        return sorted({opts.DEFAULT_QUEUE, *self.queues, *in_use})

    def options(self, name: str, *, scheduled: bool = False) -> Options:
        """Return the options that are declared for a name.

        With `scheduled`, include those of its declared schedule.
        """
        found = self.find(name)
        if not found:
            return {}
        schedule = self.schedules.get(found.name) if scheduled else None
        return found.options | schedule.options if schedule else found.options

    def agent_options(self, call: CallData) -> Options | None:
        found = self.find(call.name)
        return found.options if found and found.kind == "agent" else None

    def check(self, call: object) -> tuple[Call, Declared | None]:
        """Check a call, and return it together with its declaration, if this app has one.

        A call by name is checked like any other when its function is known here.
        """
        if not isinstance(call, Call):
            advice = f"{call.name}(...)" if isinstance(call, Declaration) else "my_job(...)"
            several = "; for several, use add_many" if isinstance(call, Iterable) else ""
            raise InvalidError(
                f"expected a call such as {advice}, not {describe_non_call(call)}{several}"
            )
        data = call.take()
        found = self.find(data.name)
        if call.checked_by is not None and found is None:
            raise InvalidError(
                f"{data.name} is not declared in the app {self.app!r}; use the app that declares it"
            )
        if found and found.kind == "cron" and not data.args and not data.kwargs:
            data = self.schedules[found.name].call
        elif found is None or call.checked_by is found:
            return call, found
        checked = Call.of(found.signature.check(data, call.originals), found)
        checked.wait, checked.awaited, checked.used = call.wait, call.awaited, True
        return checked, found


def describe_non_call(value: object) -> str:
    """Name, for an error, a value that was given in place of a call."""
    is_function = isinstance(value, Declaration)
    return "the function itself" if is_function else type(value).__name__


def _name_of(hook: object) -> str:
    return getattr(hook, "__qualname__", type(hook).__qualname__)
