"""Interrupts the runs that outlive their timeout."""

import contextvars
import threading
import time
from collections.abc import Callable

from nextcall.model.outcomes import Outcome, timed_out
from nextcall.running import programs
from nextcall.running.run import Run

_TICK = 0.1
# If a run was blocked for this long, we assume that another run kept the GIL or the event loop.
_STALL = 1.0


class TimeoutWatcher:
    """A thread that looks at every run in progress, ten times a second."""

    def __init__(self, after_each_look: Callable[[], None] = lambda: None) -> None:
        programs.start_noting()
        self._after_each_look = after_each_look
        self._runs: set[Run] = set()
        # These runs have been given back the time that they lost. Each gets that only once, or two
        # runs that stall each other would never time out.
        self._extended: set[Run] = set()
        # This says whether two runs were in progress at any moment since the last check.
        self._was_shared = False
        self._loop_seen_at = 0.0
        self._has_runs = threading.Event()
        threading.Thread(target=self._watch, name="nextcall-timeouts", daemon=True).start()

    def execute(self, run: Run, context: contextvars.Context | None = None) -> Outcome:
        """Execute the run on this thread, under its timeout."""
        self._runs.add(run)
        if len(self._runs) > 1:
            self._was_shared = True
        if not self._has_runs.is_set():
            self._has_runs.set()
        try:
            return run.execute(context)
        finally:
            self._runs.remove(run)

    def _watch(self) -> None:
        while True:
            self._has_runs.wait()
            time.sleep(_TICK)
            runs = self._runs.copy()
            was_shared, self._was_shared = self._was_shared, len(runs) > 1
            for run in runs:
                self._look_at(run, has_neighbours=was_shared)
            self._extended &= runs
            for loop in filter(None, {run.loop for run in runs}):
                loop.call_soon(self._see_loop)
            self._after_each_look()
            if not runs:
                self._has_runs.clear()
                if self._runs:  # One began just now, and may have found the event still set.
                    self._has_runs.set()

    def _see_loop(self) -> None:
        self._loop_seen_at = time.monotonic()

    def _look_at(self, run: Run, *, has_neighbours: bool) -> None:
        now = time.monotonic()
        seen_at = max(run.seen_at, self._loop_seen_at) if run.loop else now
        if has_neighbours and seen_at - run.seen_at > _STALL and run not in self._extended:
            self._extended.add(run)
            run.times_out_at += seen_at - run.seen_at
        run.seen_at = seen_at
        if (seen_at if has_neighbours else now) > run.times_out_at:
            run.interrupt(timed_out(run.timeout))
