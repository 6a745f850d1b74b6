"""What a cron expression means: Debian cron's reading, with the usual extensions."""

import calendar
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from nextcall.base.errors import InvalidError
from nextcall.base.text import one_line

# The years that Temporal's calendars can name.
YEARS = frozenset(range(2000, 2101))
MONTHS = frozenset(range(1, 13))
DAYS = frozenset(range(1, 32))
WEEKDAYS = frozenset(range(7))

_LEAP = frozenset(filter(calendar.isleap, YEARS))
_FIELDS = (("minute", 0, 59), ("hour", 0, 23), ("day", 1, 31), ("month", 1, 12), ("weekday", 0, 7))
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_VALUE = r"(?:[0-9]{1,2}|[a-z]{3})"
_MINUTE = timedelta(minutes=1)


class DaySet(NamedTuple):
    """The days that match all four of these fields. Sunday is weekday 0."""

    years: frozenset[int] = YEARS
    months: frozenset[int] = MONTHS
    days: frozenset[int] = DAYS
    weekdays: frozenset[int] = WEEKDAYS

    def intersect(self, other: "DaySet") -> "DaySet":
        return DaySet(*(mine & theirs for mine, theirs in zip(self, other, strict=True)))

    def has_a_day(self) -> bool:
        """Whether any real date matches.

        Weekdays can be ignored, since every date falls on each of them in some year.
        """
        year = min(self.years & _LEAP or self.years)
        return any(min(self.days) <= calendar.monthrange(year, month)[1] for month in self.months)

    def contains(self, day: date) -> bool:
        return (
            day.day in self.days
            and day.month in self.months
            and day.isoweekday() % 7 in self.weekdays
            and day.year in self.years
        )


@dataclass(frozen=True)
class Expression:
    """A parsed cron expression. It fires on a day that is in any of its `day_sets`."""

    minutes: frozenset[int]
    hours: frozenset[int]
    day_sets: tuple[DaySet, ...]
    # Whether neither the minute nor the hour begins with `*`. Such a job runs exactly once across
    # a clock change.
    fixed_time: bool

    def days(self, first: date) -> Iterator[date]:
        for ordinal in range(first.toordinal(), date(max(YEARS), 12, 31).toordinal() + 1):
            day = date.fromordinal(ordinal)
            if any(day_set.contains(day) for day_set in self.day_sets):
                yield day

    def instants(self, day: date, tz: ZoneInfo) -> Iterator[datetime]:
        """Yield the instants at which it fires on a matching local day."""
        for hour in self.hours:
            start = datetime.combine(day, time(hour), tz)
            if is_steady(start, 59):
                first = start.astimezone(UTC)
                yield from (first + minute * _MINUTE for minute in self.minutes)
            else:
                for minute in self.minutes:
                    yield from self._around_a_change(start.replace(minute=minute))

    def _around_a_change(self, wall: datetime) -> Iterator[datetime]:
        first, second = wall.astimezone(UTC), wall.replace(fold=1).astimezone(UTC)
        if first <= second:
            yield from {first} if self.fixed_time else {first, second}
        elif self.fixed_time:  # The clocks skip this time: run at the end of the gap.
            while not is_steady(wall, 0):
                wall += _MINUTE
            yield wall.astimezone(UTC)


def is_steady(wall: datetime, minutes: int) -> bool:
    """Whether no clock change touches this wall time or the minutes after it."""
    return wall.utcoffset() == (wall + minutes * _MINUTE).replace(fold=1).utcoffset()


def next_times(expression: str, tz: str, after: datetime) -> Iterator[datetime]:
    """Yield every time after `after` at which the expression fires, in UTC and in order."""
    parsed, local = parse(expression), zone(tz)
    waiting: set[datetime] = set()
    for day in parsed.days(after.astimezone(local).date() - timedelta(days=1)):
        # A clock change at midnight interleaves two days, so a day is held until the next begins.
        today = {at for at in parsed.instants(day, local) if at > after}
        ready = {at for at in waiting if today and at < min(today)}
        yield from sorted(ready)
        waiting = (waiting - ready) | today
    yield from sorted(waiting)


@lru_cache(maxsize=1024)
def zone(name: str) -> ZoneInfo:
    # Listing the zones opens a file for each, and every process makes an `App`, which names one.
    known = name if name == "UTC" else _zones().get(name.strip().lower())
    if known is None:
        raise InvalidError(f'tz={name!r} is no time zone; write an IANA name like "Europe/Berlin"')
    return ZoneInfo(known)


