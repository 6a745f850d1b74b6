"""Every option: which kinds take it, how it is checked, and what it defaults to."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Any, Literal, TypedDict

from nextcall.base.errors import InvalidError
from nextcall.base.text import hint
from nextcall.base.times import Duration, format_duration, instant, seconds
from nextcall.calls.call import Call, check_name
from nextcall.model.crons import crontimes

Kind = Literal["agent", "cron", "job"]
Missed = Literal["once", "skip", "all"]
Overlap = Literal["skip", "queue", "allow"]

# Options that have been checked, as JSON. Durations stay as the user wrote them.
Options = dict[str, Any]

DEFAULT_QUEUE = "default"
DEFAULT_PRIORITY = 3

NOUNS: dict[Kind, str] = {"agent": "an agent", "cron": "a cron job", "job": "a queued job"}


ExceptionTypes = type[BaseException] | tuple[type[BaseException], ...]


class _Placed(TypedDict, total=False):
    queue: str
    priority: int
    isolated: bool


class _Common(_Placed, total=False):
    key_by: str | Sequence[str]


class _Failures(TypedDict, total=False):
    retry_on: ExceptionTypes
    fatal_on: ExceptionTypes
    timeout: Duration
    backoff: Duration
    max_backoff: Duration


class Defaults(_Placed, _Failures, total=False):
    """What an app may set for all of its functions."""

    attempts: int


class _Declared(_Common, _Failures, total=False):
    name: str
    aliases: Sequence[str]
    supplied: str | Sequence[str]


class AgentOptions(_Declared, total=False):
    catch_up: bool
    jitter: Duration


class JobOptions(_Declared, total=False):
    attempts: int
    expires: Duration


class CronOptions(_Declared, total=False):
    attempts: int
    tz: str
    missed: Missed
    overlap: Overlap
    jitter: Duration
    enabled: bool


class RunOptions(_Common, total=False):
    """The options of `add` that apply to a queued job.

    `timeout` is missing, because `run` takes that as the longest time to wait.
    """

    group: str | None
    key: str | int | None
    at: datetime | None
    delay: Duration | None
    attempts: int
    backoff: Duration
    max_backoff: Duration
    expires: Duration
    if_exists: Literal["keep", "replace", "append"]


class AddOptions(RunOptions, total=False):
    timeout: Duration
    paused: bool
    every: Duration
    catch_up: bool
    jitter: Duration
    cron: str
    tz: str
    missed: Missed
    overlap: Overlap


class UpdateOptions(TypedDict, total=False):
    call: Call
    at: datetime
    delay: Duration
    timeout: Duration | None
    isolated: bool | None
    every: Duration | None
    catch_up: bool | None
    jitter: Duration | None
    cron: str | None
    tz: str | None
    missed: Missed | None
    overlap: Overlap | None
    attempts: int | None
    backoff: Duration | None
    max_backoff: Duration | None


def _duration(value: object, option: str) -> str:
    total = seconds(value, option)
    if option in ("timeout", "expires") and not total:
        raise InvalidError(f"{option}=0 would end every run at once; write a longer one")
    return value.strip() if isinstance(value, str) else format_duration(total)


def whole(low: int, high: int) -> Callable[[object, str], int]:
    def check(value: object, option: str) -> int:
        if type(value) is not int or not low <= value <= high:
            raise InvalidError(f"{option}={value!r} must be a whole number from {low} to {high:,}")
        return value

    return check


def size_in_bytes(value: str, option: str) -> int:
    """Parse a size such as "500M", "1.5G" or "512 MiB". The units are powers of 1,024."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([KMG])(?:I?B?)", value.strip().upper())
    if not match or not float(match[1]):
        raise InvalidError(f"{option}={value!r} is no size; write it with a unit, like 500M or 2G")
    return int(float(match[1]) * 1024 ** " KMG".index(match[2]))


def _flag(value: object, option: str) -> bool:
    if not isinstance(value, bool):
        raise InvalidError(f"{option}={value!r} must be true or false")
    return value


def one_of(*choices: str) -> Callable[[object, str], str]:
    def check(value: object, option: str) -> str:
        if not isinstance(value, str) or value.strip().lower() not in choices:
            raise InvalidError(f"{option}={value!r} must be one of {', '.join(choices)}")
        return value.strip().lower()

    return check


def names(value: object, option: str) -> list[str]:
    if not isinstance(value, str | list | tuple):
        raise InvalidError(f"{option}={value!r} must be a name or a list of names")
    return [check_name(one, option) for one in ([value] if isinstance(value, str) else value)]


def _key(value: object, option: str) -> str:
    return check_name(str(value) if type(value) is int else value, option)


def _exception_types(value: object, option: str) -> tuple[type[BaseException], ...]:
    types = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not all(isinstance(one, type) and issubclass(one, BaseException) for one in types):
        raise InvalidError(f"{option}={value!r} must be an exception class, or a tuple of them")
    return types


def _expression(value: object, option: str) -> str:
    if not isinstance(value, str):
        raise InvalidError(f'{option}={value!r} must be text, such as "30 2 * * *"')
    crontimes.parse(value)
    return value.strip()


