"""Event loops on threads of their own, and state that a forked child must make anew."""

import asyncio
import contextlib
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar, cast

_T = TypeVar("_T")
_R = TypeVar("_R")


class PerProcess(Generic[_T]):
    """A value that is made on first use in each process."""

    def __init__(self, make: Callable[[], _T]) -> None:
        self._make = make
        # The parent's value is kept: its destructor would wait for threads that the child lacks.
        self._values: dict[int, _T] = {}
        self._locks: dict[int, threading.Lock] = {}

    def __call__(self) -> _T:
        pid = os.getpid()
        if pid not in self._values:
            with self._locks.setdefault(pid, threading.Lock()):
                if pid not in self._values:
                    self._values[pid] = self._make()
        return self._values[pid]


class LoopThread:
    """An event loop that runs for ever on a thread of its own."""

    def __init__(self, name: str) -> None:
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def _serve(self) -> None:
        greenlet: Any = sys.modules.get("greenlet")
        # Under gevent a thread is a greenlet, whose parent is gevent's scheduler.
        if greenlet and greenlet.getcurrent().parent is not None:
            _confine_to_greenlet(self.loop, greenlet)
            _park_in_forked_children(self.loop)
        while True:
            # These two escape the loop if any task raises them, even one that a job left behind.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()

    def start(self, work: Coroutine[Any, Any, _T]) -> Future[_T]:
        """Start `work` on this loop, from any thread."""
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def wait(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Run `work` on this loop, and block the calling thread until it has ended."""
        return self.start(work).result()

    async def run(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Await `work` on this loop, from any loop."""
        if asyncio.get_running_loop() is self.loop:
            return await work
        return await asyncio.wrap_future(self.start(work))


def _confine_to_greenlet(loop: asyncio.AbstractEventLoop, greenlet: Any) -> None:
    """Under gevent, keep the other greenlets from seeing this loop as running.

    gevent turns threads into greenlets of one thread, and asyncio keeps the running loop for each
    real thread. Every request would seem to be async code, and Django would refuse its queries.
    A real thread is no way out: the threads that it starts, such as `sync_to_async`'s, would be
    greenlets beside its loop again.
    """
    scheduler = greenlet.getcurrent().parent
    # The loop's greenlet while it waits, or one that a task has started, as SQLAlchemy does.
    suspended: object = None
    outer_loop = asyncio._get_running_loop()
    asyncio._set_running_loop(None)

    def on_switch(event: str, greenlets: tuple[object, object]) -> None:
        nonlocal suspended, outer_loop
        origin, target = greenlets
        if target is suspended:
            suspended, outer_loop = None, asyncio._get_running_loop()
            asyncio._set_running_loop(loop)
        elif target is scheduler and asyncio._get_running_loop() is loop:
            suspended = origin
            asyncio._set_running_loop(outer_loop)
        if earlier_tracer:
            earlier_tracer(event, greenlets)

    earlier_tracer = greenlet.settrace(on_switch)


def _park_in_forked_children(loop: asyncio.AbstractEventLoop) -> None:
    """A greenlet survives a fork, and its copy would read the wake-ups meant for the parent.

    asyncio has no public hook between its wait for events and its handling of them.
    """
    if not isinstance(loop, asyncio.SelectorEventLoop):
        return
    pid, process_events = os.getpid(), cast(Any, loop)._process_events

    def process_own_events(events: object) -> None:
        if os.getpid() != pid:
            threading.Event().wait()
        process_events(events)

    cast(Any, loop)._process_events = process_own_events


# Everything that talks to Temporal runs here, and no user's code ever does.
hub = PerProcess(lambda: LoopThread("nextcall"))


async def each(
    items: Iterable[_T], work: Callable[[_T], Awaitable[_R]], at_once: int = 16
) -> list[_R]:
    """Await `work` for every item, a few at a time, and stop at the first error."""
    waiting = list(enumerate(items))[::-1]
    done: dict[int, _R] = {}

    async def drain() -> None:
        try:
            while waiting:
                index, item = waiting.pop()
                done[index] = await work(item)
        finally:
            waiting.clear()

    await asyncio.gather(*(drain() for _ in range(min(at_once, len(waiting)))))
    return [done[index] for index in sorted(done)]
