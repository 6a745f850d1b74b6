"""Finds the parameters that a callable takes from its caller, through partials and decorators."""

import functools
import inspect
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from inspect import Parameter
from keyword import iskeyword
from types import FunctionType, MethodType
from typing import Any

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

_ANYTHING = [
    Parameter("args", Parameter.VAR_POSITIONAL),
    Parameter("kwargs", Parameter.VAR_KEYWORD),
]
_UNKNOWN_DEFAULT = object()
# Wrappers that are written in C, and pass on just what they get.
_TRANSPARENT = (staticmethod, type(functools.cache(len)))


@dataclass(frozen=True)
class Interface:
    """The parameters that a caller may fill."""

    parameters: list[Parameter]
    returns: Any = Parameter.empty
    # Annotations that are still strings are resolved in this namespace.
    namespace: dict[str, Any] = field(default_factory=dict)
    # A decorator or a partial may supply these parameters, so a caller can leave them out.
    maybe_supplied: frozenset[str] = frozenset()
    # Those of them that it would supply by keyword.
    by_keyword: frozenset[str] = frozenset()
    # A wrapper that takes `*args` may care whether an argument comes by position or by keyword.
    keeps_positions: bool = False

    def without(self, supplied: Collection[str]) -> "Interface":
        """Return what is left for the caller, when the decorators supply exactly these."""
        kept = [one for one in self.parameters if one.name not in supplied]
        return replace(self, parameters=kept, maybe_supplied=frozenset())


def interface(fn: Any) -> Interface:
    # We test `type(fn)` and avoid `isinstance`, because a proxy pretends to have its target's
    # class.
    if issubclass(type(fn), functools.partial):
        inner = _without_leading(interface(fn.func), len(fn.args))
        return _with_bound_keywords(inner, fn.keywords)
    if type(fn) is MethodType:
        return _without_leading(interface(fn.__func__), 1)
    wrapped = getattr(fn, "__wrapped__", None)
    stated = getattr(fn, "__signature__", None)
    if wrapped is not None:
        # `functools.wraps` copies `__signature__` to the wrapper, for which it may be wrong.
        states_its_own = stated is not None and stated != _signature(wrapped, follow_wrapped=True)
        if not states_its_own:
            return _through_wrapper(fn, interface(wrapped))
    if stated is None and (method := _call_method(fn)):
        return _without_leading(interface(method), 1)
    signature = _signature(fn, follow_wrapped=True)
    return Interface(list(signature.parameters.values()), signature.return_annotation, _globals(fn))


def entry_function(fn: Any) -> FunctionType | None:
    """Return the function whose body runs first in a call of `fn`, or None if we cannot tell."""
    if issubclass(type(fn), functools.partial):
        return entry_function(fn.func)
    if type(fn) in (MethodType, staticmethod):
        return entry_function(fn.__func__)
    return fn if type(fn) is FunctionType else _call_method(fn)


def _call_method(fn: object) -> FunctionType | None:
    """Return the `__call__` method of a callable object, if it is written in Python."""
    method = inspect.getattr_static(type(fn), "__call__", None)
    return method if type(method) is FunctionType and not isinstance(fn, type) else None


def _signature(fn: Any, *, follow_wrapped: bool) -> inspect.Signature:
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # Annotations are evaluated here, and some may name what only the type checker imports.
        options["annotation_format"] = Format.FORWARDREF
    try:
        return inspect.signature(fn, follow_wrapped=follow_wrapped, **options)
    except (ValueError, TypeError):
        # Many functions that are written in C do not say what they take.
        return inspect.Signature(_ANYTHING)


def _globals(fn: Any) -> dict[str, Any]:
    original = inspect.unwrap(fn)
    module = sys.modules.get(getattr(original, "__module__", None) or "")
    return getattr(original, "__globals__", None) or getattr(module, "__dict__", {})


def _without_leading(inner: Interface, count: int) -> Interface:
    filled = [one.name for one in inner.parameters if one.kind in POSITIONAL][:count]
    return replace(inner, parameters=[one for one in inner.parameters if one.name not in filled])


def _with_bound_keywords(inner: Interface, keywords: dict[str, Any]) -> Interface:
    parameters = [
        one.replace(kind=Parameter.KEYWORD_ONLY, default=keywords[one.name])
        if one.name in keywords and one.kind not in (Parameter.POSITIONAL_ONLY, *VARIADIC)
        else one
        for one in inner.parameters
    ]
    return replace(
        inner,
        parameters=sorted(parameters, key=lambda one: one.kind),
        maybe_supplied=inner.maybe_supplied.union(keywords),
        by_keyword=inner.by_keyword.union(keywords),
    )


def _through_wrapper(wrapper: Any, inner: Interface) -> Interface:
    if type(wrapper) in _TRANSPARENT:
        return inner
    # A proxy made by `wrapt` hands whatever it gets to its `_self_wrapper`.
    if type(wrapper) is not FunctionType and hasattr(wrapper, "_self_wrapper"):
        return _join(_ANYTHING, _keywords_in(wrapper._self_wrapper), inner)
    function = entry_function(wrapper)
    if function is None:
        return _join(_ANYTHING, set(), inner)
    own = list(_signature(function, follow_wrapped=False).parameters.values())
    if function is not wrapper and own and own[0].kind in POSITIONAL:
        del own[0]
    return _join(own, _keywords_in(function), inner)


def _keywords_in(function: Any) -> set[str]:
    """Return the strings that a wrapper holds, which are the keywords that it can add or take."""
    held: list[object] = []
    for constant in getattr(getattr(function, "__code__", None), "co_consts", ()):
        held += constant if isinstance(constant, tuple) else [constant]
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # The cell is still empty.
            held.append(cell.cell_contents)
    return {one for one in held if type(one) is str and one.isidentifier() and not iskeyword(one)}


def _join(own: list[Parameter], keywords: set[str], inner: Interface) -> Interface:
    """Join the wrapper's named parameters with those that its `*args` and `**kwargs` pass on to."""
    behind = {one.name: one for one in inner.parameters}
    named = {
        one.name: one.replace(annotation=behind.get(one.name, one).annotation)
        for one in own
        if one.kind not in VARIADIC
    }
    optional = frozenset(name for name, one in named.items() if one.default is not Parameter.empty)
    collects = {one.kind for one in own if one.kind in VARIADIC}
    if not collects:
        return Interface([*named.values()], inner.returns, inner.namespace, optional, optional)
    reached = {
        name: one
        for name, one in behind.items()
        if name not in named and (one.kind not in VARIADIC or one.kind in collects)
    }
    parameters = [*named.values(), *reached.values()]
    if Parameter.VAR_KEYWORD not in collects:
        parameters = [
            _positional_only(one)
            for one in parameters
            if one.name in named or one.kind is not Parameter.KEYWORD_ONLY
        ]
    elif not any(one.kind is Parameter.VAR_KEYWORD for one in parameters):
        # The wrapper may take a keyword for its own use.
        parameters += [
            Parameter(name, Parameter.KEYWORD_ONLY, default=_UNKNOWN_DEFAULT)
            for name in sorted(keywords - named.keys() - behind.keys())
        ]
    return replace(
        inner,
        parameters=sorted(parameters, key=lambda one: one.kind),
        maybe_supplied=optional.union(reached),
        by_keyword=inner.by_keyword | optional | keywords,
        keeps_positions=Parameter.VAR_POSITIONAL in collects,
    )


def _positional_only(one: Parameter) -> Parameter:
    return one.replace(kind=Parameter.POSITIONAL_ONLY) if one.kind in POSITIONAL else one
