"""The threads that jobs run on."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

_T = TypeVar("_T")


class ThreadPool:
    """Up to `size` daemon threads, which are started as they are needed.

    The standard `ThreadPoolExecutor` joins its threads at exit. A hung job would then keep the
    process alive, and on Python 3.11 a child that a job forks would fail as it exits.
    """

    def __init__(self, size: int, name: str) -> None:
        self._name = name
        self._waiting: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._unstarted = threading.Semaphore(size)

    def submit(self, function: Callable[[], object]) -> None:
        """Call it on one of the threads. It must not raise."""
        self._waiting.put(function)
        if not self._idle.acquire(blocking=False) and self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def call(self, function: Callable[[], _T]) -> Future[_T]:
        """Like `submit`, but return a future for its result."""
        future: Future[_T] = Future()
        self.submit(lambda: future.set_result(function()))
        return future

    def _serve(self) -> None:
        while True:
            self._waiting.get()()
            self._idle.release()
