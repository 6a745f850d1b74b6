"""Compiles a cron expression to calendars that Temporal's scheduler gets right.

Temporal misreads cron strings, and its time zones skip or repeat runs when clocks change. So we
send structured calendars, and compile them to UTC if a clock change is anywhere near the job.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple, TypeVar
from zoneinfo import ZoneInfo

from nextcall.model.crons.crontimes import (
    WEEKDAYS,
    YEARS,
    DaySet,
    Expression,
    is_steady,
    parse,
    zone,
)

_FIRST_DAY = date(2026, 1, 1)
# A day has this many minutes, and a mask has one bit for each.
_DAY = 1440
_WHOLE_DAY = (1 << _DAY) - 1

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value", bound=Hashable)


class Calendar(NamedTuple):
    """Fires at each of these minutes of each of these hours, on these days."""

    minutes: frozenset[int]
    hours: frozenset[int]
    day_set: DaySet


@lru_cache(maxsize=1024)
def compile_calendars(expression: str, tz: str) -> tuple[str, tuple[Calendar, ...]]:
    """Return the zone and the calendars for the server.

    A time that matches several calendars still fires only once.
    """
    parsed, local = parse(expression), zone(tz)
    if not parsed.hours & _risky_hours(local):
        return local.key, tuple(
            Calendar(parsed.minutes, parsed.hours, day_set) for day_set in parsed.day_sets
        )
    return "UTC", tuple(
        Calendar(minutes, hours, day_set)
        for mask, days in _group((mask, day) for day, mask in _utc_days(parsed, local).items())
        if mask
        for day_set in _day_sets(days)
        for minutes, hours in _blocks(mask)
    )


def _every_day() -> Iterator[date]:
    last = date(max(YEARS), 12, 31)
    return map(date.fromordinal, range(_FIRST_DAY.toordinal(), last.toordinal() + 1))


@lru_cache(maxsize=1024)
def _risky_hours(tz: ZoneInfo) -> frozenset[int]:
    """Return the hours in or next to a clock change.

    If any change is at midnight, or is not exactly an hour, that is all hours.
    """
    risky: set[int] = set()
    for day in _every_day():
        midnight = datetime.combine(day, time(), tz)
        if is_steady(midnight, _DAY - 1):
            continue
        hours = [hour for hour in range(24) if not is_steady(midnight.replace(hour=hour), 59)]
        shift = (midnight + timedelta(days=1)).timestamp() - midnight.timestamp() - 86400
        if abs(shift) != 3600 or {0, 23} & set(hours):
            return frozenset(range(24))
        risky.update(near for hour in hours for near in (hour - 1, hour, hour + 1))
    return frozenset(risky)


def _utc_days(parsed: Expression, tz: ZoneInfo) -> dict[int, int]:
    """Map each UTC day's ordinal to a mask, with a bit for each minute at which the job fires."""
    masks: dict[int, int] = defaultdict(int)
    steady: dict[timedelta | None, int] = {}
    for day in parsed.days(_FIRST_DAY - timedelta(days=1)):
        midnight = datetime.combine(day, time(), tz)
        usual = is_steady(midnight, _DAY - 1)
        # In UTC, a local day can reach into the day before and the day after.
        three_days = steady.get(midnight.utcoffset()) if usual else None
        if three_days is None:
            start = midnight.replace(tzinfo=UTC) - timedelta(days=1)
            minutes = {(at - start) // timedelta(minutes=1) for at in parsed.instants(day, tz)}
            three_days = sum(1 << minute for minute in minutes)
        if usual:
            steady[midnight.utcoffset()] = three_days
        for shift in range(3):
            masks[day.toordinal() - 1 + shift] |= (three_days >> (shift * _DAY)) & _WHOLE_DAY
    last = date(max(YEARS), 12, 31).toordinal()
    return {day: mask for day, mask in masks.items() if _FIRST_DAY.toordinal() <= day <= last}


def _blocks(mask: int) -> list[tuple[frozenset[int], frozenset[int]]]:
    """Turn a day's mask into pairs of a set of minutes and the hours that have those minutes."""
    by_hour = _group((minute // 60, minute % 60) for minute in range(_DAY) if mask >> minute & 1)
    return _group((minutes, hour) for hour, minutes in by_hour)


@lru_cache(maxsize=1)
def _years_of() -> dict[tuple[int, int, int], frozenset[int]]:
    return dict(_group((_place(day), day.year) for day in _every_day()))


def _place(day: date) -> tuple[int, int, int]:
    return day.month, day.day, day.isoweekday() % 7


def _day_sets(ordinals: frozenset[int]) -> Iterator[DaySet]:
    """Yield sets of days that together cover exactly these days.

    A rule that holds every year, such as "the last Sunday in March", gets no years.
    """
    always, sometimes = [], []
    for place, years in _group((_place(day), day.year) for day in map(date.fromordinal, ordinals)):
        if years == _years_of()[place]:
            always.append((place[:2], place[2]))
        else:
            sometimes += [(place[:2], year) for year in years]
    dates = [(day, (YEARS, weekdays)) for day, weekdays in _group(always)]
    dates += [(day, (years, WEEKDAYS)) for day, years in _group(sometimes)]
    by_month = _group(((month, rule), day) for (month, day), rule in dates)
    for (days, (years, weekdays)), months in _group(
        ((days, rule), month) for (month, rule), days in by_month
    ):
        yield DaySet(years, months, days, weekdays)


def _group(pairs: Iterable[tuple[_Key, _Value]]) -> list[tuple[_Key, frozenset[_Value]]]:
    groups: dict[_Key, set[_Value]] = defaultdict(set)
    for key, value in pairs:
        groups[key].add(value)
    return [(key, frozenset(members)) for key, members in groups.items()]
