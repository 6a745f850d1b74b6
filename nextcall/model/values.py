"""What an argument or a result may be: JSON, of a bounded size and depth."""

import dataclasses
import math
from datetime import datetime
from typing import Any

import pydantic
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from nextcall.model.errors import InvalidError
from nextcall.model.limits import ARGUMENT_BYTES, ARGUMENT_DEPTH
from nextcall.model.text import one_line

PLAIN = (str, int, bool, type(None))
_SECRETS = (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret)


def refuse_lossy(value: object, what: str, depth: int = 0) -> None:
    """Refuse what pydantic would write without a word, and nobody could read back."""
    if type(value) in PLAIN:
        return
    if depth >= ARGUMENT_DEPTH:
        raise InvalidError(f"{what} is nested more than {ARGUMENT_DEPTH} deep; flatten it")
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise InvalidError(f"{what} holds a naive datetime; give it a time zone")
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidError(f"{what} holds {value}, which JSON cannot carry")
    if isinstance(value, _SECRETS):
        raise InvalidError(f"{what} holds a secret; pass its name, and look it up in the job")
    for part in _parts(value):
        refuse_lossy(part, what, depth + 1)


def _parts(value: object) -> Any:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | set | frozenset):
        return value
    return _fields(value).values()


def _fields(value: object) -> dict[str, Any]:
    if isinstance(value, pydantic.BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {}


def has_made_default(value: object) -> bool:
    """Whether a model in it got a default, such as today's date, that would differ later."""
    if isinstance(value, pydantic.BaseModel):
        unset = type(value).model_fields.keys() - value.model_fields_set
        factories = {type(value).model_fields[name].default_factory for name in unset}
        if factories - {None, list, dict, set}:
            return True
    return type(value) not in PLAIN and any(map(has_made_default, _parts(value)))


def sort_sets(value: object, stored: Any) -> Any:
    """A set has another order in every process, and the digest of its JSON must not."""
    if isinstance(value, pydantic.RootModel):
        return sort_sets(value.root, stored)
    if isinstance(value, set | frozenset | list | tuple) and isinstance(stored, list):
        parts = list(map(sort_sets, value, stored)) if len(value) == len(stored) else stored
        return sorted(parts, key=repr) if isinstance(value, set | frozenset) else parts
    if not isinstance(stored, dict):
        return stored
    fields = _fields(value)
    if isinstance(value, dict):
        fields = dict(zip(stored, value.values(), strict=False))
    for name, field in getattr(type(value), "model_fields", {}).items():
        fields.setdefault(field.serialization_alias, fields[name])
    return {key: sort_sets(fields.get(key), part) for key, part in stored.items()}


def jsonable(value: object, what: str) -> Any:
    refuse_lossy(value, what)
    try:
        return to_jsonable_python(value, by_alias=True, bytes_mode="base64")
    except Exception as error:
        raise InvalidError(f"{what} is not JSON: {one_line(str(error), 200)}") from None


def measure(value: object, what: str) -> int:
    try:
        size = len(to_json(value))
    except PydanticSerializationError as error:
        raise InvalidError(f"{what} cannot be written as JSON: {error}") from None
    if size > ARGUMENT_BYTES:
        raise InvalidError(
            f"{what} would take {size:,} bytes, and the limit is {ARGUMENT_BYTES // 1024} KiB; "
            "store the data elsewhere and pass its id"
        )
    return size


def same(sent: object, arrived: object) -> bool:
    """Equality, but a tuple may arrive as a list."""
    if isinstance(sent, list | tuple) and isinstance(arrived, list | tuple):
        return len(sent) == len(arrived) and all(map(same, sent, arrived))
    if isinstance(sent, dict) and isinstance(arrived, dict):
        return sent.keys() == arrived.keys() and all(same(sent[k], arrived[k]) for k in sent)
    if type(sent) is type(arrived) and _fields(sent):
        return same(_fields(sent), _fields(arrived))
    if isinstance(sent, datetime) and isinstance(arrived, datetime):
        # In the hour that clocks repeat, Python calls the same instant in two zones unequal.
        return sent.timestamp() == arrived.timestamp()
    return sent == arrived
