"""What a worker says about a run that it holds, and what follows when it falls silent."""

from dataclasses import dataclass
from typing import Literal

from nextcall.base.limits import SUSPICIOUS_LOSSES
from nextcall.model.outcomes import Progress

# "lost", "retrying", "skipping" and "abandoned" are never stored, but worked out on reading.
Trouble = Literal[
    "failing",
    "stuck",
    "lost",
    "retrying",
    "skipping",
    "abandoned",
    "unknown",
    "paused by an error",
    "dead",
]


@dataclass(slots=True)
class Heartbeat:
    """The details of an activity's heartbeats. Only their own methods change them."""

    # This is true while the activity waits in the worker for its first turn.
    waiting: bool = False
    # If a run was interrupted but has not ended, this is what `status` says about it.
    stuck: str | None = None
    progress: Progress | None = None

    def note_condition(
        self, *, waiting: bool, stuck: str | None, progress: Progress | None
    ) -> None:
        self.waiting, self.stuck, self.progress = waiting, stuck, progress or self.progress


def describe_losses(losses: int) -> str:
    return f"its worker was lost {losses} times in a row"


def is_suspect(losses: int) -> bool:
    """Whether a run has lost its worker so often in a row that it may be the cause."""
    return losses >= SUSPICIOUS_LOSSES
