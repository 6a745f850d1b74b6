"""An entry, which is what `get` and `list` say about an agent, a cron job or a queued job."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from nextcall.calls.call import Call, CallData, fields_as_json
from nextcall.model import ids
from nextcall.model.heartbeats import Trouble
from nextcall.model.options import Kind
from nextcall.model.outcomes import Progress

State = Literal["waiting", "running", "retrying", "paused", "finished", "dead"]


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
    # Whether a finished job was dropped without a run, because it was past its `expires`.
    expired: bool = False
    tz: str | None = None
    traceback: str | None = None
    trouble: Trouble | None = None
    running_since: datetime | None = None
    worker: str | None = None
    # The names of the messages that it waits for.
    waits_for: tuple[str, ...] = ()
    # How many appended jobs with its key wait behind it.
    behind: int = 0
    # What the `on_add` hooks gave. They are for the service's code, so no JSON or page shows them.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, id: str, kind: Kind, data: CallData, **rest: Any) -> "Entry":
        call = Call.shown(data)
        if "group" not in rest:
            rest["group"] = ids.of(id).group
        return cls(id=id, kind=kind, name=call.name, call=call, **rest)

    @property
    def has_ended(self) -> bool:
        """Whether it will not run again unless a person steps in."""
        is_halted = self.trouble in ("paused by an error", "abandoned")
        return is_halted or self.state in ("finished", "dead")

    def as_json(self) -> dict[str, Any]:
        return fields_as_json(self)


def count_jobs(entries: Iterable[Entry]) -> int:
    """Count the entries together with the jobs behind them."""
    return sum(1 + entry.behind for entry in entries)
