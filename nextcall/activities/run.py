"""One run of a user's function. Agents, cron jobs, queues, web requests and tests all use this."""

import asyncio
import contextvars
import ctypes
import inspect
import logging
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass
from typing import Any

from nextcall.log import log
from nextcall.loops import jobs_loop
from nextcall.model import values
from nextcall.model.agents import AgentRecord
from nextcall.model.calls import Call, CallData
from nextcall.model.current import Current, running
from nextcall.model.declarations import Declared, Registry
from nextcall.model.errors import BadCallError, InvalidError
from nextcall.model.jobs import Item, JobRecord
from nextcall.model.limits import ERROR_CHARS, TRACEBACK_CHARS
from nextcall.model.options import Settings
from nextcall.model.outcomes import Fatal, Outcome, PlainError, Retry
from nextcall.model.text import lines, one_line
from nextcall.model.times import retry_after, spell


class Interrupted(BaseException):
    """Raised inside a run's thread to end it. `except Exception` does not swallow it."""


@dataclass
class Host:
    """What a process lends to its runs."""

    registry: Registry
    services: Any = None
    now: Callable[[], float] = time.time
    # Hears of every run that has ended, on that run's thread.
    observe: Callable[["Run"], None] | None = None


class Run:
    def __init__(
        self, host: Host, call: CallData, current: Current, timeout: float, *, agent: bool = False
    ) -> None:
        self.host, self.call, self.current, self.timeout = host, call, current, timeout
        self.agent = agent
        self.started = 0.0
        self.took = 0.0
        self.outcome = Outcome("returned")
        self.exception: BaseException | None = None
        # Set once the run is told to end, to what it will then count as.
        self.verdict: Outcome | None = None
        self._clock = 0.0
        self._lock = threading.Lock()
        self._end: Callable[[], object] | None = None
        current.services = host.services

    @classmethod
    def of_agent(cls, host: Host, agent: AgentRecord) -> "Run":
        settings = agent.options.declaring(host.registry.options(agent.call.name)).settings
        current = agent.current()
        current.interval, current.catch_up = settings.every, settings.catch_up
        current.now = host.now
        return cls(host, agent.call, current, settings.timeout, agent=True)

    @classmethod
    def of_job(cls, host: Host, jobs: JobRecord, item: Item, settings: Settings) -> "Run":
        return cls(host, jobs.call(item), jobs.current(item), settings.timeout)

    def execute(self, context: contextvars.Context | None = None) -> Outcome:
        """Run it on this thread, or wait here for the jobs' event loop. Never raises."""
        self.started, self._clock = time.time(), time.monotonic()
        # A new context: nothing of a request, or of this thread's last run, reaches the function.
        self.outcome = (contextvars.Context() if context is None else context).run(self._steps)
        self.outcome.progress = self.current.reported
        self.took = time.monotonic() - self._clock
        self._report()
        return self.outcome

    def _steps(self) -> Outcome:
        running.set(self.current)
        try:
            declared = self._find()
            args, kwargs = declared.signature.load(self.call)
        except Exception as error:
            why = error if isinstance(error, InvalidError) else describe(error)
            return Outcome("unknown", error=f"waits for a worker that can run it: {why}")
        try:
            call = self._await if declared.is_async else self._call
            value = call(declared.fn, args, kwargs)
            if self.verdict and self.verdict.ending == "failed":
                return self.verdict
            return self._next_call(declared, value) if self.agent else self._result(value)
        except BaseException as error:
            return self._failure(error)

    def _find(self) -> Declared:
        declared = self.host.registry.find(self.call.name)
        if declared is None:
            raise InvalidError(f"no function is declared with the name {self.call.name!r}")
        if (declared.kind == "agent") != self.agent:
            added = "an agent" if self.agent else "a job"
            raise InvalidError(
                f"it was added as {added}, and is declared with @app.{declared.kind}"
            )
        return declared

    def _call(self, fn: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not self.host.registry.arounds:
            return self._interruptible(fn, args, kwargs)
        with ExitStack() as stack:
            for around in self.host.registry.arounds:
                stack.enter_context(around())
            try:
                return self._interruptible(fn, args, kwargs)
            except BaseException as error:
                self.exception = error
                raise
        raise self.exception  # An `around` may not turn a failure into a finished agent.

    def _interruptible(
        self, fn: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        thread = threading.get_ident()
        try:
            self._arm(lambda: _raise_in(thread, ctypes.py_object(Interrupted)))
            value = fn(*args, **kwargs)
        finally:
            with self._lock:
                self._end = None
                if self.verdict:
                    _raise_in(thread, None)  # It may be on its way still.
        # A plain function that wraps an `async def` one has not done the work yet.
        return self._await(lambda: value, [], {}, False) if inspect.iscoroutine(value) else value

    def _await(
        self, fn: Callable[..., Any], args: list[Any], kwargs: dict[str, Any], arounds: bool = True
    ) -> Any:
        loop = jobs_loop().loop
        ended: Future[tuple[Any, BaseException | None]] = Future()

        async def run() -> None:
            task = asyncio.current_task()
            assert task
            value = None
            try:
                async with AsyncExitStack() as stack:
                    for around in self.host.registry.arounds if arounds else ():
                        await enter(stack, around())
                    try:
                        self._arm(lambda: loop.call_soon_threadsafe(cancel, task))
                        value = await fn(*args, **kwargs)
                    except BaseException as error:
                        self.exception = error
                        raise
                    finally:
                        self._end = None
            except BaseException as error:
                self.exception = error
            ended.set_result((value, self.exception))

        def cancel(task: "asyncio.Task[Any]") -> None:
            if self._end:
                task.cancel()

        asyncio.run_coroutine_threadsafe(run(), loop)
        value, error = ended.result()
        if error:
            raise error
        return value

    def _arm(self, end: Callable[[], object]) -> None:
        with self._lock:
            if self.verdict:
                raise Interrupted
            self._end = end

    def interrupt(self, verdict: Outcome) -> None:
        """End the run from another thread. A blocking call in it must return first."""
        with self._lock:
            if self.verdict is None:
                self.verdict, self.current.stopping = verdict, True
                if end := self._end:
                    end()

    @property
    def age(self) -> float:
        return time.monotonic() - self._clock if self._clock else 0

    def watch(self) -> str | None:
        """Enforce the timeout. Gives a complaint if the run has outlived it and goes on."""
        over = self.age - self.timeout
        if over < 0:
            return None
        error = f"timed out after {spell(self.timeout)}"
        self.interrupt(Outcome("failed", error=error))
        return f"stuck: {error}, and its thread has not returned" if over > 0.2 else None

    def _failure(self, error: BaseException) -> Outcome:
        if self.verdict:
            self.exception = None
            return self.verdict
        if isinstance(error, Retry):
            self.exception = None
            return Outcome("retry", wait=retry_after(error.given, self.host.now()))
        self.exception = error
        trace = lines("".join(traceback.format_exception(error))[-TRACEBACK_CHARS:])
        # Trying again would only build the same bad call.
        fatal = isinstance(error, Fatal) or (self.agent and isinstance(error, BadCallError))
        return Outcome("fatal" if fatal else "failed", error=describe(error), traceback=trace)

    def _result(self, value: object) -> Outcome:
        if value is None:
            return Outcome("ok")
        if isinstance(value, Call):
            why = f"returned the call {value.name}(...), and only an agent may; add it instead"
            return Outcome("fatal", error=why)
        try:
            result = values.jsonable(value, "its result")
            values.measure(result, "its result")
        except InvalidError as error:
            return Outcome("ok", error=f"it succeeded, but {error}")
        return Outcome("ok", result=result)

    def _next_call(self, declared: Declared, value: object) -> Outcome:
        dropped = [call.name for call in self.current.built if not call.used and value is None]
        if dropped:
            why = f"built the call {dropped[0]}(...) and dropped it; is a `return` missing?"
        elif value is None and declared.signature.never_ends:
            why = "returned None, but is annotated `-> Call`; return a call, or write `Call | None`"
        elif value is None:
            return Outcome("ok")
        elif not isinstance(value, Call):
            why = f"returned {type(value).__name__}; an agent returns its next call, or None"
        else:
            try:
                call, found = self.host.registry.check(value)
                if not found or found.kind == "agent":
                    return Outcome("ok", next=call.data, wait=call.wait)
                why = f"returned a call of {found.name}, which is not an agent; add it instead"
            except InvalidError as error:
                why = f"returned a call that cannot run: {error}"
        return Outcome("fatal", error=one_line(why, ERROR_CHARS))

    def _report(self) -> None:
        """Arguments may be secret, so the line has the id, which holds only their digest."""
        outcome = self.outcome
        calm = outcome.ending in ("ok", "retry", "returned") and not outcome.error
        level = logging.INFO if calm else logging.WARNING if not self.exception else logging.ERROR
        if log.isEnabledFor(level):
            finished = self.agent and outcome.ending == "ok" and not outcome.next
            word = "finished and unregistered" if finished else _WORDS[outcome.ending]
            why = f": {outcome.error}" if outcome.error else ""
            facts = (self.call.name, word, self.took, self.current.attempt, self.current.id, why)
            error = None if isinstance(self.exception, Fatal | PlainError) else self.exception
            trace = (type(error), error, error.__traceback__) if error else None
            # `log.log` would walk the stack for each line, which costs as much as a small job.
            log.handle(log.makeRecord(log.name, level, __file__, 0, _LINE, facts, trace, "run"))
        if self.host.observe:
            self.host.observe(self)


_LINE = "%s %s in %.3fs (attempt %d, %s)%s"
_WORDS = {
    "ok": "ran",
    "retry": "asked for a retry",
    "failed": "failed",
    "fatal": "failed for good",
    "unknown": "was put back",
    "returned": "was handed back",
}


def _raise_in(thread: int, exception: object) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception)


def describe(error: BaseException) -> str:
    """Unlike `str`, this cannot raise."""
    summary = traceback.TracebackException(type(error), error, None, compact=True)
    return one_line(
        " ".join(f"{type(error).__name__}: {summary}".split()).removesuffix(":"), ERROR_CHARS
    )


async def enter(stack: AsyncExitStack, manager: Any) -> Any:
    if hasattr(manager, "__aenter__"):
        return await stack.enter_async_context(manager)
    return stack.enter_context(manager)
