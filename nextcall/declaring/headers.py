"""Collects an entry's headers from the `on_add` hooks."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from nextcall.base.errors import InvalidError
from nextcall.base.limits import HEADER_BYTES
from nextcall.calls.call import Call
from nextcall.model.current import Headers

_Given = Mapping[str, str] | None
OnAdd = Callable[[], _Given] | Callable[[Call], _Given] | Callable[[Call, str | None], _Given]


def count_arguments(hook: OnAdd) -> int:
    """Return 0 for a hook that needs nothing, 1 if it takes the call, and 2 with the group too."""
    try:
        signature = inspect.signature(hook)
    except ValueError:  # It is written in C, and has no signature.
        return 0
    for count in (0, 2, 1):
        with suppress(TypeError):
            signature.bind(*range(count))
            return count
    raise InvalidError("an on_add hook takes nothing, or the call, or the call and its group")


def collect(
    hooks: Iterable[Callable[..., object]], counts: Mapping[int, int], call: Call, group: str | None
) -> Headers:
    """Call the `on_add` hooks. A later one wins over an earlier one."""
    headers: Headers = {}
    for hook in hooks:
        given = hook(*(call, group)[: counts.get(id(hook), 0)]) or {}
        if not isinstance(given, Mapping) or not all(map(_is_text, (*given, *given.values()))):
            name = getattr(hook, "__name__", "an on_add hook")
            raise InvalidError(f"{name} must return None or a dict of text to text, in UTF-8")
        headers.update(given)
    if (total := size(headers)) > HEADER_BYTES:
        raise InvalidError(
            f"the on_add hooks gave {total:,} bytes of headers, and the limit is {HEADER_BYTES:,}"
        )
    return headers


def size(headers: Headers) -> int:
    return sum(len(name.encode()) + len(value.encode()) for name, value in headers.items())


def _is_text(value: object) -> bool:
    """Whether it is a str that can be stored as JSON, which a lone surrogate cannot."""
    return isinstance(value, str) and value == value.encode(errors="replace").decode()
