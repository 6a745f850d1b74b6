"""Checks whether a value would arrive as it was sent.

Python's `==` is not enough: it calls an enum member equal to its text, a `defaultdict` equal to a
`dict`, and the same instant equal in every zone. Each function here returns the reason why two
values differ, or None. A reason names types and never values, which may be secret.
"""

import inspect
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from enum import Enum
from functools import cache, cached_property
from types import MappingProxyType
from typing import Any

import pydantic
from pydantic_core import to_json

from nextcall.calls import values, zones

_NUMBERS = (bool, int, float, Decimal)
_BINARY = (bytes, bytearray)
_FINER_THAN_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")

_ALTERED = "validation would alter it; pass the value that should arrive"
_KEYS = "a dict would lose or gain keys; pass only the keys that its annotation declares"
_ITEMS = "it would lose or gain items, as a set drops duplicates; pass those that should arrive"

_adapter: Callable[[Any], pydantic.TypeAdapter[Any]] = cache(pydantic.TypeAdapter)


def lost_in_validation(sent: object, valid: object, *, from_json: bool = False) -> str | None:
    """Return why validation changed the value. A conversion that loses nothing is allowed."""
    return _Comparison(may_convert=True, from_json=from_json).compare(sent, valid)


def lost_in_transit(valid: object, arrived: object) -> str | None:
    """Return why the trip through JSON changed the value.

    The types must be the same, except that a tuple may arrive as a list.
    """
    return _Comparison(may_convert=False, from_json=False).compare(valid, arrived)


