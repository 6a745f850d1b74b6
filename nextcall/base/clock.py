"""The time by Temporal's clock, which is the one that every decision goes by.

Timers and schedules fire by that clock, and it is the only one that all machines share.
`client/clocks.py` measures how far ours is from it.
"""

import time
from math import inf

# Clocks drift, so the skew is measured again after this long.
_TRUSTED_FOR = 600.0
# A greater change between the wall clock and the monotonic one means that the wall clock was set,
# or that the machine was suspended.
_JUMP = 1.0


class ServerClock:
    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        # Add this to this machine's time.
        self.skew = 0.0
        self.is_measured = False
        # Whether we have tried to measure it, so that a verb need not wait for that again.
        self.was_tried = False
        self._measure_at = -inf
        self._wall_minus_monotonic = time.time() - time.monotonic()

    def now(self) -> float:
        return time.time() + self.skew

    def at(self, monotonic: float) -> float:
        """Convert a time of the monotonic clock."""
        return self.now() - (time.monotonic() - monotonic)

    def needs_measuring(self) -> bool:
        if abs(time.time() - time.monotonic() - self._wall_minus_monotonic) > _JUMP:
            self._forget()
        return time.monotonic() > self._measure_at

    def note_measurement(self, stamp: float, asked_at: float, answered_at: float) -> None:
        """Learn from a time that the server wrote between two times of this machine.

        A skew that fits is kept, so a machine whose clock is right goes by that clock exactly.
        """
        least, most = stamp - answered_at, stamp - asked_at
        self.adopt(self.skew if least <= self.skew <= most else least)

    def note_failure(self, try_again_in: float) -> None:
        self.was_tried, self._measure_at = True, time.monotonic() + try_again_in

    def note_past(self, stamp: float) -> None:
        """Learn from a time that the server wrote a moment ago."""
        least = stamp - time.time()
        self.skew = max(self.skew, least) if self.is_measured else least

    def adopt(self, skew: float) -> None:
        self._forget()
        self.skew, self.is_measured, self.was_tried = skew, True, True
        self._measure_at = time.monotonic() + _TRUSTED_FOR


clock = ServerClock()
