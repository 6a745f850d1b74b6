"""The main thread of an isolated process, which makes the runs so that they can use signals."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from nextcall.running import thread_locals
from nextcall.running.run import WAKE_UP


class MainThread:
    def __init__(self) -> None:
        self._waiting: SimpleQueue[Callable[[], object] | None] = SimpleQueue()

    def submit(self, function: Callable[[], object]) -> None:
        """Have it called on the main thread. It must not raise."""
        self._waiting.put(function)

    def close(self) -> None:
        self._waiting.put(None)

    def serve(self) -> None:
        """Make the calls that are submitted, until `close`."""
        # The exception that interrupts a run is raised as soon as any Python code runs. A handler
        # is such code, and it runs even in the middle of a blocking call.
        signal.signal(WAKE_UP, lambda *_: None)
        # The runs must not share a session that the import or the lifespan left on this thread.
        with thread_locals.set_aside():
            while function := self._waiting.get():
                function()


@contextmanager
def signals_restored() -> Iterator[None]:
    """Keep a run's handlers, and an alarm that it has left set, from reaching the next run."""
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    had_alarm = any(signal.getitimer(signal.ITIMER_REAL))
    yield
    if not had_alarm:
        signal.alarm(0)
    for number, handler in handlers.items():
        if handler is not None and signal.getsignal(number) is not handler:
            signal.signal(number, handler)