@dataclass
class _Comparison:
    may_convert: bool
    # In JSON, the text that stands for bytes is their base64.
    from_json: bool
    # The pairs of objects that are being compared. We remember them to stop at a cycle, which a
    # private attribute may form.
    entered: set[tuple[int, int]] = field(default_factory=set)

    def compare(self, sent: Any, arrived: Any) -> str | None:
        if sent is arrived:
            return None
        kind = type(sent)
        if kind is type(arrived):
            if kind in values.PLAIN:
                return None if sent == arrived else _ALTERED
            return self._same_type(sent, arrived)
        if _generic_origin(kind) is _generic_origin(type(arrived)):
            return self._objects(sent, arrived)
        if kind is tuple and type(arrived) is list:
            return self._in_order(sent, arrived)
        # Nothing validates a dataclass's fields or a model's defaults until they are read back.
        if kind is int and type(arrived) in (float, Decimal) and sent == arrived:
            return None
        return self._converted(sent, arrived) if self.may_convert else _retyped(sent, arrived)

    def _same_type(self, sent: Any, arrived: Any) -> str | None:
        if isinstance(sent, defaultdict) and sent.default_factory != arrived.default_factory:
            return "a defaultdict would lose its default_factory; pass a dict"
        if isinstance(sent, deque) and sent.maxlen != arrived.maxlen:
            return "a deque would lose its maxlen; pass a list"
        if isinstance(sent, dict):
            return self._mappings(sent, arrived)
        if isinstance(sent, set | frozenset):
            return self._in_any_order(sent, arrived)
        if isinstance(sent, values.COLLECTIONS):
            return self._in_order(sent, arrived)
        if isinstance(sent, datetime | time):
            return _compare_times(sent, arrived)
        if isinstance(sent, float | Decimal):
            # Comparing the text also tells 1.10 from 1.1, and -0.0 from 0.0.
            return None if str(sent) == str(arrived) else _ALTERED
        if isinstance(sent, Enum):
            return None if sent == arrived else _ALTERED
        if isinstance(sent, Iterator):
            return "a model's Iterable field can be read only once; annotate the field as list"
        compares_by_identity = inspect.getattr_static(type(sent), "__eq__") is object.__eq__
        if values.has_fields(sent) or (compares_by_identity and _attributes(sent)):
            return self._objects(sent, arrived)
        return None if sent == arrived else _ALTERED

    def _in_order(self, sent: Any, arrived: Any) -> str | None:
        if len(sent) != len(arrived):
            return _ITEMS
        return next(filter(None, map(self.compare, sent, arrived)), None)

    def _in_any_order(self, sent: Any, arrived: Any) -> str | None:
        if len(sent) != len(arrived):
            return _ITEMS
        unpaired = {item: item for item in arrived}
        converted = []
        for item in sent:
            if not _is_key(item, unpaired):
                converted.append(item)
            elif reason := self.compare(item, unpaired.pop(item)):
                return reason
        # A converted item cannot be looked up, so we pair those by sorting both sides in the same
        # way.
        return self._in_order(sorted(converted, key=_spelling), sorted(unpaired, key=_spelling))

    def _mappings(self, sent: Mapping[Any, Any], arrived: Mapping[Any, Any]) -> str | None:
        if len(sent) != len(arrived):
            return _KEYS
        # A TypedDict puts its keys in its own order. Keys that are converted keep theirs.
        partners: Iterable[Any] = arrived
        if sent.keys() == arrived.keys():
            partners = map({key: key for key in arrived}.get, sent)
        for key, partner in zip(sent, partners, strict=True):
            if reason := self.compare(key, partner) or self.compare(sent[key], arrived[partner]):
                return reason
        return None

    def _objects(self, sent: object, arrived: object) -> str | None:
        pair = (id(sent), id(arrived))
        if pair in self.entered:
            return None
        self.entered.add(pair)
        reason = self._each_attribute(sent, arrived)
        self.entered.remove(pair)
        return reason

    def _each_attribute(self, sent: object, arrived: object) -> str | None:
        received = _attributes(arrived)
        for name, part in _attributes(sent).items():
            if is_dataclass(sent):
                part = _as_declared(part, received.get(name))
            reason = self.compare(part, received[name]) if name in received else _ALTERED
            if reason and not _is_written(sent, name):
                return (
                    f"a {type(sent).__name__} would lose an attribute that is private, excluded "
                    "or not a field; make it an ordinary field, or pass it separately"
                )
            if reason:
                return reason
        return None

    def _converted(self, sent: Any, arrived: Any) -> str | None:
        if isinstance(arrived, pydantic.RootModel) and not isinstance(sent, pydantic.BaseModel):
            return self.compare(sent, arrived.root)
        if isinstance(arrived, Enum) and not isinstance(sent, Enum):
            return self.compare(sent, arrived.value)
        if type(sent) in (dict, MappingProxyType):
            if isinstance(arrived, dict):
                return self._mappings(sent, arrived)
            if values.has_fields(arrived) or hasattr(arrived, "_asdict"):
                return self._fields_from_keys(sent, arrived)
        elif isinstance(arrived, values.COLLECTIONS) and _is_only_items(sent):
            items = list(sent)
            if isinstance(arrived, set | frozenset):
                return self._in_any_order(items, arrived)
            # A named tuple fills in the fields that were left out.
            is_named = hasattr(arrived, "_asdict")
            return self._in_order(items, list(arrived)[: len(items)] if is_named else arrived)
        elif self._is_same_scalar(sent, arrived):
            return None
        return _retyped(sent, arrived)

    def _fields_from_keys(self, sent: Mapping[Any, Any], arrived: Any) -> str | None:
        fields = values.fields(arrived) if values.has_fields(arrived) else arrived._asdict()
        for name, settings in values.field_settings(arrived).items():
            aliases = getattr(settings.validation_alias, "choices", [settings.validation_alias])
            for alias in aliases:
                if isinstance(alias, str) and name in fields:
                    fields[alias] = getattr(arrived, name)
        for key, part in sent.items():
            # A model's own dump has its computed fields, and the worker computes them again.
            if key in getattr(type(arrived), "model_computed_fields", ()):
                fields[key] = getattr(arrived, key)
            if key not in fields:
                return _KEYS
            if reason := self.compare(part, fields[key]):
                return reason
        return None

    def _is_same_scalar(self, sent: Any, arrived: Any) -> bool:
        if type(sent) in _BINARY:
            text = arrived.encode() if type(arrived) is str else arrived
            return type(text) in _BINARY and sent == text
        if type(sent) is str and type(arrived) in _BINARY:
            return self.from_json or sent.encode() == arrived
        if type(sent) is not str and type(sent) not in _NUMBERS:
            return False
        if type(arrived) in _NUMBERS and type(arrived) is not bool:
            return _is_same_number(sent, arrived)
        if isinstance(arrived, date | time | timedelta) and _is_cut_short(sent, arrived):
            return False
        # Reading it as the bare type shows what would arrive if no validator had touched it.
        try:
            untouched = _adapter(type(arrived)).validate_python(sent)
        except (pydantic.ValidationError, pydantic.PydanticUserError):
            return bool(str(arrived) == sent)
        return bool(untouched == arrived)


