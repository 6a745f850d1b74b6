"""How a queue's `rate` is shared among workers.

Time is cut into numbered windows, and each window holds a fixed number of evenly spaced starts. One
worker reserves a window, and with it those starts. Times are by the server's clock.
"""

import math
from dataclasses import dataclass

# A start that was missed by no more than this may still be made, so that jobs can go in chunks.
CATCH_UP = 0.03
# A run may begin this long after its start was granted, since it must first reach a job process.
DISPATCH = 0.015
_WINDOW = 0.2


@dataclass(frozen=True)
class Windows:
    """The windows of one rate. Their numbers count from the Unix epoch."""

    # The time from one start to the next, and the number of starts in a window.
    interval: float
    starts: int

    @classmethod
    def of(cls, rate: float) -> "Windows":
        """Return the windows for a rate.

        The starts are spaced so that no second exceeds the rate, even when some are made late.
        """
        interval = 1 / rate + (CATCH_UP + DISPATCH) / max(rate, 1)
        return cls(interval, max(1, round(_WINDOW / interval)))

    @property
    def length(self) -> float:
        return self.interval * self.starts

    @property
    def is_sparse(self) -> bool:
        """Whether starts are so rare that a job should not wait for its window to begin.

        Such a start is made at any time in its window, an interval or more after the last one.
        """
        return self.interval > 1.5 * _WINDOW

    def number_at(self, time: float) -> int:
        return math.floor(time / self.length)

    def begins(self, number: int) -> float:
        return number * self.length


@dataclass
class Allowance:
    """The starts that are left in a window which this worker has reserved."""

    next_at: float
    left: int
    interval: float

    def drop_missed(self, now: float) -> None:
        missed = min(self.left, max(0, math.ceil((now - CATCH_UP - self.next_at) / self.interval)))
        self._use(missed)

    def take(self, wanted: int, now: float) -> int:
        """Use up to `wanted` of the starts whose time has come, and return how many were used."""
        self.drop_missed(now)
        due = math.floor((now - self.next_at) / self.interval) + 1
        self._use(count := max(0, min(wanted, due, self.left)))
        return count

    def _use(self, count: int) -> None:
        self.next_at += count * self.interval
        self.left -= count
