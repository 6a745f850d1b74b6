"""A user's code other than the jobs: the lifespan, and the `on_stop` hooks."""

import asyncio
import contextvars
import inspect
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any

from nextcall.activities.run import Host
from nextcall.log import log
from nextcall.loops import jobs_loop
from nextcall.model.declarations import Registry
from nextcall.model.entries import Entry
from nextcall.model.errors import InvalidError


@contextmanager
def hosting(registry: Registry, lifespan: Any) -> Iterator[Host]:
    """Hold the lifespan. An async one lives on the loop that runs the `async def` jobs."""
    if inspect.isgeneratorfunction(lifespan):
        lifespan = contextmanager(lifespan)
    elif inspect.isasyncgenfunction(lifespan):
        lifespan = asynccontextmanager(lifespan)
    is_manager = hasattr(lifespan, "__enter__") or hasattr(lifespan, "__aenter__")
    if callable(lifespan) and (inspect.isclass(lifespan) or not is_manager):
        lifespan = lifespan()
    with ExitStack() as stack:
        if hasattr(lifespan, "__aenter__"):
            yield Host(registry, stack.enter_context(_on_jobs_loop(lifespan)))
        elif hasattr(lifespan, "__enter__"):
            yield Host(registry, stack.enter_context(lifespan))
        elif lifespan is None:
            yield Host(registry)
        else:
            raise InvalidError("lifespan= must be a context manager, or a function that gives one")


@contextmanager
def _on_jobs_loop(manager: Any) -> Iterator[Any]:
    """One task enters and leaves it, as task groups and cancel scopes require."""
    entered: Future[Any] = Future()
    leave: Future[None] = Future()

    async def hold() -> None:
        async with manager as services:
            entered.set_result(services)
            await asyncio.wrap_future(leave)

    held = asyncio.run_coroutine_threadsafe(hold(), jobs_loop().loop)
    wait([entered, held], return_when=FIRST_COMPLETED)
    try:
        yield entered.result() if entered.done() else held.result()
    finally:
        leave.set_result(None)
        held.result()


def tell_stopped(registry: Registry, entries: Iterable[Entry]) -> None:
    """Call the hooks on this thread. One that fails is logged, and changes nothing."""
    for entry in entries:
        for hook in registry.on_stop:
            try:
                told = contextvars.Context().run(hook, entry)
                if inspect.iscoroutine(told):
                    contextvars.Context().run(jobs_loop().wait, told)
            except (Exception, SystemExit):
                log.exception("the on_stop hook failed for %s", entry.id)
