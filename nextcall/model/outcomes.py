"""How a run can end, and how long to wait when it did not succeed."""

import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from nextcall.base.limits import LONGEST_BACKOFF
from nextcall.base.times import Duration, format_duration, retry_after, seconds
from nextcall.calls.call import CallData


class Retry(Exception):  # noqa: N818
    """Run the same call again later.

    `after` is a duration, a datetime or a Retry-After header's value. Without a usable one, the
    wait is `otherwise`, or else the back-off. It spends no attempt, unless `as_failure` has it
    count like any other error.
    """

    # A subclass may leave out `__init__`, and then the back-off applies.
    given: Duration | datetime | None = None
    after: float | None = None
    otherwise: float | None = None
    as_failure = False

    def __init__(
        self,
        after: Duration | datetime | None = None,
        *,
        otherwise: Duration | None = None,
        as_failure: bool = False,
    ) -> None:
        super().__init__(after)
        self.otherwise = None if otherwise is None else seconds(otherwise, "otherwise")
        self.given, self.as_failure = after, as_failure
        self.after = retry_after(after, time.time())


class Fatal(Exception):  # noqa: N818
    """Trying again will not help: an agent is paused, and a job is dead."""


class Interrupted(BaseException):
    """Raised inside a `def` run that must end: it timed out, was removed, or its worker stops.

    `except Exception` does not catch it. An `async def` run is cancelled instead, with the reason
    as the message.
    """

    reason: Literal["timeout", "removed", "shutdown"] = "shutdown"

    def __str__(self) -> str:
        return self.reason


class PlainError(Exception):
    """A failure whose message says it all, so the log shows no traceback."""


@dataclass(frozen=True, slots=True)
class Progress:
    done: float
    total: float | None = None
    note: str | None = None


Ending = Literal[
    "ok",
    "retry",  # It raised Retry.
    "failed",  # It raised anything else, timed out or crashed.
    "fatal",  # It raised Fatal, or returned something that its kind may not return.
    "unknown",  # This worker lacks the name, or has another signature.
    "returned",  # The worker put it back on its queue, through no fault of the run's.
    "removed",  # It was interrupted because someone removed the job.
    "expired",  # The function was not called, because the job is past its `expires`.
]


@dataclass(slots=True)
class Outcome:
    """How one run ended. `next` is the call that it returned."""

    ending: Ending
    result: Any = None
    next: CallData | None = None
    wait: float | None = None
    # The names of the messages that `next` waits for. `wait` is then its timeout.
    awaited: tuple[str, ...] = ()
    error: str | None = None
    traceback: str | None = None
    progress: Progress | None = None
    # How long the run took.
    seconds: float = 0
    # When it ended, by the worker's monotonic clock. It is None if there was no run.
    ended_at: float | None = None
    # Whether the run may have hung or crashed its process. The job must then run isolated.
    isolate: bool = False
    # Why the result would not come back as it was returned. Only `run` minds that.
    result_error: str | None = None

    @property
    def is_done(self) -> bool:
        """Whether nothing more is to be done for this step of a job."""
        return self.ending in ("ok", "expired")

    @property
    def is_put_back(self) -> bool:
        """Whether the job goes back to its queue without spending an attempt.

        The function was not called, or was cut short through no fault of its own.
        """
        return self.ending in ("unknown", "returned", "removed")

    def retries_after(self, before: int) -> int:
        """Return how many runs in a row have now raised `Retry` without naming a wait."""
        return before + 1 if self.ending == "retry" and self.wait is None else 0


def timed_out(timeout: float) -> Outcome:
    return Outcome("failed", error=f"timed out after {format_duration(timeout)}")


def cannot_run_here(why: object) -> Outcome:
    return Outcome("unknown", error=f"waits for a worker that can run it: {why}")


def expired(late: float) -> Outcome:
    return Outcome("expired", error=f"it expired, {format_duration(round(late))} after it was due")


def backoff(first: float, failures: int, longest: float | None = None) -> float:
    """Return a wait that begins at `first`, and doubles with each failure up to `longest`."""
    longest = max(first, LONGEST_BACKOFF) if longest is None else longest
    return min(first * 2.0 ** min(failures - 1, 40), longest)


def wait_without_an_attempt(outcome: Outcome, usual: float, waits: int, chance: float) -> float:
    """Return how long to wait after an ending that spends no attempt.

    `usual` is the back-off for a `Retry` that names no wait. `waits` is how many times in a row the
    job has been put back already, and `chance` is a random number for the jitter.
    """
    if outcome.wait is not None:
        return max(outcome.wait, 0.05)
    if outcome.ending == "retry":
        return max(usual, 0.05)
    return min(0.5 * 1.5 ** min(waits, 40), 20) * (0.5 + chance / 2)
