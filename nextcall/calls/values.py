"""What an argument or a result may be: JSON, of a bounded size and depth."""

import dataclasses
import json
import math
from array import array
from collections import UserList, deque
from collections.abc import Callable, Iterator, Mapping, MappingView
from contextlib import suppress
from datetime import datetime
from decimal import Decimal, InvalidOperation
from typing import Any

import pydantic
from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, from_json, to_json, to_jsonable_python

from nextcall.base.errors import InvalidError
from nextcall.base.limits import ARGUMENT_BYTES, ARGUMENT_DEPTH
from nextcall.base.text import one_line

# Every value of these types is JSON as it is.
PLAIN: frozenset[type] = frozenset({str, int, bool, type(None)})
COLLECTIONS = (list, tuple, set, frozenset, deque)
# JSON readers refuse a number with more digits than this, though writers write it.
_LONGEST_NUMBER = 4300
# Validation reads these in full too, to turn them into one of the `COLLECTIONS`.
_CONVERTIBLE: tuple[Any, ...] = (range, array, UserList, MappingView)
_SECRETS = (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret)


class IteratorItems(list[Any]):
    """What an iterator gave. Unlike the iterator, it can be compared with what would arrive."""


def take(value: object, what: str, limit: int = ARGUMENT_BYTES) -> Any:
    """Return the value with each iterator in its lists, tuples and dicts replaced by its items.

    This refuses the values that pydantic would write without an error, but could not read back.
    It also stops early at a value that is far too large, so the steps after it need no such care.
    """
    size = 0

    def visit(part: Any, depth: int, may_replace: bool) -> Any:
        nonlocal size
        kind = type(part)
        # An item and its comma take two bytes or more. JSON repeats a part that is shared, so it
        # counts each time.
        size += 2 + len(part) if kind is str else 2
        if size > 2 * limit:  # This size is rough, and `measure` applies the limit exactly.
            raise _too_large(what, f"over {2 * limit:,}", limit)
        if kind in PLAIN:
            return part
        if depth >= ARGUMENT_DEPTH:
            raise InvalidError(f"{what} is nested more than {ARGUMENT_DEPTH} deep; flatten it")
        depth += 1
        if kind is list or kind is tuple:
            return kind([visit(item, depth, may_replace) for item in part])
        if kind is dict:
            return {count(key): visit(item, depth, may_replace) for key, item in part.items()}
        if may_replace and isinstance(part, Iterator):
            return IteratorItems(visit(item, depth, True) for item in part)
        _refuse_lossy(part, what)
        if isinstance(part, str | bytes | bytearray):
            size += len(part)
        elif isinstance(part, Mapping):
            for key, item in part.items():
                count(key)
                visit(item, depth, False)
        elif isinstance(part, COLLECTIONS + _CONVERTIBLE):
            for item in part:
                visit(item, depth, False)
        else:
            for name, item in fields(part).items():
                before = size
                visit(item, depth, False)
                # A model's unset fields are not stored, and an alias may be as short as one letter.
                is_unset = (
                    isinstance(part, pydantic.BaseModel) and name not in part.model_fields_set
                )
                size = before if is_unset else size + len('"a":')
        return part

    def count(key: object) -> object:
        nonlocal size
        size += 3 + len(key) if isinstance(key, (str, bytes)) else 4  # With quotes and a colon.
        return key

    return value if type(value) in PLAIN else visit(value, 0, True)


def _too_large(what: str, size: str, limit: int) -> InvalidError:
    return InvalidError(
        f"{what} would take {size} bytes, and the limit is {limit // 1024} KiB; "
        "store the data elsewhere and pass its id"
    )


def _refuse_lossy(value: object, what: str) -> None:
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise InvalidError(f"{what} holds a naive datetime; give it a time zone")
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidError(f"{what} holds {value}, which JSON cannot carry")
    if isinstance(value, _SECRETS):
        raise InvalidError(f"{what} holds a secret; pass its name, and look it up in the job")


