"""What an argument or a result may be: JSON, of a bounded size and depth."""

import dataclasses
import math
from datetime import datetime
from typing import Any

import pydantic
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from nextcall.model.errors import InvalidError
from nextcall.model.limits import ARGUMENT_BYTES, ARGUMENT_DEPTH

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
    if isinstance(value, pydantic.BaseModel):
        return (part for _, part in value)
    if dataclasses.is_dataclass(value):
        return (getattr(value, field.name) for field in dataclasses.fields(value))
    return ()


def jsonable(value: object, what: str) -> Any:
    refuse_lossy(value, what)
    try:
        return to_jsonable_python(value, by_alias=True, bytes_mode="base64")
    except PydanticSerializationError:
        raise InvalidError(f"{what} is not JSON: it is or holds {type(value).__name__}") from None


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
    if isinstance(sent, pydantic.BaseModel) and type(sent) is type(arrived):
        assert isinstance(arrived, pydantic.BaseModel)
        return same(dict(sent), dict(arrived))
    return sent == arrived