@lru_cache(maxsize=1)
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}


@lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    try:
        return _parse(text.strip().lower())
    except InvalidError as error:
        raise InvalidError(f"the cron expression {one_line(text, 80)!r} {error}") from None


def _parse(text: str) -> Expression:
    if len(text) > 1000:
        raise InvalidError("is over 1,000 characters long")
    if text.startswith("@") and text not in _MACROS:
        raise InvalidError(f"is none of {', '.join(_MACROS)}")
    fields = _MACROS.get(text, text).split()
    if len(fields) != 5:
        raise InvalidError(f"has {len(fields)} fields; write five: minute hour day month weekday")
    minutes, hours, months = (
        frozenset().union(*(_expand(index, part) for part in fields[index].split(",")))
        for index in (0, 1, 3)
    )
    by_day, by_weekday = _parse_days(fields[2]), _parse_weekdays(fields[4])
    if fields[2].startswith("*") or fields[4].startswith("*"):
        day_sets = [one.intersect(other) for one in by_day for other in by_weekday]
    else:
        day_sets = by_day + by_weekday
    day_sets = [day_set.intersect(DaySet(months=months)) for day_set in day_sets]
    fixed_time = not fields[0].startswith("*") and not fields[1].startswith("*")
    parsed = Expression(minutes, hours, tuple(dict.fromkeys(filter(all, day_sets))), fixed_time)
    if not any(day_set.has_a_day() for day_set in parsed.day_sets):
        raise InvalidError("never fires: no such day exists")
    return parsed


def _parse_days(field: str) -> list[DaySet]:
    parts = field.split(",")
    days = frozenset().union(*(_expand(2, part) for part in parts if part != "l"))
    return [DaySet(days=days), *(_last_days(1) if "l" in parts else ())]


def _parse_weekdays(field: str) -> list[DaySet]:
    day_sets, plain = [], frozenset[int]()
    for part in field.split(","):
        if match := re.fullmatch(rf"({_VALUE})l|l({_VALUE})", part):
            weekday = DaySet(weekdays=_expand(4, match[1] or match[2]))
            day_sets += [day_set.intersect(weekday) for day_set in _last_days(7)]
        elif match := re.fullmatch(rf"({_VALUE})#([1-5])", part):
            week = DAYS & frozenset(range(7 * int(match[2]) - 6, 7 * int(match[2]) + 1))
            day_sets.append(DaySet(days=week, weekdays=_expand(4, match[1])))
        else:
            plain |= _expand(4, part)
    return [DaySet(weekdays=plain), *day_sets]


def _last_days(count: int) -> list[DaySet]:
    lengths = [
        (YEARS, {1, 3, 5, 7, 8, 10, 12}, 31),
        (YEARS, {4, 6, 9, 11}, 30),
        (_LEAP, {2}, 29),
        (YEARS - _LEAP, {2}, 28),
    ]
    return [
        DaySet(years, frozenset(months), frozenset(range(last - count + 1, last + 1)))
        for years, months, last in lengths
    ]


def _expand(index: int, part: str) -> frozenset[int]:
    """Return the numbers that one comma-separated part of a field stands for."""
    name, low, high = _FIELDS[index]
    bad = InvalidError(f"has {part!r} as its {name}, which runs from {low} to {high}")
    match = re.fullmatch(rf"(?:\*|({_VALUE})(?:-({_VALUE}))?)(?:/([0-9]{{1,4}}))?", part)
    if not match or (match[3] and not int(match[3])):
        raise bad
    first, last, step = match.groups()
    if first and step and not last:
        last = str(high)
        part = f"{first}-{last}/{step}"
    try:
        # croniter reads a range of one value, such as 5-5, as every value.
        if last and _croniter(index, first) == _croniter(index, last):
            whole_week = index == 4 and last == "7" and first != "7"
            part = part if whole_week else first
        return _croniter(index, part)
    except ValueError:
        raise bad from None


def _croniter(index: int, part: str) -> frozenset[int]:
    from croniter import croniter  # It is slow to import, and many apps have no cron job.

    _, low, high = _FIELDS[index]
    expanded = croniter.expand(" ".join(part if i == index else "*" for i in range(5)))[0][index]
    numbers = range(low, high + 1) if expanded == ["*"] else map(int, expanded)
    return frozenset(number % 7 if index == 4 else number for number in numbers)
