"""A call: a name and JSON arguments."""

import ast
import copy
import re
import warnings
from dataclasses import dataclass, field, fields
from typing import Any, Generic

from pydantic_core import to_jsonable_python
from typing_extensions import TypeVar

from nextcall.base.errors import InvalidError
from nextcall.base.text import cut, one_line
from nextcall.base.times import Duration, seconds
from nextcall.calls import arguments, values, zones

# What the function returns. A plain `Call` is a call of any function.
_Result = TypeVar("_Result", covariant=True, default=Any)

_MOST_AWAITED = 20
_MESSAGE_NAME_CHARS = 100


@dataclass(slots=True)
class CallData:
    """A call as it is stored."""

    name: str
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        words = [*map(repr, self.args), *(f"{key}={value!r}" for key, value in self.kwargs.items())]
        return f"{self.name}({', '.join(words)})"

    @property
    def summary(self) -> str:
        """The call as text. It fits into Temporal's limit of 400 bytes, even as escaped JSON."""
        # The agents that follow a Bitrix site keep our own state beside their row's call.
        follows_a_site = self.name.startswith(("b_agent:", "b_agent."))
        text = self.kwargs.get("call", self.name) if follows_a_site else self
        return cut(one_line(str(text), 100), 120)

    def without_zone_names(self) -> "CallData":
        """Return the call as it identifies an entry, if its annotations are not known."""
        return CallData(self.name, zones.without_names(self.args), zones.without_names(self.kwargs))


class Call(Generic[_Result]):
    """What to run. Add it, or return it from an agent or a job.

    Calling a declared function builds one. `Call("name", ...)` builds one without the code.
    """

    __slots__ = ("awaited", "checked_by", "data", "originals", "size", "used", "wait")

    def __init__(self, name: str, /, *args: object, **kwargs: object) -> None:
        check_name(name, "a call's name")
        originals: dict[int | str, object] = {}

        def dump(place: int | str, value: object, what: str) -> Any:
            sent = values.take(value, what)
            if values.is_json(sent):
                return sent
            stored = arguments.dump_unannotated(sent, what)
            originals[place] = _snapshot(sent)
            return stored

        data = CallData(
            name,
            [dump(index, value, f"an argument of {name}") for index, value in enumerate(args)],
            {key: dump(key, value, f"{name}({key}=)") for key, value in kwargs.items()},
        )
        self._fill(data, None)
        # The arguments that were not JSON, by position or keyword. An app that has the function
        # uses them to check that the arguments would arrive unchanged.
        self.originals: dict[int | str, object] | None = originals

    @classmethod
    def of(cls, data: CallData, checked_by: object = None) -> "Call":
        """Wrap arguments that are JSON already."""
        call = cls.__new__(cls)
        call._fill(data, checked_by)
        return call

    @classmethod
    def shown(cls, data: CallData) -> "Call":
        """Wrap a stored call for display.

        It is not checked, and gives no warning if it is never used.
        """
        call = cls.of(CallData(data.name))
        call.data, call.used, call.size = data, True, 0
        return call

    def _fill(self, data: CallData, checked_by: object) -> None:
        self.data = data
        self.size = values.measure((data.args, data.kwargs), f"the arguments of {data.name}")
        self.checked_by = checked_by
        self.originals = None
        # The call runs after `wait`, or sooner if a message with one of the `awaited` names comes.
        self.wait: float | None = None
        self.awaited: tuple[str, ...] = ()
        self.used = False

    @property
    def name(self) -> str:
        return self.take().name

    @property
    def args(self) -> list[Any]:
        return self.take().args

    @property
    def kwargs(self) -> dict[str, Any]:
        return self.take().kwargs

    def take(self) -> CallData:
        """Return the stored form, and count the call as used, so that it gives no warning."""
        self.used = True
        return self.data

    def after(self, wait: Duration) -> "Call[_Result]":
        """Return the same call, to run after `wait`. An agent's later runs keep their interval."""
        self.take()
        return self._later(seconds(wait, "after"), ())

    def on(self, *names: str, timeout: Duration | None = None) -> "Call[_Result]":
        """Return the same call, to run once `send` has left a message with one of these names."""
        self.take()
        if not 1 <= len(names) <= _MOST_AWAITED:
            raise InvalidError(f'on() takes 1 to {_MOST_AWAITED} message names, as in on("paid")')
        wait = None if timeout is None else seconds(timeout, "timeout")
        return self._later(wait, tuple(map(check_message_name, names)))

    def _later(self, wait: float | None, awaited: tuple[str, ...]) -> "Call[_Result]":
        data = self.take()
        if self.awaited or (awaited and self.wait is not None):
            raise InvalidError("after() and on() both say when; write on(..., timeout=) once")
        later = Call.of(data, self.checked_by)
        later.wait, later.awaited, later.originals = wait, awaited, self.originals
        return later

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Call):
            return False
        return (self.take(), self.wait, self.awaited) == (other.take(), other.wait, other.awaited)

    def __hash__(self) -> int:
        return hash(self.data.name)

    def __repr__(self) -> str:
        return str(self.data)

    def __del__(self) -> None:
        # A call that was refused while it was being built has no `used`.
        if not getattr(self, "used", True):
            warnings.warn(
                f"the call {self.data.name}(...) was never used: add it, return it, "
                "or run the function itself with .fn(...)",
                RuntimeWarning,
                stacklevel=2,
            )


def _snapshot(value: object) -> object:
    """Copy the value, because the caller may change it between building a call and adding it."""
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):
        return value


def shown_fields(view: Any) -> dict[str, Any]:
    """Return the fields of an `Entry` or a `Ran` that people may see, so not its headers."""
    return {one.name: getattr(view, one.name) for one in fields(view) if one.repr}


def fields_as_json(view: Any) -> dict[str, Any]:
    """Return the fields of an `Entry` or a `Ran` as JSON, with its call in the stored form."""
    return dict(to_jsonable_python(shown_fields(view) | {"call": view.call.data}))


def check_name(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise InvalidError(f"{what} must be a str, not {type(value).__name__}")
    if not value.strip() or not value.isprintable():
        raise InvalidError(f"{what} must be printable text that is not empty, not {value!r}")
    return value


def check_message_name(value: object) -> str:
    name = check_name(value, "a message's name")
    if len(name) > _MESSAGE_NAME_CHARS:
        raise InvalidError(f"a message's name may have {_MESSAGE_NAME_CHARS} characters")
    return name


class _JsonWords(ast.NodeTransformer):
    """Turns the names `true`, `false` and `null` into constants."""

    def visit_Name(self, node: ast.Name) -> ast.AST:
        words: dict[str, bool | None] = {"true": True, "false": False, "null": None}
        return ast.Constant(words[node.id]) if node.id in words else node


def parse(text: str) -> Call:
    """Read `name` or `name(1, key="value")`. Only literals are read; nothing is evaluated."""
    match = re.fullmatch(r"([^\s(]+)\s*(\(.*\))?", text.strip(), re.DOTALL)
    try:
        node = ast.parse(f"f{match[2] or '()'}", mode="eval").body if match else None
        if match and isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            _JsonWords().visit(node)
            args = [ast.literal_eval(arg) for arg in node.args]
            kwargs = {word.arg: ast.literal_eval(word.value) for word in node.keywords if word.arg}
            if len(kwargs) == len(node.keywords):
                return Call(match[1], *args, **kwargs)
    except InvalidError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise InvalidError(
        f"{one_line(text, 80)!r} is not a call with literal arguments; "
        "write it like 'sync(\"berlin\", cursor=0)'"
    )
