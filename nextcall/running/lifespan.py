"""The app's lifespan, which a process holds for as long as it runs jobs."""

import asyncio
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from nextcall.base.errors import InvalidError
from nextcall.declaring.registry import Registry
from nextcall.running.contexts import StartupContext
from nextcall.running.event_loops import JobsLoop, MainThreadLoop, background_loop
from nextcall.running.managers import Managers, await_inside, call_inside
from nextcall.running.run import Runner


@contextmanager
def hold_lifespan(
    registry: Registry, lifespan: Any, loop: JobsLoop | None = None
) -> Iterator[Runner]:
    """Enter the lifespan, and yield a runner whose runs start from what it has set up.

    An async one runs on the event loop of the `async def` jobs, which is `loop` if that is given.
    """
    get_loop: Callable[[], JobsLoop] = (lambda: loop) if loop else background_loop
    if lifespan is None:
        yield Runner(registry, loop=get_loop)
        return
    stack = ExitStack()

    def enter() -> Runner:
        manager = _manager_of(lifespan)
        if not hasattr(manager, "__aenter__"):
            return Runner(registry, stack.enter_context(manager), loop=get_loop)
        # Its tasks must go on between the runs, when the main thread's loop stands still.
        its_loop = background_loop() if isinstance(loop, MainThreadLoop) else get_loop()
        services, context = stack.enter_context(_on_loop(its_loop, manager, registry.guards))
        return Runner(registry, services, context, lambda: its_loop)

    try:
        yield call_inside(registry.guards, enter)
    finally:
        call_inside(registry.guards, stack.close)


def _manager_of(lifespan: Any) -> Any:
    if inspect.isgeneratorfunction(lifespan):
        lifespan = contextmanager(lifespan)
    elif inspect.isasyncgenfunction(lifespan):
        lifespan = asynccontextmanager(lifespan)
    is_manager = hasattr(lifespan, "__enter__") or hasattr(lifespan, "__aenter__")
    if callable(lifespan) and (inspect.isclass(lifespan) or not is_manager):
        lifespan = lifespan()
    if hasattr(lifespan, "__enter__") or hasattr(lifespan, "__aenter__"):
        return lifespan
    raise InvalidError("lifespan= must be a context manager, or a function that gives one")


@contextmanager
def _on_loop(loop: JobsLoop, manager: Any, guards: Managers) -> Iterator[Any]:
    """Hold an async context manager on the loop. Yield its value, and the context that it made.

    A single task enters and leaves it, as task groups and cancel scopes require.
    """
    entered: Future[Any] = Future()
    leave: Future[None] = Future()
    leave.set_running_or_notify_cancel()  # A site that cancels our task must not cancel this too.

    async def hold() -> None:
        stack = AsyncExitStack()
        services = await await_inside(guards, partial(stack.enter_async_context, manager))
        entered.set_result((services, StartupContext()))
        try:
            await asyncio.wrap_future(leave)
        finally:
            await await_inside(guards, stack.aclose)

    held = loop.start(hold())
    loop.wait(entered, held)
    try:
        yield entered.result() if entered.done() else held.result()
    finally:
        leave.set_result(None)
        loop.wait(held)
        held.result()
