"""Finds the parameters that a callable takes from its caller, through partials and decorators."""

import functools
import inspect
import sys
from dataclasses import dataclass, field, replace
from inspect import Parameter
from keyword import iskeyword
from types import FunctionType, MethodType
from typing import Any

from nextcall.calls import wrappers
from nextcall.calls.wrappers import Forwarding

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

_ANYTHING = [
    Parameter("args", Parameter.VAR_POSITIONAL),
    Parameter("kwargs", Parameter.VAR_KEYWORD),
]
_UNKNOWN_DEFAULT = object()
# These wrappers are written in C, and pass on just what they get.
_TRANSPARENT = (staticmethod, type(functools.cache(len)))


@dataclass(frozen=True)
class Interface:
    """The parameters that a caller fills. One that a decorator always supplies is left out."""

    parameters: list[Parameter]
    returns: Any = Parameter.empty
    # Annotations that are still strings are resolved in this namespace.
    namespace: dict[str, Any] = field(default_factory=dict)
    # A decorator or a partial may supply these parameters, so a caller can leave them out.
    maybe_supplied: frozenset[str] = frozenset()
    # A decorator may put positional arguments of its own before the caller's.
    may_shift: bool = False
    # A decorator may care whether an argument comes by position or by keyword.
    keeps_positions: bool = False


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
    # `functools.wraps` copies `__signature__` to the wrapper, for which it may be wrong.
    states_its_own = stated is not None and stated != _stated(wrapped)
    if wrapped is not None and not states_its_own:
        return _through_proxy(fn, wrapped) if _is_proxy(fn) else _through_wrapper(fn, wrapped)
    if stated is None and (method := _call_method(fn)):
        return _without_leading(interface(method), 1)
    signature = _signature(fn, follow_wrapped=True)
    return Interface(list(signature.parameters.values()), signature.return_annotation, _globals(fn))


def _stated(fn: Any) -> inspect.Signature | None:
    """Return the signature that a wrapper would copy from this function."""
    return None if fn is None else _signature(fn, follow_wrapped=True)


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
    )


def _is_proxy(fn: object) -> bool:
    """Whether it was made by `wrapt`, or by a class that works the same way."""
    return type(fn) is not FunctionType and hasattr(fn, "_self_wrapper")


def _through_proxy(proxy: Any, wrapped: Any) -> Interface:
    """Read a `wrapt` proxy, whose wrapper is a function of `(wrapped, instance, args, kwargs)`."""
    wrapper, forwarding = proxy._self_wrapper, Forwarding()
    if type(wrapper) is FunctionType and wrapper.__code__.co_argcount == 4:
        target, _, args, kwargs = wrapper.__code__.co_varnames[:4]
        forwarding = wrappers.read(wrapper, wrapped, args, kwargs, {target: wrapped})
    return _compose(_ANYTHING, forwarding, interface(wrapped))


def _through_wrapper(wrapper: Any, wrapped: Any) -> Interface:
    inner = interface(wrapped)
    if type(wrapper) in _TRANSPARENT:
        return inner
    function = entry_function(wrapper)
    if function is None:
        return _compose(_ANYTHING, Forwarding(), inner)
    own = list(_signature(function, follow_wrapped=False).parameters.values())
    known = {}
    if function is not wrapper and own and own[0].kind in POSITIONAL:
        known[own.pop(0).name] = wrapper
    args, kwargs = (next((one.name for one in own if one.kind is kind), "") for kind in VARIADIC)
    return _compose(own, wrappers.read(function, wrapped, args, kwargs, known), inner)


def _compose(own: list[Parameter], forwarding: Forwarding, inner: Interface) -> Interface:
    """Join the wrapper's named parameters with those that its `*args` and `**kwargs` pass on to."""
    named = [_annotate(one, forwarding, inner) for one in own if one.kind not in VARIADIC]
    collects = {one.kind for one in own if one.kind in VARIADIC}
    optional = frozenset(one.name for one in named if one.default is not Parameter.empty)
    if not collects:
        return Interface(named, inner.returns, inner.namespace, optional)
    settled = forwarding.keywords | {one.name for one in named}
    reached = [
        one
        for one in _without_leading(inner, len(forwarding.leading or ())).parameters
        if one.name not in settled and (one.kind not in VARIADIC or one.kind in collects)
    ]
    if Parameter.VAR_KEYWORD not in collects:
        named = [_positional_only(one) for one in named]
        reached = [_positional_only(one) for one in reached if one.kind != Parameter.KEYWORD_ONLY]
    taken = forwarding.taken_keywords - settled - {one.name for one in reached}
    extra = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=_UNKNOWN_DEFAULT)
        for name in sorted(taken)
        if name.isidentifier() and not iskeyword(name)
    ]
    is_unclear = forwarding.leading is None or forwarding.may_pass_more
    maybe_supplied = inner.maybe_supplied | optional | forwarding.possible_keywords
    if is_unclear:
        maybe_supplied |= {one.name for one in reached}
    keeps_positions = inner.keeps_positions or is_unclear or forwarding.reads_args
    return replace(
        inner,
        parameters=sorted([*named, *reached, *extra], key=lambda one: one.kind),
        maybe_supplied=maybe_supplied,
        may_shift=inner.may_shift or forwarding.leading is None,
        keeps_positions=keeps_positions and Parameter.VAR_POSITIONAL in collects,
    )


def _annotate(own: Parameter, forwarding: Forwarding, inner: Interface) -> Parameter:
    """Give a wrapper's parameter the annotation of the one that it is passed on to."""
    targets = {one.name: one for one in inner.parameters}
    positional = [one for one in inner.parameters if one.kind in POSITIONAL]
    passed_on = zip(forwarding.leading or (), positional, strict=False)
    targets |= {name: target for name, target in passed_on if name is not None}
    return own.replace(annotation=targets.get(own.name, own).annotation)


def _positional_only(one: Parameter) -> Parameter:
    return one.replace(kind=Parameter.POSITIONAL_ONLY) if one.kind in POSITIONAL else one
