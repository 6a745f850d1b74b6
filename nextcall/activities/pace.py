"""How long the jobs of one name take, which decides how many threads a pack gets."""

import time
from collections import deque
from collections.abc import Iterable

# Jobs quicker than this are bound by the interpreter, and more threads would only slow them.
QUICK = 0.001

_WINDOW = 32
_SETTLE = 0.06
_BETWEEN_TRIALS = 2.0


class Pace:
    def __init__(self) -> None:
        self.seconds: float | None = None
        self._latest: deque[float] = deque(maxlen=_WINDOW)
        self._tried = -_BETWEEN_TRIALS

    @property
    def quick(self) -> bool:
        return self.seconds is not None and self.seconds < QUICK

    def record(self, durations: Iterable[float]) -> None:
        """Quick jobs look slow while many threads fight for the interpreter.

        So if one of them got through quickly, take them all for quick, and measure again.
        """
        now = time.monotonic()
        if now < self._tried + _SETTLE:
            return
        self._latest.extend(durations)
        ordered = sorted(self._latest)
        self.seconds = ordered[len(ordered) // 2]
        if ordered[0] < QUICK <= self.seconds and now > self._tried + _BETWEEN_TRIALS:
            self.seconds, self._tried = ordered[0], now
            self._latest.extend([self.seconds] * _WINDOW)
