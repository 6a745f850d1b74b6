"""Parses durations, rates and instants as users write them. Internally, all are in seconds."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import lru_cache
from math import inf

from nextcall.base.errors import InvalidError
from nextcall.base.limits import FOREVER, LONGEST_RETRY_AFTER

Duration = float | timedelta | str

_UNITS = {"w": 604800.0, "d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_NUMBER = r"\d{1,15}(?:\.\d{1,9})?"
_PART = rf"({_NUMBER}) ?(ms|[wdhms]) ?"


def seconds(value: object, option: str = "duration") -> float:
    if isinstance(value, str):
        total = _parse(value, option)
    elif isinstance(value, timedelta):
        total = value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        total = value
    else:
        raise InvalidError(f'{option}={value!r} is no duration; write seconds, "90s" or "15m"')
    if not 0 <= total <= FOREVER:
        raise InvalidError(f"{option}={value!r} must be between 0 and 100 years")
    return float(total)


@lru_cache(maxsize=256)
def _parse(value: str, option: str) -> float:
    text = value.strip()
    if text == "0":
        return 0.0
    if re.fullmatch(_NUMBER, text):
        raise InvalidError(f'{option}="{text}" has no unit; write "{text}s" or "{text}m"')
    # An M is minutes in "1H30M" and "5M30S", but it may be months in "1M" and "1M15d".
    if re.fullmatch(rf"{_NUMBER} ?M( ?{_NUMBER} ?[wdhWDH].*)?", text):
        raise InvalidError(f'{option}="{text}" could be minutes or months; write "m" or days, "d"')
    if not re.fullmatch(f"(?:{_PART})+", text, re.IGNORECASE):
        raise InvalidError(f'{option}={value!r} is no duration; write "90s", "1h30m" or "7d"')
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, text.lower()))


def format_duration(total: float) -> str:
    """Write seconds as a duration, such as "1h30m" for 5400."""
    parts, total = [], round(total, 3)
    for unit in "dhm":
        count, total = divmod(total, _UNITS[unit])
        if count:
            parts.append(f"{count:.0f}{unit}")
    if total or not parts:
        parts.append(f"{round(total, 3):g}s")
    return "".join(parts)


def per_second(rate: float | str, option: str = "rate") -> float:
    """Return a rate in runs a second, from a number or from text such as "100/m" or "5/10s"."""
    count, period = rate, "1s"
    if isinstance(rate, str) and (match := re.fullmatch(rf"({_NUMBER}) ?/ ?(.+)", rate)):
        count, period = float(match[1]), match[2] if match[2][0].isdigit() else f"1{match[2]}"
    with suppress(InvalidError, ZeroDivisionError):
        if isinstance(count, int | float) and not isinstance(count, bool) and 0 < count < inf:
            return count / seconds(period)
    raise InvalidError(f'{option}={rate!r} is no rate; write it like "10/s", "100/m" or "5/2h"')


def instant(value: object, option: str) -> float:
    if not isinstance(value, datetime):
        raise InvalidError(f"{option}={value!r} must be a datetime with a time zone")
    if value.utcoffset() is None:
        raise InvalidError(f"{option}={value} is a naive datetime; give it a time zone")
    if not 0 <= value.timestamp() <= 2 * FOREVER:
        raise InvalidError(f"{option}={value} must be between the years 1970 and 2169")
    return value.timestamp()


def utc(stamp: float | None) -> datetime | None:
    return None if stamp is None else datetime.fromtimestamp(stamp, UTC)


def retry_after(value: Duration | datetime | None, now: float) -> float | None:
    """Return the seconds to wait, from a duration, a datetime or a Retry-After header.

    Return None for any other value, and for a datetime without a time zone.
    """
    try:
        if isinstance(value, timedelta):
            value = value.total_seconds()
        if isinstance(value, datetime):
            wait = instant(value, "after") - now
        elif isinstance(value, int | float) and value < 0:
            wait = 0.0
        elif isinstance(value, str) and re.fullmatch(_NUMBER, value.strip()):
            wait = min(float(value), LONGEST_RETRY_AFTER)
        elif isinstance(value, str) and ":" in value:
            date = parsedate_to_datetime(value)
            due = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
            wait = min(due - now, LONGEST_RETRY_AFTER)
        else:
            return seconds(value)
    except (ValueError, OverflowError):
        return None
    # A server that names a time that has come is still refusing, so do not hammer it.
    return min(max(wait, 1.0), FOREVER)
