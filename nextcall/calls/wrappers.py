"""Reads a decorator's source, to learn what its wrapper passes to the wrapped function.

`functools.wraps` makes a wrapper report the wrapped function's signature, which is wrong when the
wrapper supplies an argument. Calling it to find out would run the user's code, so we read it.
"""

import ast
import inspect
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from tokenize import TokenError
from types import CodeType, FunctionType
from typing import Any

_Definition = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass
class Forwarding:
    """How a wrapper calls the wrapped function."""

    # These are the positional arguments before `*args`. Each is the name of one of the wrapper's
    # own parameters, or None for a value that it supplies. The list is None if we cannot tell.
    leading: list[str | None] | None = None
    # These are the keywords that the wrapper always passes itself, and those that it may pass.
    keywords: set[str] = field(default_factory=set)
    possible_keywords: set[str] = field(default_factory=set)
    # This says whether it may pass further arguments, by keyword or after `*args`.
    may_pass_more: bool = True
    # It takes these keywords out of `**kwargs` for its own use.
    taken_keywords: set[str] = field(default_factory=set)
    # This says whether it looks at `args`, and so may care which arguments come by position.
    reads_args: bool = True


def read(
    wrapper: FunctionType, wrapped: object, args: str, kwargs: str, known: dict[str, Any]
) -> Forwarding:
    """Work out how the wrapper calls the wrapped function.

    `args` and `kwargs` are the names of the wrapper's variadic parameters. `known` gives the values
    of other names, such as `self`.
    """
    definition = _parse(wrapper.__code__)
    if definition is None:
        return Forwarding()
    names = dict(wrapper.__globals__)
    for name, cell in zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True):
        with suppress(ValueError):  # The cell is still empty.
            names[name] = cell.cell_contents
    for name in (*wrapper.__code__.co_varnames, *wrapper.__code__.co_cellvars):
        names.pop(name, None)
    return _Reader(definition, names | known, wrapped, args, kwargs).forwarding()


@lru_cache(maxsize=256)
def _parse(code: CodeType) -> _Definition | None:
    try:
        source = inspect.getsource(code)
        # Under an `if`, an indented definition parses as it stands.
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
    except (OSError, SyntaxError, TokenError):
        return None
    found = next((node for node in ast.walk(tree) if isinstance(node, _Definition)), None)
    return found if found and found.name == code.co_name else None


class _Reader:
    def __init__(
        self,
        definition: _Definition,
        names: dict[str, Any],
        wrapped: object,
        args: str,
        kwargs: str,
    ) -> None:
        self.names, self.wrapped, self.args, self.kwargs = names, wrapped, args, kwargs
        self.nodes = [node for statement in definition.body for node in ast.walk(statement)]
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self.parameters = {one.arg for one in (*definition.args.posonlyargs, *definition.args.args)}

    def forwarding(self) -> Forwarding:
        calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        found = [one for one in map(self._read_call, calls) if one]
        if not found:
            return Forwarding()
        result = found[0]
        for other in found[1:]:
            if other.leading != result.leading:
                result.leading = None
            result.possible_keywords |= result.keywords ^ other.keywords
            result.keywords &= other.keywords
            result.may_pass_more |= other.may_pass_more
        for node in self.nodes:
            if _is_name(node, self.args):
                self._read_use_of_args(node, result)
            elif _is_name(node, self.kwargs):
                self._read_use_of_kwargs(node, result)
        return result

    def _read_call(self, call: ast.Call) -> Forwarding | None:
        """Read a call of the form `wrapped(...)` or `runner(wrapped, ...)`.

        Return None for others.
        """
        passed = self._passed_to_wrapped(call)
        if passed is None:
            return None
        starred = [one for one in passed if isinstance(one, ast.Starred)]
        unpacked = [word.value for word in call.keywords if word.arg is None]
        is_direct = self._value(call.func) is self.wrapped
        if not is_direct and not starred and not unpacked:
            return None  # The function is only mentioned, as in `inspect.signature(wrapped)`.
        before = passed[: passed.index(starred[0])] if starred else passed
        result = Forwarding([self._parameter(one) for one in before], reads_args=False)
        if starred and not _is_name(starred[0].value, self.args):
            result.leading = None
        keywords = {word.arg for word in call.keywords if word.arg}
        # A runner may keep some keywords for itself.
        (result.keywords if is_direct else result.possible_keywords).update(keywords)
        has_trailing = len(passed) > len(before) + 1
        result.may_pass_more = has_trailing or not all(
            _is_name(one, self.kwargs) for one in unpacked
        )
        return result

    def _passed_to_wrapped(self, call: ast.Call) -> list[ast.expr] | None:
        for index, node in enumerate([call.func, *call.args]):
            if self._value(node) is self.wrapped:
                return call.args[index:]
        # The wrapped function may be converted first, as in `async_to_sync(wrapped)(*args)`.
        if isinstance(call.func, ast.Call) and self._passed_to_wrapped(call.func) == []:
            return call.args
        return None

    def _read_use_of_args(self, node: Any, result: Forwarding) -> None:
        parent = self.parents.get(node)
        if isinstance(parent, ast.Starred):
            return
        if isinstance(node.ctx, ast.Store):
            result.leading = None
        # A wrapper that only logs its arguments works whichever way they come.
        if isinstance(parent, ast.Subscript | ast.Assign | ast.For | ast.comprehension):
            result.reads_args = True

    def _read_use_of_kwargs(self, node: Any, result: Forwarding) -> None:
        parent = self.parents.get(node)
        call = self.parents.get(parent) if parent else None
        if isinstance(node.ctx, ast.Store):
            result.may_pass_more = True
        elif isinstance(parent, ast.Subscript) and isinstance(parent.ctx, ast.Store):
            self._note_supplied(parent.slice, result)
        elif isinstance(parent, ast.Attribute) and isinstance(call, ast.Call):
            if parent.attr == "setdefault" and call.args:
                self._note_supplied(call.args[0], result)
            elif parent.attr == "update":
                result.may_pass_more = True
            elif parent.attr == "pop" and call.args:
                keyword = self._value(call.args[0])
                result.taken_keywords |= {keyword} if isinstance(keyword, str) else set()
        elif isinstance(parent, ast.Call):
            # It hands the dict itself to a helper, which may fill it in.
            result.may_pass_more |= not _only_shows(parent)

    def _note_supplied(self, key: ast.expr, result: Forwarding) -> None:
        keyword = self._value(key)
        if isinstance(keyword, str):
            result.possible_keywords.add(keyword)
        else:
            result.may_pass_more = True

    def _parameter(self, node: ast.expr) -> str | None:
        return node.id if isinstance(node, ast.Name) and node.id in self.parameters else None

    def _value(self, node: ast.expr) -> object:
        """Return the value of a constant, a name or an attribute, or None. No code is run."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self.names.get(node.id)
        if isinstance(node, ast.Attribute):
            return inspect.getattr_static(self._value(node.value), node.attr, None)
        return None


def _is_name(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name


def _only_shows(call: ast.Call) -> bool:
    """Whether it is a call that prints or logs what it is given."""
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    return name in ("print", "repr", "str", "format", "log", "debug", "info", "warning", "error")
