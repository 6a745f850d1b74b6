"""Checks and converts a call's arguments by its function's parameters."""

import re
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from inspect import Parameter, unwrap
from types import SimpleNamespace, UnionType
from typing import Any

from nextcall.base.errors import InvalidError
from nextcall.base.limits import ERROR_CHARS
from nextcall.base.text import hint, one_line
from nextcall.calls import callables, values, zones
from nextcall.calls.arguments import Converter, UndefinedError
from nextcall.calls.call import Call, CallData
from nextcall.calls.callables import POSITIONAL, VARIADIC

_NAME_THE_SUPPLIED = (
    'if a decorator supplies arguments, name them in the declaration, as in supplied=["session"], '
    "or else write supplied=[]"
)


class Signature:
    """Converts the arguments of one function to JSON and back."""

    def __init__(
        self, name: str, fn: Callable[..., Any], supplied: Sequence[str] | None = None
    ) -> None:
        self.name = name
        self.supplied = supplied
        self._interface = callables.interface(fn)
        if supplied is not None:
            # A wrapper that has parameters of its own may hide the supplied ones already.
            layers = (self._interface, callables.interface(unwrap(fn)))
            known = sorted({one.name for layer in layers for one in layer.parameters})
            if unknown := min(set(supplied).difference(known), default=None):
                advice = hint(unknown, known)
                raise InvalidError(f"supplied names {unknown!r}, which {name}() lacks{advice}")
            self._interface = self._interface.without(supplied)
        self._parameters = {one.name: one for one in self._interface.parameters}
        named = [one for one in self._parameters.values() if one.kind not in VARIADIC]
        self.names = [one.name for one in named]
        # The parameters with no default. Unless a key is given, they identify an agent or cron job.
        self.required = [one.name for one in named if one.default is Parameter.empty]
        # No decorator may supply these required parameters, so every call must.
        self.needed = frozenset(self.required) - self._interface.maybe_supplied
        self._positional = [one.name for one in named if one.kind in POSITIONAL]
        self._keywords = {one.name for one in named if one.kind is not Parameter.POSITIONAL_ONLY}
        self._rest, self._extra = (
            next((one.name for one in self._parameters.values() if one.kind is kind), "")
            for kind in VARIADIC
        )
        # Arguments are stored by name where the signature allows it, so that parameters can be
        # reordered later.
        has_positional_only = len(self._keywords) < len(named)
        self._by_position = bool(
            self._rest or has_positional_only or self._interface.keeps_positions
        )

    def refuse_unusable(self) -> None:
        """Raise for an annotation that cannot work, whatever is defined later."""
        for name, one in self._parameters.items():
            # The usual annotations are skipped, because a converter takes time to make.
            is_plain = one.annotation in (Parameter.empty, *values.PLAIN)
            if not is_plain and name not in self._interface.maybe_supplied:
                with suppress(UndefinedError):
                    self._make_converter(name)

    def prepare(self) -> None:
        """Raise now for an annotation that could never be used."""
        _ = self._converters

    def parameters(self) -> list[tuple[Parameter, Converter]]:
        """Return the parameters that a call may fill, each with its converter."""
        return [(self._parameters[name], one) for name, one in self._converters.items()]

    @cached_property
    def _converters(self) -> dict[str, Converter]:
        """The converter of each parameter.

        They are made at the first call, because an annotation may name something that is defined
        below the function.
        """
        converters = {}
        for name in self._parameters:
            try:
                converters[name] = self._make_converter(name)
            except InvalidError:
                # If no caller could pass the value, as with a connection, we assume that the
                # decorator supplies it.
                if name not in self._interface.maybe_supplied:
                    raise
        return converters

    def _make_converter(self, name: str) -> Converter:
        what = f"{self.name}({name}=)"
        try:
            annotation = self._resolve(self._parameters[name].annotation)
        except Exception as error:
            fix = "import it at run time" if isinstance(error, NameError) else "correct it"
            why = one_line(str(error), 200)
            # In a circular import, a module lacks its attributes for a while.
            kind = UndefinedError if isinstance(error, NameError | AttributeError) else InvalidError
            raise kind(f"cannot read the annotation of {what}: {why}; {fix}") from None
        # A generic wrapper's `*args: P.args` says nothing about the values.
        is_generic = isinstance(annotation, typing.ParamSpecArgs | typing.ParamSpecKwargs)
        return Converter(what, Any if is_generic else annotation)

    def _resolve(self, annotation: Any) -> Any:
        """Evaluate one annotation.

        Each is read alone, so that a bad one does not affect the others.
        """
        if annotation is Parameter.empty:
            return Any
        namespace = self._interface.namespace
        holder = SimpleNamespace(__annotations__={"value": annotation})
        fallback = {} if "Call" in namespace else {"Call": Call}
        return typing.get_type_hints(holder, namespace, fallback, include_extras=True)["value"]

    @cached_property
    def never_ends(self) -> bool:
        """Whether it is annotated `-> Call`."""
        returns = self._interface.returns
        try:
            return self._resolve(returns) is Call
        except Exception:
            # The annotation names something that only the type checker imports, so we go by its
            # text.
            text = str(getattr(returns, "__forward_arg__", returns)).strip("'\"")
            return re.fullmatch(r"(\w+\.)*Call", text) is not None

    def by_position(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Return stored arguments in the parameters' order, with defaults in any gaps."""
        names = self.names[len(args) :]
        while names and names[-1] not in kwargs:
            names.pop()
        return [*args, *(kwargs.get(name, self._parameters[name].default) for name in names)]

    def prepare_result(self) -> None:
        """Raise now for a return annotation that could never be used."""
        _ = self._result_converter

    def dump_result(self, value: object) -> tuple[Any, str | None]:
        """Return the JSON of a result, and the reason if it would not read back as the value.

        In that case the JSON is the value's usual one.
        """
        what = "its result"
        value = values.take(value, what)
        is_json = values.is_json(value)
        usual = value if is_json else values.jsonable(value, what)
        values.measure(usual, what)
        try:
            converter = self._result_converter
            if type(value) in converter.plain_types or (is_json and converter.takes_anything):
                return value, None
            stored = converter.dump_result(value, zones.add_names(value, usual, converter.what))
            values.measure(stored, what)
        except Exception as error:
            # The user's validators were called, and the job has succeeded whatever they raise.
            why = error if isinstance(error, InvalidError) else type(error).__name__
            return usual, one_line(str(why), ERROR_CHARS)
        return stored, None

    def load_result(self, stored: Any) -> Any:
        """Convert a stored result to the type that the function is annotated to return."""
        return self._result_converter.load(stored)

    @cached_property
    def _result_converter(self) -> Converter:
        what = f"the result of {self.name}"
        try:
            annotation = self._resolve(self._interface.returns)
        except Exception as error:
            why = one_line(str(error), 200)
            raise InvalidError(f"cannot read the annotation of {what}: {why}") from None
        return Converter(what, _without_calls(annotation))

    def dump(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> CallData:
        return CallData(self.name, *self._convert(args, kwargs, Converter.dump))

    def load(self, call: CallData) -> tuple[list[Any], dict[str, Any]]:
        return self._convert(call.args, call.kwargs, Converter.receive)

    def check(self, call: CallData, originals: Mapping[int | str, Any] | None = None) -> CallData:
        """Make a call by name the same as one built from the function. See `Call.originals`."""
        known = originals or {}

        def check_argument(converter: Converter, argument: tuple[int | str, Any]) -> Any:
            place, stored = argument
            if place in known:
                return converter.check_original(stored, known[place])
            return converter.check(stored)

        args = list(enumerate(call.args))
        kwargs = {key: (key, stored) for key, stored in call.kwargs.items()}
        return CallData(self.name, *self._convert(args, kwargs, check_argument))

    def _convert(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        convert: Callable[[Converter, Any], Any],
    ) -> tuple[list[Any], dict[str, Any]]:
        converters = self._converters
        if not self._by_position:
            # A fast path for the usual call, which is built and loaded tens of thousands of times a
            # second.
            named = dict(zip(self._positional, args, strict=False), **kwargs) if args else kwargs
            keys = named.keys()
            if len(keys) == len(args) + len(kwargs) and self.needed <= keys <= converters.keys():
                return [], {key: convert(converters[key], named[key]) for key in keys}
        try:
            return self._convert_each(args, kwargs, convert)
        except InvalidError as error:
            if self._interface.maybe_supplied <= self._interface.by_keyword:
                raise
            raise type(error)(f"{error}; {_NAME_THE_SUPPLIED}") from None

    def _convert_each(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        convert: Callable[[Converter, Any], Any],
    ) -> tuple[list[Any], dict[str, Any]]:
        owners = self._owners(args, kwargs)
        self._refuse_misfit(owners, args, kwargs)
        owners += [self._rest] * (len(args) - len(owners))
        positional = [
            convert(self._converter(name), value) for name, value in zip(owners, args, strict=True)
        ]
        keywords = {
            key: convert(self._converter(key if key in self._keywords else self._extra), value)
            for key, value in kwargs.items()
        }
        if self._by_position:
            return positional, keywords
        return [], dict(zip(owners, positional, strict=True), **keywords)

    def _converter(self, name: str) -> Converter:
        """Return a parameter's converter.

        If it can have none, the error is raised now that it is needed.
        """
        return self._converters.get(name) or self._make_converter(name)

    def _owners(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
        """Return the parameter that each positional argument fills, except for those in `*args`."""
        supplied = self._supplied(len(args), kwargs)
        return [name for name in self._positional if name not in supplied][: len(args)]

    def _supplied(self, count: int, kwargs: Mapping[str, Any]) -> set[str]:
        """Return the positional parameters that a call leaves to its function's decorators.

        Only the shape of the call counts, and never its values, so the worker reads it the same.
        """
        for supplied in self._ways_to_supply:
            names = [name for name in self._positional if name not in supplied]
            left_out = {name for name in names[count:] if name in self.required} - kwargs.keys()
            has_room = count <= len(names) or self._rest
            # A caller may override a keyword that a decorator supplies, but not a position.
            taken = {*names[:count], *(supplied - self._interface.by_keyword)}
            if has_room and not left_out and taken.isdisjoint(kwargs):
                return supplied
        return set()

    @cached_property
    def _ways_to_supply(self) -> list[set[str]]:
        """What the decorators may supply, in the order that docs/api.md gives."""
        offered = [name for name in self._positional if name in self._interface.maybe_supplied]
        unusable = {name for name in offered if name not in self._converters}
        required = [name for name in offered if name in self.required and name not in unusable]
        unannotated = {
            name for name in required if self._parameters[name].annotation is Parameter.empty
        }
        by_keyword = {name for name in required if name in self._interface.by_keyword}
        ways = [unannotated] if len(unannotated) < len(required) else []
        ways += [set(), by_keyword]
        for count in range(1, len(required) + 1):
            ways += [set(required[:count]), by_keyword.union(required[:count])]
        return [unusable | way for way in ways]

    def _refuse_misfit(
        self, owners: list[str], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        for key in kwargs:
            if key in self._keywords:
                if key in owners:
                    raise InvalidError(f"{self.name}(): multiple values for argument {key!r}")
            elif not self._extra:
                if key in self.names:
                    raise InvalidError(f"{self.name}() takes {key!r} only by position")
                raise InvalidError(f"{self.name}() has no parameter {key!r}{hint(key, self.names)}")
        if len(args) > len(owners) and not self._rest:
            raise InvalidError(f"{self.name}(): too many positional arguments")
        expected = self.needed.union(self._positional) - self._supplied(len(args), kwargs)
        for name in self.required:
            is_given = name in owners or (name in kwargs and name in self._keywords)
            if name in expected and not is_given:
                raise InvalidError(f"{self.name}(): missing a required argument: {name!r}")

    def identifying_call(self, call: CallData, names: Iterable[str] | None = None) -> CallData:
        """Return the call with only the named arguments, except those at their default."""
        owners = self._owners(call.args, call.kwargs)
        given = {**dict(zip(owners, call.args, strict=False)), **call.kwargs}
        kept = {}
        for key in given if names is None else names:
            if key in given:
                stored = self._identity(key if key in self.names else self._extra, given[key])
                if not self._is_default(key, stored):
                    kept[key] = stored
        rest = [self._identity(self._rest, stored) for stored in call.args[len(owners) :]]
        return CallData(call.name, rest, kept)

    def refuse_left_out(self, identifying: CallData, key_by: Iterable[str]) -> None:
        """Raise if we take a part of the key for supplied, since all keys would then be alike."""
        for name in key_by:
            if name in self.required and name not in identifying.kwargs:
                raise InvalidError(
                    f"key_by names {name!r}, which this call of {self.name}() seems to leave to a "
                    f"decorator; {_NAME_THE_SUPPLIED}"
                )

    def _identity(self, name: str, stored: object) -> Any:
        converter = self._converters.get(name)
        return converter.without_zone_names(stored) if converter else stored

    def _is_default(self, key: str, stored: object) -> bool:
        if key not in self.names or key in self.required:
            return False
        try:
            return bool(self._converter(key).load(stored) == self._parameters[key].default)
        except InvalidError:
            # A validator wants the zone's name, which `identifying_call` has taken off.
            return False


def _without_calls(annotation: Any) -> Any:
    """A job that returns a `Call[str]` has the result of that call, which is a `str`."""
    origin, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is Call:
        return _without_calls(parts[0]) if parts else Any
    if origin in (typing.Union, UnionType):
        # A bare `Call` says nothing of a result, and its `Any` would hide the other types.
        known = [part for part in parts if part is not Call]
        return typing.Union[tuple(map(_without_calls, known))]  # noqa: UP007
    return annotation
