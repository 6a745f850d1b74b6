"""A declared function, which builds a `Call` when it is called."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypeVar

from nextcall.base.errors import BadCallError, InvalidError
from nextcall.base.text import hint
from nextcall.calls import callables
from nextcall.calls.call import Call, check_name
from nextcall.calls.signatures import Signature
from nextcall.declaring.current import running
from nextcall.declaring.origins import Origin
from nextcall.model import options as opts
from nextcall.model.options import Kind

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_OFFERED: dict[Kind, frozenset[str]] = {
    "agent": opts.AgentOptions.__optional_keys__ | {"every"},
    "cron": opts.CronOptions.__optional_keys__ | {"cron", "group"},
    "job": opts.JobOptions.__optional_keys__,
}


class Declaration(Generic[P, R]):
    """A declared function. Calling it builds a `Call`; `fn` is the plain function."""

    def __init__(self, kind: Kind, fn: Callable[P, R], given: Mapping[str, Any]) -> None:
        if not callable(fn) or isinstance(fn, Declaration):
            raise InvalidError(f"declare a plain function, and only once; got {fn!r}")
        given = dict(given)
        self.kind = kind
        self.fn = fn
        if "name" not in given and not hasattr(fn, "__name__"):
            raise InvalidError(f"a {type(fn).__name__} has no name of its own; give it name=")
        self.name = check_name(given.pop("name", getattr(fn, "__name__", None)), "name")
        self.aliases = opts.names(given.pop("aliases", ()), "aliases")
        supplied = given.pop("supplied", None)
        self.options = opts.check(kind, given, _OFFERED[kind])
        self.signature = Signature(
            self.name, fn, None if supplied is None else opts.names(supplied, "supplied")
        )
        # Only the outermost function counts, because a plain wrapper may itself run the coroutine
        # or generator that it wraps.
        entry = callables.entry_function(fn)
        flags = entry.__code__.co_flags if entry else 0
        self.is_async = bool(flags & inspect.CO_COROUTINE)
        self.__doc__ = fn.__doc__
        # The registry sets this, to recognize the declaration when its module is reloaded.
        self.origin: Origin | None = None
        if flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR):
            raise InvalidError(f"{self.name} is a generator, so its body would never run")
        self.signature.refuse_unusable()
        self.check_key_by(self.options.get("key_by", ()))

    def check_key_by(self, names: Sequence[str]) -> None:
        if unknown := set(names) - set(self.signature.names):
            name = min(unknown)
            known = hint(name, self.signature.names)
            raise InvalidError(f"key_by names {name!r}, which {self.name}() does not take{known}")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        try:
            call = Call.of(self.signature.dump(args, kwargs), self)
        except InvalidError as error:
            raise (BadCallError if self.kind == "agent" else InvalidError)(error) from None
        if self.kind == "agent" and (run := running.get()):
            run.built.append(call)
        return call

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name}>"


Declared = Declaration[..., Any]
