"""One row of an entry's history: what `runs` gives, and what a test's `t.runs` holds."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from nextcall.calls.call import Call, CallData, fields_as_json
from nextcall.model.outcomes import Ending


@dataclass(frozen=True, kw_only=True)
class Ran:
    """One run that has ended, or some firings that were skipped."""

    id: str
    name: str
    call: Call
    # These are when the run began, and the time that it was scheduled for.
    at: datetime
    scheduled_at: datetime
    seconds: float
    attempt: int
    outcome: Ending | Literal["skipped", "lost"]
    result: Any = None
    # For a skipped firing, this is the reason.
    error: str | None = None
    # The row stands for this many quick steps of an agent, or this many skipped firings.
    count: int = 1

    @classmethod
    def of(cls, id: str, call: CallData, at: float, scheduled_at: float, **rest: Any) -> "Ran":
        return cls(
            id=id,
            name=call.name,
            call=Call.shown(call),
            at=datetime.fromtimestamp(at, UTC),
            scheduled_at=datetime.fromtimestamp(scheduled_at, UTC),
            **rest,
        )

    @classmethod
    def skipped(cls, id: str, call: CallData, at: float, reason: str, count: int = 1) -> "Ran":
        """Return a row for skipped firings. `at` is the time of the first of them."""
        facts: dict[str, Any] = {"seconds": 0, "attempt": 0, "outcome": "skipped"}
        return cls.of(id, call, at, at, error=reason, count=count, **facts)

    def as_json(self) -> dict[str, Any]:
        return fields_as_json(self)
