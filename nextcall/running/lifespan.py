"""The app's lifespan, which a process holds for as long as it runs jobs."""

import asyncio
import inspect
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from nextcall.base.errors import InvalidError
from nextcall.base.loops import jobs_loop
from nextcall.running.managers import Managers, await_inside, call_inside


@contextmanager
def hold_lifespan(lifespan: Any, guards: Managers) -> Iterator[Any]:
    """Enter the lifespan, and yield what it yields.

    An async one runs on the event loop of the `async def` jobs.
    """
    if lifespan is None:
        yield None
        return
    stack = ExitStack()
    try:
        yield call_inside(guards, lambda: stack.enter_context(_manager_of(lifespan, guards)))
    finally:
        call_inside(guards, stack.close)


def _manager_of(lifespan: Any, guards: Managers) -> Any:
    if inspect.isgeneratorfunction(lifespan):
        lifespan = contextmanager(lifespan)
    elif inspect.isasyncgenfunction(lifespan):
        lifespan = asynccontextmanager(lifespan)
    is_manager = hasattr(lifespan, "__enter__") or hasattr(lifespan, "__aenter__")
    if callable(lifespan) and (inspect.isclass(lifespan) or not is_manager):
        lifespan = lifespan()
    if hasattr(lifespan, "__aenter__"):
        return _on_jobs_loop(lifespan, guards)
    if hasattr(lifespan, "__enter__"):
        return lifespan
    raise InvalidError("lifespan= must be a context manager, or a function that gives one")


@contextmanager
def _on_jobs_loop(manager: Any, guards: Managers) -> Iterator[Any]:
    """Hold an async context manager on the jobs' loop.

    A single task enters and leaves it, as task groups and cancel scopes require.
    """
    entered: Future[Any] = Future()
    leave: Future[None] = Future()

    async def hold() -> None:
        stack = AsyncExitStack()
        entered.set_result(await await_inside(guards, partial(stack.enter_async_context, manager)))
        try:
            await asyncio.wrap_future(leave)
        finally:
            await await_inside(guards, stack.aclose)

    held = jobs_loop().start(hold())
    wait([entered, held], return_when=FIRST_COMPLETED)
    try:
        yield entered.result() if entered.done() else held.result()
    finally:
        leave.set_result(None)
        held.result()
