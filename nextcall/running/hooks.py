"""Calls the `on_stop` hooks."""

import contextvars
import inspect
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from nextcall.base.log import log
from nextcall.base.loops import jobs_loop
from nextcall.declaring.registry import Registry
from nextcall.model.views.entries import Entry
from nextcall.running.managers import await_inside, call_inside


def call_on_stop(registry: Registry, entries: Iterable[Entry]) -> None:
    """Call each hook with each entry. A hook that fails is logged, and changes nothing."""
    for entry in entries:
        for hook in registry.on_stop:
            contextvars.Context().run(_call, registry, hook, entry)


def _call(registry: Registry, hook: Callable[[Entry], object], entry: Entry) -> None:
    try:
        result = call_inside(registry.guards, partial(hook, entry))
    except BaseException:
        log.exception("the on_stop hook failed for %s", entry.id)
        return
    if inspect.isawaitable(result):
        jobs_loop().wait(_finish(registry, result, entry))


async def _finish(registry: Registry, result: Awaitable[object], entry: Entry) -> None:
    try:
        await await_inside(registry.guards, lambda: result)
    except BaseException:
        log.exception("the on_stop hook failed for %s", entry.id)
