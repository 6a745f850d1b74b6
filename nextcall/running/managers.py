"""Calls a function inside the app's context managers: its `around`s, and a framework's guards."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, ExitStack
from typing import Any, TypeVar

_T = TypeVar("_T")

Managers = Sequence[Callable[[], Any]]


def call_inside(managers: Managers, function: Callable[[], _T]) -> _T:
    """Call the function inside context managers. They see its error, but cannot suppress it."""
    if not managers:
        return function()
    with ExitStack() as stack:
        for manager in managers:
            stack.enter_context(manager())
        try:
            return function()
        except BaseException as error:
            suppressed = error
            raise
    raise suppressed


async def await_inside(managers: Managers, function: Callable[[], Awaitable[_T]]) -> _T:
    """Like `call_inside`, but the function is async, and so may any manager be."""
    async with AsyncExitStack() as stack:
        for make in managers:
            manager = make()
            if hasattr(manager, "__aenter__"):
                await stack.enter_async_context(manager)
            else:
                stack.enter_context(manager)
        try:
            return await function()
        except BaseException as error:
            suppressed = error
            raise
    raise suppressed
