"""What a run knows about itself."""

import math
import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any

from nextcall.base.errors import InvalidError
from nextcall.base.text import one_line
from nextcall.calls.call import Call, CallData
from nextcall.model import ids
from nextcall.model.messages import Message
from nextcall.model.outcomes import Progress

# Small texts that travel with an entry, from the code that adds it to its runs.
Headers = dict[str, str]

_NOTE_CHARS = 200


@dataclass(frozen=True, slots=True)
class BatchResult:
    """The value of `current().batch`.

    A job that was removed is in none of the counts but `total`.
    """

    id: str
    total: int
    finished: int
    dead: int
    expired: int = 0


class Current:
    """The run in progress, as `current()` gives it."""

    __slots__ = (
        "_call",
        "_due",
        "_headers",
        "_seed",
        "attempt",
        "batch",
        "built",
        "catch_up",
        "id",
        "interval",
        "is_last_attempt",
        "is_resumed_cron_run",
        "late_error",
        "message",
        "now",
        "queue",
        "reported",
        "services",
        "stopping",
        "timed_out",
        "was_asked_for",
    )

    def __init__(
        self,
        id: str,
        call: CallData,
        queue: str,
        attempt: int,
        due: float,
        seed: object,
        headers: Headers,
    ) -> None:
        """`seed` must be unique to this run, and the same on its retries.

        `run_key` is its digest.
        """
        self.id = id
        self._call = call
        self.queue = queue
        self.attempt = attempt
        # In the `then` job of a batch, this says how the batch went.
        self.batch: BatchResult | None = None
        # What the call has waited for, or None if its timeout came first.
        self.message: Message | None = None
        # Whether a failure of this run would make the job dead.
        self.is_last_attempt = False
        # A dead cron run is resumed as a queued job, and so its id does not show what it is.
        self.is_resumed_cron_run = False
        self._headers = headers
        self.services: Any = None
        self.stopping = False
        self.timed_out = False
        self.interval = 0.0
        self.catch_up = False
        # Whether `run_now` has asked for this run of an agent.
        self.was_asked_for = False
        self.now: Callable[[], float] = time.time
        # The last progress that the run reported.
        self.reported: Progress | None = None
        # What went wrong after the run's work was done. It is reported, and causes no retry.
        self.late_error: str | None = None
        # The agent calls that the run has built, so that a forgotten `return` is noticed.
        self.built: list[Call] = []
        self._due = due
        self._seed = seed

    @property
    def name(self) -> str:
        return self._call.name

    @property
    def call(self) -> Call:
        """The call that is running, with its arguments as JSON. It may be added or returned."""
        return Call.shown(deepcopy(self._call))

    @property
    def group(self) -> str | None:
        return ids.of(self.id).group

    @property
    def headers(self) -> Mapping[str, str]:
        """What the `on_add` hooks gave when the entry was added."""
        return MappingProxyType(self._headers)

    def log_fields(self) -> dict[str, object]:
        """Return extra fields for a log record.

        They have a prefix, because a log record has a `name` of its own.
        """
        names = ("id", "name", "queue", "group", "attempt")
        return {f"nextcall_{name}": getattr(self, name) for name in names}

    @property
    def scheduled_at(self) -> datetime:
        """When this run was meant to start, in UTC. Its retries keep it."""
        return datetime.fromtimestamp(self._due, UTC)

    @property
    def run_key(self) -> str:
        """An idempotency key: new for each run, and the same on its retries."""
        return ids.digest(self._seed)

    def progress(self, done: float, total: float | None = None, *, note: str | None = None) -> None:
        """Say how far the work is, for `get`, `list` and `--follow`."""
        for number in (done, 0 if total is None else total):
            if not isinstance(number, int | float) or not math.isfinite(number):
                raise InvalidError(f"progress() takes numbers, not {number!r}")
        if not isinstance(note, str | None):
            raise InvalidError(f"progress(note=) takes text, not {type(note).__name__}")
        self.reported = Progress(done, total, note and one_line(note, _NOTE_CHARS))
