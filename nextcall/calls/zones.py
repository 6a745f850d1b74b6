"""Datetimes in named zones, which pydantic would store with only their offset.

We add the zone's name as RFC 9557 does: `2027-03-27T09:00:00+01:00[Europe/Berlin]`.
"""

import re
from collections.abc import Callable
from datetime import datetime, time, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from nextcall.base.errors import InvalidError
from nextcall.calls import values

_TIMESTAMP = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|[+-]\d\d:\d\d)"
_BARE = re.compile(_TIMESTAMP, re.ASCII)
_ZONED = re.compile(rf"({_TIMESTAMP})\[([\w+/-]+)\]", re.ASCII)
_ZONED_IN_JSON = re.compile(rb':\d\d(?:\.\d{1,6})?Z?\[[\w+/-]+\]"')


def zone_name(zone: tzinfo | None) -> str | None:
    """Return the name of a zone from zoneinfo, pytz or dateutil. A fixed offset has none."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    name = name or getattr(zone, "_filename", None)
    if not isinstance(name, str):
        return None
    try:
        return ZoneInfo(name.rpartition("zoneinfo/")[2]).key
    except (KeyError, ValueError, OSError):
        return None


def is_fixed(zone: tzinfo | None) -> bool:
    """Whether the offset is the same on every day."""
    return zone is None or zone.utcoffset(None) is not None


def add_names(value: object, stored: Any, what: str) -> Any:
    """Return the value's JSON, with the zone's name after each datetime that has one."""

    def add_name(part: object, text: Any) -> Any:
        if not isinstance(part, datetime | time):
            return text
        name = zone_name(part.tzinfo)
        if name and isinstance(text, str) and _BARE.fullmatch(text):
            return f"{text}[{name}]"
        if not is_fixed(part.tzinfo):
            raise InvalidError(f"{what} would not arrive as it was sent: {why_lost(part)}")
        return text

    return values.rewrite(value, stored, add_name)


def why_lost(value: datetime | time) -> str:
    if isinstance(value, time):
        return "a time of day cannot keep its zone; pass a datetime, or the zone's name beside it"
    if zone_name(value.tzinfo) is None:
        return "a datetime's zone has no name; convert it to a ZoneInfo or to UTC"
    return "a datetime would lose its zone; annotate it as datetime, or convert it to UTC"


def may_hold_names(json: bytes) -> bool:
    """Whether the JSON may name a zone. This quick test spares us a search through every value."""
    return _ZONED_IN_JSON.search(json) is not None


def without_names(stored: Any) -> Any:
    """Return the JSON with every zone's name removed."""
    return replace(stored, timestamp)


def replace(stored: Any, change: Callable[[str], Any]) -> Any:
    """Return the JSON with `change` applied to each string or dict key that names a zone."""
    if isinstance(stored, str):
        return change(stored) if _ZONED.fullmatch(stored) else stored
    if isinstance(stored, list):
        return [replace(part, change) for part in stored]
    if isinstance(stored, dict):
        return {replace(key, change): replace(part, change) for key, part in stored.items()}
    return stored


def timestamp(text: str) -> str:
    """Return the part before the zone's name."""
    return text.partition("[")[0]


def parse(text: str, what: str) -> datetime:
    try:
        fixed = datetime.fromisoformat(timestamp(text))
        zone = ZoneInfo(text.partition("[")[2].removesuffix("]"))
        # The offset tells the two passes of a repeated hour apart. We set the zone instead of
        # converting to it, because converting would change a time that the clocks skip.
        for fold in (0, 1):
            local = fixed.replace(tzinfo=zone, fold=fold)
            if local.utcoffset() == fixed.utcoffset():
                return local
        # The zone's rules have changed since it was stored, so only the instant can be kept.
        return fixed.astimezone(zone)
    except (KeyError, ValueError, OSError, OverflowError):
        raise InvalidError(
            f"{what} holds a datetime in a zone that is not known here; "
            "check the zone's name, or upgrade tzdata"
        ) from None
