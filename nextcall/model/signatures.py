"""Arguments against a function's annotations: to JSON in the caller, and back in the worker."""

import inspect
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from inspect import Parameter
from itertools import product
from typing import Any

import pydantic
from pydantic_core import to_json

from nextcall.model import values
from nextcall.model.calls import Call, CallData
from nextcall.model.errors import InvalidError
from nextcall.model.text import hint, one_line

_BYTES = pydantic.ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def reasons(error: pydantic.ValidationError) -> str:
    """Pydantic's complaints without the input, which may be secret."""
    found = error.errors(include_input=False, include_url=False)[:3]
    return "; ".join(": ".join([*map(str, one["loc"]), one["msg"]]) for one in found)


class _Parameter:
    def __init__(self, what: str, annotation: Any) -> None:
        self.what = what
        self.plain = annotation if annotation in values.PLAIN else None
        try:
            # The tuple lets one config reach any annotation; pydantic refuses it on a bare model.
            self.adapter = pydantic.TypeAdapter(tuple[annotation], config=_BYTES)
        except pydantic.PydanticUserError as error:
            if error.code == "typed-dict-version":
                raise InvalidError(f"{what}: {error.message}") from None
            raise InvalidError(
                f"{what} is annotated {annotation!r}, which cannot travel as JSON; "
                "pass an id or a pydantic model"
            ) from None

    def dump(self, value: object) -> Any:
        if type(value) is self.plain:
            return value
        values.refuse_lossy(value, self.what)
        (valid,) = self._valid(self.adapter.validate_python, (value,))
        values.refuse_lossy(valid, self.what)
        # A model's unset fields should stay unset, and its aliases may work only one way.
        sparse = not values.has_made_default(valid)
        for by_alias, unset in product((True, False), dict.fromkeys((sparse, False))):
            try:
                (stored,) = self.adapter.dump_python(
                    (valid,),
                    mode="json",
                    by_alias=by_alias,
                    exclude_unset=unset,
                    round_trip=True,
                    warnings=False,
                )
            except (ValueError, TypeError) as error:
                raise InvalidError(f"{self.what} is not JSON: {error}") from None
            with suppress(InvalidError):
                if values.same(valid, self.load(stored)):
                    return values.sort_sets(valid, stored)
        raise InvalidError(
            f"{self.what} would not arrive as it was sent; pass plain JSON values, "
            "or annotate it with a type that pydantic reads back from JSON"
        )

    def load(self, stored: object) -> Any:
        if type(stored) is self.plain:
            return stored
        return self._valid(self.adapter.validate_json, to_json([stored]))[0]

    def check(self, stored: object) -> Any:
        return self.dump(self.load(stored))

    def _valid(self, validate: Callable[..., tuple[Any]], value: object) -> tuple[Any]:
        try:
            return validate(value, by_alias=True, by_name=True)
        except pydantic.ValidationError as error:
            why = one_line(reasons(error).replace("; 0: ", "; ").removeprefix("0: "), 300)
            raise InvalidError(f"{self.what}: {why}") from None


class Signature:
    def __init__(self, name: str, fn: Callable[..., Any]) -> None:
        self.name = name
        self._fn = fn
        self._signature = inspect.signature(fn)
        every = list(self._signature.parameters.values())
        named = [p for p in every if p.kind not in _VARIADIC]
        self.names = [p.name for p in named]
        self.required = [p.name for p in named if p.default is Parameter.empty]
        self._defaults = {p.name: p.default for p in named if p.default is not Parameter.empty}
        self._ordered = [p.name for p in named if p.kind is not Parameter.KEYWORD_ONLY]
        self._rest, self._extra = (
            next((p.name for p in every if p.kind is kind), "") for kind in _VARIADIC
        )
        # Arguments are stored by name, so that a signature can change, unless it forbids that.
        self._by_position = self._rest or any(p.kind is Parameter.POSITIONAL_ONLY for p in every)

    @cached_property
    def _hints(self) -> dict[str, Any]:
        """Read at the first call: annotations may name what is defined below the function."""
        try:
            return typing.get_type_hints(self._fn, None, {"Call": Call}, include_extras=True)
        except NameError as error:
            raise InvalidError(
                f"cannot read the annotations of {self.name}: {error}; import it at run time"
            ) from None

    @cached_property
    def _parameters(self) -> dict[str, _Parameter]:
        return {
            name: _Parameter(f"{self.name}({name}=)", self._hints.get(name, Any))
            for name in self._signature.parameters
        }

    def prepare(self) -> None:
        """Raise now for an annotation that could never be used."""
        _ = self._parameters

    @cached_property
    def never_ends(self) -> bool:
        return self._hints.get("return") is Call

    def dump(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> CallData:
        return CallData(self.name, *self._convert(args, kwargs, _Parameter.dump))

    def load(self, call: CallData) -> tuple[list[Any], dict[str, Any]]:
        return self._convert(call.args, call.kwargs, _Parameter.load)

    def check(self, call: CallData) -> CallData:
        """Make a call by name the same as one built from the function."""
        return CallData(self.name, *self._convert(call.args, call.kwargs, _Parameter.check))

    def _convert(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        convert: Callable[[_Parameter, Any], Any],
    ) -> tuple[list[Any], dict[str, Any]]:
        parameters = self._parameters
        named = dict(zip(self._ordered, args, strict=False), **kwargs)
        plain = len(named) == len(args) + len(kwargs) and not self._by_position
        if not plain or not named.keys() <= parameters.keys() or self._lacks(named):
            self._bind(args, kwargs)
        positional = []
        if self._by_position:
            owners = [*self._ordered, *[self._rest] * len(args)]
            positional = [convert(parameters[n], v) for n, v in zip(owners, args, strict=False)]
            named = dict(kwargs)
        return positional, {
            key: convert(parameters.get(key) or parameters[self._extra], value)
            for key, value in named.items()
        }

    def _lacks(self, named: Mapping[str, Any]) -> bool:
        return not all(map(named.__contains__, self.required))

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        for key in () if self._extra else kwargs:
            if key not in self.names:
                raise InvalidError(f"{self.name}() has no parameter {key!r}{hint(key, self.names)}")
        try:
            self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidError(f"{self.name}(): {error}") from None

    def chosen(self, call: CallData, names: Iterable[str] | None = None) -> CallData:
        """The call with only these arguments, less those that merely spell out a default."""
        kwargs = {**dict(zip(self._ordered, call.args, strict=False)), **call.kwargs}
        kept = {
            key: kwargs[key]
            for key in (kwargs if names is None else names)
            if key in kwargs and not self._is_default(key, kwargs[key])
        }
        return CallData(call.name, call.args[len(self._ordered) :], kept)

    def _is_default(self, key: str, stored: object) -> bool:
        return key in self._defaults and self._parameters[key].load(stored) == self._defaults[key]
