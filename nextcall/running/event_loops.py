"""The event loop of the `async def` runs, hooks and lifespan, and the threads that it uses."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, TypeVar, cast

from nextcall.base.errors import NextcallError
from nextcall.base.loops import LoopThread, PerProcess
from nextcall.running.thread_locals import ThreadLocals
from nextcall.running.threads import ThreadPool

_T = TypeVar("_T")

# One run can be in this many calls of `asyncio.to_thread` at once.
_THREADS_OF_A_RUN = 32


class RunThreads(Executor):
    """The threads of one run's `asyncio.to_thread` calls, which end with the run.

    In a pool that all runs shared, slow calls would hold up other jobs, even their DNS look-ups.
    """

    def __init__(self) -> None:
        self.is_open = True
        self._pool: ThreadPool | None = None
        self._calls: set[Future[Any]] = set()

    def submit(self, function: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        self._pool = self._pool or ThreadPool(_THREADS_OF_A_RUN, "nextcall-to-thread")
        call = self._pool.call(partial(copy_context().run, partial(function, *args, **kwargs)))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return call

    def close(self, *, waits_for_calls: bool) -> None:
        if self._pool:
            has_calls = not all(call.done() for call in self._calls.copy())
            self._pool.close(wait=waits_for_calls or not has_calls)


_run_threads: ContextVar[RunThreads | None] = ContextVar("nextcall.run_threads", default=None)


class JobsLoop:
    """An event loop that some other thread runs."""

    # How often a waiting thread makes sure that the loop still runs.
    _looks_every: float | None = None

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._runs = 0
        # We wrap the method and leave the default executor alone, since a site may have its own.
        run_in_executor = loop.run_in_executor

        def on_the_runs_threads(executor: Any, func: Any, *args: Any) -> Any:
            if executor is None and (threads := _run_threads.get()) and threads.is_open:
                executor = threads
            return run_in_executor(executor, func, *args)

        setattr(loop, "run_in_executor", on_the_runs_threads)  # noqa: B010

    def start(self, work: Coroutine[Any, Any, _T]) -> Future[_T]:
        """Start `work` on the loop, with a copy of the caller's context variables."""
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def call_soon(self, function: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # A site has closed its loop, which `wait` reports.
            self.loop.call_soon_threadsafe(function)

    def wait(self, *awaited: Future[Any]) -> None:
        """Block until one of these is done."""
        done = threading.Event()
        for one in awaited:
            one.add_done_callback(lambda _: done.set())
        while not done.wait(self._looks_every):
            if not self.loop.is_running() and not done.is_set():
                raise NextcallError("the site's event loop has stopped")

    def complete(self, function: Callable[[], Awaitable[_T]], threads: RunThreads) -> _T:
        """Await a run or a hook on the loop, and block the calling thread until it has ended."""

        # A future treats an exception whose truth value is false as a success. So we pass errors as
        # part of its result.
        async def call() -> tuple[Any, BaseException | None]:
            _run_threads.set(threads)
            try:
                with self._tidying():
                    return await function(), None
            except BaseException as error:
                return None, error
            finally:
                threads.is_open = False  # A task that outlives the run uses the loop's threads.

        self.wait(ended := self.start(call()))
        value, error = ended.result()
        if error is not None:
            raise error
        return cast(_T, value)

    @contextmanager
    def _tidying(self) -> Iterator[None]:
        """Runs that overlap share the loop's thread, so the last to end restores its locals."""
        if not self._runs:
            self._thread_locals = ThreadLocals()
        self._runs += 1
        try:
            yield
        finally:
            self._runs -= 1
            if not self._runs:
                self._thread_locals.restore()


class SiteLoop(JobsLoop):
    """The loop of an ASGI site, which may stop at any time."""

    _looks_every = 0.1

    def _tidying(self) -> Any:
        return nullcontext()  # The locals of this thread are the site's.


class MainThreadLoop(JobsLoop):
    """A loop that runs only while the main thread waits for it, and does so on that thread."""

    def __init__(self) -> None:
        super().__init__(asyncio.new_event_loop())

    def wait(self, *awaited: Future[Any]) -> None:
        for one in awaited:
            one.add_done_callback(lambda _: self.call_soon(self.loop.stop))
        while not any(one.done() for one in awaited):
            # These two escape the loop if any task raises them.
            with suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()


# The usual loop. It is not the hub, so a job that blocks it holds up nothing of ours.
background_loop = PerProcess(lambda: JobsLoop(LoopThread("nextcall-async").loop))
