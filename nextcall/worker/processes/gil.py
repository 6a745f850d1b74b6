"""Tells from outside a job process whether one of its threads is waiting for the GIL."""

import time

import psutil

# On a busy machine, a thread may not be run at all during a shorter sample.
_SAMPLE = 2.0
# A thread that waits for the GIL wakes every 5 ms to ask for it. One that holds it does not.
_WAKES_A_SECOND = 50


class GilProbe:
    def __init__(self, thread: int) -> None:
        self.thread = thread
        self._sampled_at, self._wakes = time.monotonic(), self._count_wakes()
        self._is_waiting = True

    def is_waiting(self) -> bool:
        """Whether the thread waits for the GIL, which we assume until a sample shows otherwise.

        Only Linux counts the wake-ups of each thread.
        """
        now = time.monotonic()
        if now > self._sampled_at + _SAMPLE:
            wakes = self._count_wakes()
            self._is_waiting = wakes - self._wakes > _WAKES_A_SECOND * (now - self._sampled_at)
            self._sampled_at, self._wakes = now, wakes
        return self._is_waiting

    def _count_wakes(self) -> int:
        try:
            return int(psutil.Process(self.thread).num_ctx_switches().voluntary)
        except psutil.Error:
            return 0
