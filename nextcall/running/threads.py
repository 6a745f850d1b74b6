"""The threads that jobs run on."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from nextcall.running.thread_locals import ThreadLocals

_T = TypeVar("_T")


class ThreadPool:
    """Up to `size` daemon threads, which are started as they are needed.

    The standard `ThreadPoolExecutor` joins its threads at exit. A hung job would then keep the
    process alive, and on Python 3.11 a child that a job forks would fail as it exits.
    """

    def __init__(self, size: int, name: str) -> None:
        self._name = name
        # gevent may replace this class after our import, so we look it up now.
        self._waiting: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._unstarted = threading.Semaphore(size)
        self._threads: list[threading.Thread] = []

    def submit(self, function: Callable[[], object]) -> None:
        """Call it on one of the threads. It must not raise."""
        self._waiting.put(function)
        if not self._idle.acquire(blocking=False) and self._unstarted.acquire(blocking=False):
            thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
            thread.start()
            self._threads.append(thread)

    def call(self, function: Callable[[], _T]) -> Future[_T]:
        """Like `submit`, but return a future for its result or its error."""
        future: Future[_T] = Future()

        def call() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function())
                except BaseException as error:
                    future.set_exception(error)

        self.submit(call)
        return future

    def close(self, *, wait: bool) -> None:
        """Let the threads end, once they have made the calls that were submitted."""
        for _ in self._threads:
            self._waiting.put(None)
        if wait:
            for thread in self._threads:
                thread.join()

    def _serve(self) -> None:
        with ThreadLocals():
            while function := self._waiting.get():
                function()
                del function  # An idle thread must not keep the last call's objects alive.
                self._idle.release()