def _retyped(sent: object, arrived: object) -> str:
    if isinstance(sent, values.IteratorItems):
        return "an iterator would arrive as a list; pass a list, or annotate it as Iterable"
    if isinstance(sent, datetime) and not zones.is_fixed(sent.tzinfo) and type(sent) is datetime:
        return zones.why_lost(sent)
    was, becomes = type(sent).__name__, type(arrived).__name__
    fix = f"convert it to {becomes} yourself"
    if isinstance(sent, Enum):
        fix = "pass its .value"
    elif isinstance(sent, str) and type(arrived) is str:
        fix = "pass str.__str__(value)"  # For Django's SafeString, str(value) changes nothing.
    return f"{was} would become {becomes} and lose something; {fix}, or annotate it as {was} alone"


def _compare_times(sent: Any, arrived: Any) -> str | None:
    if sent.replace(tzinfo=None) != arrived.replace(tzinfo=None):
        return _ALTERED
    if sent.utcoffset() != arrived.utcoffset():
        return "its offset from UTC would change; convert it to UTC"
    if isinstance(sent, time) and sent.fold != arrived.fold:
        return "a time of day cannot keep its fold; pass a datetime"
    name = zones.zone_name(sent.tzinfo)
    if zones.is_fixed(sent.tzinfo) and zones.is_fixed(arrived.tzinfo):
        return None
    return None if name and name == zones.zone_name(arrived.tzinfo) else zones.why_lost(sent)


def _is_same_number(sent: Any, arrived: Any) -> bool:
    """Whether two numbers are equal.

    A float equals both its exact value and the short decimal that it prints as.
    """
    if sent == arrived:
        return True
    try:
        return type(sent) is not int and Decimal(str(sent)) == Decimal(str(arrived))
    except InvalidOperation:
        return False


def _is_cut_short(sent: Any, arrived: object) -> bool:
    """Whether a string gives a time in more detail than the type that it became can hold."""
    if type(arrived) is date:
        return type(sent) is str and re.search(r":\d\d(\.\d+)?[Zz+-]", sent) is not None
    return type(sent) is str and _FINER_THAN_MICROSECONDS.search(sent) is not None


def _is_only_items(value: object) -> bool:
    """Whether a collection has no state besides its items, unlike a named tuple or a subclass."""
    if isinstance(value, deque) and value.maxlen is not None:
        return False
    if isinstance(value, values.COLLECTIONS):
        return type(value) in (*values.COLLECTIONS, values.IteratorItems)
    is_more = isinstance(value, str | bytes | Mapping | Iterator) or values.has_fields(value)
    return isinstance(value, Iterable) and not is_more


def _attributes(value: object) -> dict[str, Any]:
    """Return all of an object's state, except for cached properties."""
    own = {
        name: part
        for name, part in getattr(value, "__dict__", {}).items()
        if not isinstance(getattr(type(value), name, None), cached_property)
        and not name.startswith("__")
    }
    return own | values.fields(value) | (getattr(value, "__pydantic_private__", None) or {})


def _as_declared(part: Any, arrived: object) -> Any:
    """Convert a dataclass's field as loading will.

    A dataclass accepts a list for a tuple, or a set for a frozenset, and keeps it unconverted.
    """
    if (type(part), type(arrived)) == (list, tuple):
        return tuple(part)
    if (type(part), type(arrived)) == (set, frozenset):
        return frozenset(part)
    return part


def _generic_origin(kind: type) -> type:
    """Return `Page` for the model `Page[int]`, for which pydantic makes a separate class."""
    return getattr(kind, "__pydantic_generic_metadata__", {}).get("origin") or kind


def _is_written(value: object, name: str) -> bool:
    """Whether an attribute is a field that pydantic writes to JSON."""
    settings = values.field_settings(value).get(name)
    return name in values.fields(value) and not (settings and settings.exclude)


def _is_key(item: object, mapping: Mapping[Any, Any]) -> bool:
    try:
        return item in mapping
    except TypeError:
        return False


def _spelling(item: object) -> bytes:
    """Return a sort key that is the same for `"7"` and `7`, or for a date and its ISO form."""
    return to_json(item, bytes_mode="base64", serialize_unknown=True).replace(b'"', b"")
