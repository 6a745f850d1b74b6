"""How a run can end, and how long to wait when it did not succeed."""

import time
from dataclasses import dataclass
from typing import Any, Literal

from nextcall.model.calls import CallData
from nextcall.model.limits import LONGEST_BACKOFF
from nextcall.model.times import Duration, retry_after


class Retry(Exception):  # noqa: N818
    """Run the same call again later, without spending an attempt.

    `after` is a duration or a Retry-After header's value. Without a usable one, the back-off
    applies.
    """

    def __init__(self, after: Duration | None = None) -> None:
        super().__init__(after)
        self.given = after
        self.after = retry_after(after, time.time())


class Fatal(Exception):  # noqa: N818
    """Trying again will not help: an agent is paused, and a job is dead."""


class PlainError(Exception):
    """A failure whose message says it all, so the log shows no traceback."""


@dataclass(frozen=True, slots=True)
class Progress:
    done: float
    total: float | None = None


Ending = Literal[
    "ok",
    "retry",  # It raised Retry.
    "failed",  # It raised anything else, timed out or crashed.
    "fatal",  # It raised Fatal, or slipped.
    "unknown",  # This worker lacks the name, or has another signature.
    "returned",  # The worker handed it back: it is stopping, or full.
]


@dataclass(slots=True)
class Outcome:
    ending: Ending
    result: Any = None
    next: CallData | None = None
    wait: float | None = None
    error: str | None = None
    traceback: str | None = None
    progress: Progress | None = None


def backoff(first: float, failures: int) -> float:
    return min(first * 2.0 ** min(failures - 1, 40), max(first, LONGEST_BACKOFF))


def wait_unspent(outcome: Outcome, usual: float, waits: int, chance: float) -> float:
    """The wait after an ending that spends no attempt, for the `waits`th time in a row."""
    if outcome.wait is not None:
        return max(outcome.wait, 0.05)
    if outcome.ending == "retry":
        return max(usual, 0.05)
    return min(0.5 * 1.5 ** min(waits, 40), 20) * (0.5 + chance / 2)
