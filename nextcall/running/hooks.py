"""Calls the `on_stop` hooks."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from nextcall.base.log import log
from nextcall.model.views.entries import Entry
from nextcall.running.event_loops import RunThreads
from nextcall.running.managers import await_inside, call_inside
from nextcall.running.run import Runner
from nextcall.running.thread_locals import ThreadLocals


def call_on_stop(runner: Runner, entries: Iterable[Entry]) -> None:
    """Call each hook with each entry. A hook that fails is logged, and changes nothing."""
    for entry in entries:
        for hook in runner.registry.on_stop:
            try:
                with ThreadLocals():
                    runner.context.new().run(_call, runner, hook, entry)
            except BaseException:
                log.exception("the on_stop hook failed for %s", entry.id)


def _call(runner: Runner, hook: Callable[[Entry], object], entry: Entry) -> None:
    result = call_inside(runner.registry.guards, partial(hook, entry))
    if inspect.isawaitable(result):
        _finish(runner, result)


def _finish(runner: Runner, result: Awaitable[object]) -> None:
    threads = RunThreads()
    try:
        runner.loop().complete(
            partial(await_inside, runner.registry.guards, lambda: result), threads
        )
    finally:
        threads.close(waits_for_calls=False)