def parse_json(text: str | bytes, what: str) -> Any:
    """Read JSON that a user has written, and refuse a number that would be rounded."""

    def exact_float(digits: str) -> float:
        number = float(digits)
        with suppress(InvalidOperation):
            # Some writers pad a float to 16 or 17 digits, so that 0.1 becomes 0.10000000000000001.
            if Decimal(digits) in (Decimal(f"{number:{form}}") for form in ("", ".16g", ".17g")):
                return number
        raise InvalidError(f"{what} has a number that a float would round; send it as a string")

    try:
        # Only Python's parser shows a number's digits, but it accepts NaN and broken Unicode.
        from_json(text, allow_inf_nan=False)
    except ValueError as error:
        why = f"{error}; text needs double quotes and UTF-8"
        raise InvalidError(f"{what} is not JSON: {why}") from None
    return json.loads(text, parse_float=exact_float)


def is_json(value: Any) -> bool:
    """Whether a value that `take` gave consists only of the types that parsing JSON gives."""
    kind = type(value)
    if kind is dict:
        return all(type(key) is str and is_json(part) for key, part in value.items())
    return all(map(is_json, value)) if kind is list else kind in PLAIN or kind is float


def has_fields(value: object) -> bool:
    """Whether it is an instance of a model or of a dataclass."""
    return isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(type(value))


def fields(value: Any) -> dict[str, Any]:
    """Return the fields of a model or a dataclass, by name. Any other value has none."""
    if isinstance(value, pydantic.BaseModel):
        declared = type(value).model_fields
        own = {name: part for name, part in vars(value).items() if name in declared}
        return own | (value.model_extra or {})
    if has_fields(value):
        names = [field.name for field in dataclasses.fields(value)]
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return {}


def field_settings(value: object) -> dict[str, FieldInfo]:
    """Return what pydantic knows about each field, such as its aliases."""
    return getattr(type(value), "__pydantic_fields__", {})


def walk(value: object) -> Iterator[Any]:
    """Yield the value and everything in it, including dict keys.

    Values of `PLAIN` types are skipped.
    """
    waiting = [value]
    while waiting:
        part = waiting.pop()
        if type(part) not in PLAIN:
            yield part
            if isinstance(part, dict):
                waiting.extend(part.values())
                waiting.extend(part)
            else:
                waiting.extend(part if isinstance(part, COLLECTIONS) else fields(part).values())


def rewrite(value: object, stored: Any, change: Callable[[Any, Any], Any]) -> Any:
    """Rebuild a value's JSON from the inside out, with `change(part, the part's JSON)`."""
    if isinstance(value, pydantic.RootModel):
        return rewrite(value.root, stored, change)
    if isinstance(value, COLLECTIONS) and isinstance(stored, list) and len(value) == len(stored):
        stored = [rewrite(*pair, change) for pair in zip(value, stored, strict=True)]
    elif isinstance(value, dict) and isinstance(stored, dict) and len(value) == len(stored):
        stored = {
            change(key, stored_key): rewrite(value[key], stored[stored_key], change)
            for key, stored_key in zip(value, stored, strict=True)
        }
    elif isinstance(stored, dict):
        parts = fields(value)
        for name, settings in field_settings(value).items():
            if settings.serialization_alias:
                parts.setdefault(settings.serialization_alias, parts.get(name))
        stored = {key: rewrite(parts.get(key), part, change) for key, part in stored.items()}
    return change(value, stored)


def jsonable(value: object, what: str) -> Any:
    """Return the usual JSON of a value that `take` gave."""
    try:
        return to_jsonable_python(value, by_alias=True, bytes_mode="base64")
    except Exception as error:
        raise InvalidError(f"{what} is not JSON: {one_line(str(error), 200)}") from None


def measure(value: object, what: str, limit: int = ARGUMENT_BYTES) -> int:
    """Return the size of the value's JSON in bytes, or raise if it could not be stored."""
    try:
        text = to_json(value)
    except PydanticSerializationError as error:
        raise InvalidError(f"{what} cannot be written as JSON: {error}") from None
    size = len(text)
    if size > limit:
        raise _too_large(what, f"{size:,}", limit)
    if size > _LONGEST_NUMBER:
        try:
            from_json(text)
        except ValueError:
            raise InvalidError(
                f"{what} would hold a number too long to read back from JSON; pass it as text"
            ) from None
    return size