_ALL = "agent cron job"
# For each option, the kinds of entry that take it, and the function that checks it.
_OPTIONS: dict[str, tuple[str, Callable[[object, str], Any]]] = {
    "queue": (_ALL, check_name),
    "priority": (_ALL, whole(1, 5)),
    "timeout": (_ALL, _duration),
    "isolated": (_ALL, _flag),
    "retry_on": (_ALL, _exception_types),
    "fatal_on": (_ALL, _exception_types),
    "key_by": (_ALL, names),
    "key": (_ALL, _key),
    "group": (_ALL, check_name),
    "at": ("agent job", instant),
    "delay": ("agent job", seconds),
    "paused": ("agent cron", _flag),
    "jitter": ("agent cron", _duration),
    "every": ("agent", _duration),
    "catch_up": ("agent", _flag),
    "cron": ("cron", _expression),
    "tz": (
        "cron",
        lambda value, option: crontimes.zone(check_name(getattr(value, "key", value), option)).key,
    ),
    "missed": ("cron", one_of("once", "skip", "all")),
    "overlap": ("cron", one_of("skip", "queue", "allow")),
    "enabled": ("cron", _flag),
    "attempts": ("cron job", whole(1, 1_000_000)),
    "backoff": (_ALL, _duration),
    "max_backoff": (_ALL, _duration),
    "expires": ("job", _duration),
    "if_exists": ("job", one_of("keep", "replace", "append")),
}


# Our names for some of Celery's options.
_FROM_CELERY = {
    "autoretry_for": "retry_on",
    "countdown": "delay",
    "dont_autoretry_for": "fatal_on",
    "eta": "at",
    "max_retries": "attempts",
    "soft_time_limit": "timeout",
    "time_limit": "timeout",
}


def check(kind: Kind, given: Mapping[str, object], offered: frozenset[str]) -> Options:
    """Check options against those that the verb or decorator offers.

    An option that is None counts as not given.
    """
    checked = {}
    for option, value in given.items():
        if option not in offered:
            ours = _FROM_CELERY.get(option)
            advice = f"; use {ours}=" if ours in offered else hint(option, offered)
            raise InvalidError(f"there is no option {option!r} here{advice}")
        kinds, convert = _OPTIONS[option]
        if value is not None and kind not in kinds.split():
            advice = "; add cron= to schedule it" if (kind, kinds) == ("job", "cron") else ""
            raise InvalidError(f"{NOUNS[kind]} takes no {option}= option{advice}")
        if value is not None:
            checked[option] = convert(value, option)
    if "at" in checked and "delay" in checked:
        raise InvalidError("at= and delay= both say when; give one of them")
    if "key" in checked and "key_by" in checked:
        raise InvalidError("key= and key_by= both make the key; give one of them")
    return checked


def defaults_for(kind: Kind, defaults: Options) -> Options:
    """An agent never dies, so the defaults about failures are not for it."""
    for_agents = _Placed.__optional_keys__ | {"timeout"}
    return {name: one for name, one in defaults.items() if kind != "agent" or name in for_agents}


@dataclass(frozen=True, slots=True)
class Settings:
    """The options in force for a run, with durations in seconds."""

    timeout: float = 600
    isolated: bool = False
    every: float = 0
    catch_up: bool = False
    jitter: float = 0
    cron: str = ""
    tz: str = "UTC"
    missed: Missed = "once"
    overlap: Overlap = "skip"
    attempts: int = 5
    backoff: float = 10
    max_backoff: float | None = None
    expires: float | None = None
    # Not an option. `settings_for` works it out for a queued job, from `expires`.
    expires_at: float | None = None

    @staticmethod
    def of(merged: Options) -> "Settings":
        return _settings(tuple(for_runs(merged).items()))


@lru_cache(maxsize=1024)
def _settings(options: tuple[tuple[str, Any], ...]) -> Settings:
    chosen: Options = {
        option: seconds(value) if _OPTIONS[option][1] is _duration else value
        for option, value in options
    }
    return Settings(**chosen)


_FOR_RUNS = frozenset(Settings.__slots__)


def for_runs(options: Options) -> Options:
    """Return the options that are stored with an entry.

    The others, such as `key` and `delay`, are used up when it is added.
    """
    return {option: value for option, value in options.items() if option in _FOR_RUNS}


@dataclass(frozen=True)
class Layers:
    """An entry's options, by where they came from.

    Those of `update` override those of `add`, which override the declaration as it was last seen.
    """

    declared: Options
    added: Options
    updated: Options

    @property
    def overrides(self) -> Options:
        return self.added | self.updated

    @property
    def merged(self) -> Options:
        return self.declared | self.added | self.updated

    @cached_property
    def settings(self) -> Settings:
        return Settings.of(self.merged)

    def with_declared(self, declared: Options) -> "Layers":
        stored = for_runs(declared)
        return self if stored == self.declared else Layers(stored, self.added, self.updated)

    def with_added(self, again: "Layers") -> "Layers":
        return Layers(again.declared or self.declared, self.added | again.added, self.updated)

    def with_updated(self, changes: Options) -> "Layers":
        """Apply the changes of an `update`.

        None goes back to the value given to `add`, and a second None goes back to the declared one.
        An `every` or a `cron` from `add` is kept if none is declared, since the entry needs one.
        """
        added, updated = dict(self.added), self.updated | changes
        for option in [option for option, value in changes.items() if value is None]:
            del updated[option]
            needed = option in ("every", "cron") and option not in self.declared
            if option not in self.updated and not needed:
                added.pop(option, None)
        return Layers(self.declared, added, updated)
