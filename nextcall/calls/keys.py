"""Finds the keys that pydantic dropped when it read a stored argument.

A service that lacks the function's code cannot check its call, so the worker must. Only keys are
compared, because such a service may rely on a validator to convert its values.
"""

from collections import deque
from collections.abc import Mapping
from typing import Any

import pydantic

from nextcall.calls import values
from nextcall.calls.schemas import Aliases


def is_any_lost(stored: Any, arrived: Any, aliases: Aliases) -> bool:
    if not isinstance(stored, list | dict) or _reads_its_own_keys(arrived):
        return False
    if isinstance(arrived, pydantic.RootModel):
        return is_any_lost(stored, arrived.root, aliases)
    if isinstance(stored, list):
        return _is_lost_in_items(stored, arrived, aliases)
    if isinstance(arrived, Mapping):
        if len(arrived) < len(stored):
            return True
        # A TypedDict has its own order and may have aliases. Keys that are converted keep theirs.
        if not all(_names(key, arrived, aliases) for key in stored):
            return _is_lost_in_items([*stored.values()], [*arrived.values()], aliases)
        return _is_lost_in_fields(stored, arrived, aliases)
    if not values.has_fields(arrived):
        return False
    # A model's own dump has its computed fields, and the worker computes them again.
    computed = getattr(type(arrived), "model_computed_fields", {})
    skipped = {*computed, *(settings.alias for settings in computed.values())}
    given = {key: part for key, part in stored.items() if key not in skipped}
    # A dataclass takes its `InitVar` fields without keeping them.
    fields = dict.fromkeys(getattr(arrived, "__dataclass_fields__", ())) | values.fields(arrived)
    return _is_lost_in_fields(given, fields, aliases)


def is_within(stored: Any, written: Any) -> bool:
    """Whether the second JSON has all that the first has."""
    if isinstance(stored, dict) and isinstance(written, dict):
        return all(key in written and is_within(stored[key], written[key]) for key in stored)
    if isinstance(stored, list) and isinstance(written, list):
        return len(stored) == len(written) and all(map(is_within, stored, written))
    return bool(stored == written)


def _is_lost_in_items(stored: list[Any], arrived: Any, aliases: Aliases) -> bool:
    if isinstance(arrived, set | frozenset) and arrived:
        return any(all(is_any_lost(part, one, aliases) for one in arrived) for part in stored)
    if isinstance(arrived, list | tuple | deque) and len(stored) == len(arrived):
        return any(is_any_lost(*pair, aliases) for pair in zip(stored, arrived, strict=True))
    return False


def _is_lost_in_fields(stored: dict[str, Any], fields: Mapping[str, Any], aliases: Aliases) -> bool:
    """Whether a key fills no field, fills one that another key has filled, or loses a key below."""
    unfilled = dict(fields)
    for key, part in stored.items():
        if key in aliases.paths:
            continue
        names = _names(key, unfilled, aliases)
        if not names or is_any_lost(part, unfilled.pop(names[0]), aliases):
            return True
    return False


def _names(key: str, fields: Mapping[str, Any], aliases: Aliases) -> list[str]:
    """Return the fields that a key may fill."""
    return [name for name in (key, *aliases.names.get(key, ())) if name in fields]


def _reads_its_own_keys(value: object) -> bool:
    """Whether its class has code that sees the keys first, and may use any of them."""
    decorators = getattr(type(value), "__pydantic_decorators__", None)
    validators = decorators.model_validators.values() if decorators else ()
    has_own_init = getattr(type(value), "__pydantic_custom_init__", False)
    return has_own_init or any(one.info.mode != "after" for one in validators)
