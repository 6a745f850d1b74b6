"""An entry: what `get` and `list` say about an agent, a cron job or a queued job."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypedDict, get_args

from nextcall.base.errors import InvalidError
from nextcall.base.limits import SUSPICIOUS_LOSSES
from nextcall.base.text import hint
from nextcall.base.times import Duration, instant, seconds
from nextcall.calls.call import Call, CallData, check_name, fields_as_json
from nextcall.model import ids
from nextcall.model.options import Kind, one_of
from nextcall.model.outcomes import Progress

State = Literal["waiting", "running", "retrying", "paused", "finished", "dead"]
# Format 1 does not know "lost", "skipping" and "abandoned". So those are worked out when an entry
# is read, and are never stored.
Trouble = Literal[
    "failing", "stuck", "lost", "skipping", "abandoned", "unknown", "paused by an error", "dead"
]


@dataclass(frozen=True, kw_only=True)
class Entry:
    """An agent, a cron job or a queued job, as `get` and `list` return it."""

    id: str
    kind: Kind
    name: str
    call: Call
    group: str | None
    queue: str
    state: State
    schedule: str | None = None
    next_run: datetime | None = None
    last_run: datetime | None = None
    last_error: str | None = None
    runs: int = 0
    skipped: int = 0
    progress: Progress | None = None
    result: Any = None
    result_error: str | None = None
    tz: str | None = None
    traceback: str | None = None
    trouble: Trouble | None = None
    running_since: datetime | None = None
    worker: str | None = None

    @classmethod
    def of(cls, id: str, kind: Kind, data: CallData, **rest: Any) -> "Entry":
        call = Call.shown(data)
        return cls(id=id, kind=kind, name=call.name, call=call, group=ids.of(id).group, **rest)

    @property
    def has_ended(self) -> bool:
        """Whether it will not run again unless a person steps in."""
        is_halted = self.trouble in ("paused by an error", "abandoned")
        return is_halted or self.state in ("finished", "dead")

    def as_json(self) -> dict[str, Any]:
        return fields_as_json(self)


class Filters(TypedDict, total=False):
    kind: Kind | None
    group: str | None
    name: str | None
    queue: str | None
    state: State | None
    error: str | None
    since: Duration | datetime | None


@dataclass(frozen=True)
class Selection:
    """Filters that have been checked. `names` holds a function's name together with its aliases."""

    kind: str | None = None
    group: str | None = None
    names: tuple[str, ...] = ()
    queue: str | None = None
    state: str | None = None
    # The last error must contain this text, in any letter case.
    error: str | None = None
    # The last run must have begun at this time or later.
    since: float | None = None

    @classmethod
    def of(cls, filters: Mapping[str, object], now: float) -> "Selection":
        def check_since(value: object, option: str) -> float:
            is_time = isinstance(value, datetime)
            return instant(value, option) if is_time else now - seconds(value, option)

        checks: dict[str, Callable[[object, str], Any]] = {
            "kind": one_of(*get_args(Kind)),
            "state": one_of(*get_args(State)),
            **dict.fromkeys(("group", "name", "queue", "error"), check_name),
            "since": check_since,
        }
        if unknown := filters.keys() - checks.keys():
            word = min(unknown)
            raise InvalidError(f"there is no filter {word!r}{hint(word, checks)}")
        given = {key: checks[key](one, key) for key, one in filters.items() if one is not None}
        name = given.pop("name", None)
        return cls(names=(name,) if name else (), **given)

    def matches(self, entry: Entry) -> bool:
        return (
            self.kind in (None, entry.kind)
            and self.group in (None, entry.group)
            and self.queue in (None, entry.queue)
            and self.state in (None, entry.state)
            and (not self.names or entry.name in self.names or ids.of(entry.id).name in self.names)
            and (not self.error or self.error.casefold() in (entry.last_error or "").casefold())
            and (self.since is None or _has_run_since(entry, self.since))
        )

    @property
    def only_queue(self) -> str | None:
        """The queue's name, if that is the only filter."""
        return self.queue if self == Selection(queue=self.queue) else None

    def kinds(self, *usual: str) -> list[str]:
        """Return the kinds of id to search.

        These are the `usual` ones, unless the filters ask for others.
        """
        if self.state:
            kinds = ["dead"] if self.state == "dead" else ["agent", "cron", "job"]
        elif self.error:
            kinds = list(ids.KINDS)
        else:
            kinds = list(dict.fromkeys([*usual, self.kind] if self.kind else usual))
        return [kind for kind in kinds if self.kind in (None, "job" if kind == "dead" else kind)]


def _has_run_since(entry: Entry, since: float) -> bool:
    began = entry.running_since or entry.last_run
    return began is not None and began.timestamp() >= since


@dataclass(slots=True)
class Heartbeat:
    """What a worker says, in its heartbeats, about the run that it holds."""

    # This is true while the activity waits in the worker for its first turn.
    waiting: bool = False
    # If a run was interrupted but has not ended, this is what `status` says about it.
    stuck: str | None = None
    progress: Progress | None = None


def diagnose(
    trouble: Trouble | None, error: str | None, losses: int, heartbeat: Heartbeat
) -> tuple[Trouble | None, str | None]:
    """Return an entry's `trouble` and `last_error`, from the stored ones and a heartbeat."""
    if heartbeat.stuck:
        return "stuck", heartbeat.stuck
    if losses >= SUSPICIOUS_LOSSES:
        return "lost", describe_losses(losses)
    return trouble, error


def describe_losses(losses: int) -> str:
    return f"its worker was lost {losses} times in a row"
