"""Has a job process call the `on_stop` hooks."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from nextcall.base.errors import UnavailableError
from nextcall.base.log import log
from nextcall.model.views.entries import Entry
from nextcall.worker.state import WorkerState

# The worker waits this long for the hooks, and then goes on without them.
_PATIENCE = 30.0


async def call_hooks(worker: WorkerState, entries: Iterable[Entry]) -> None:
    if not worker.registry.on_stop or not (entries := list(entries)):
        return
    try:
        async with asyncio.timeout(_PATIENCE):
            process = await worker.processes.reserve(isolated=False, give_up=lambda: False)
            if process is None:
                return
            try:
                await process.call_hooks(entries)
            finally:
                worker.processes.release(process)
    except TimeoutError:
        log.error("an on_stop hook has run for %g s; going on without it", _PATIENCE)


def call_hooks_once_stored(
    worker: WorkerState, stopped: Callable[[], Awaitable[list[Entry] | None]]
) -> None:
    """Call the hooks once the ending is stored, so that a hook can add or resume its entry.

    `stopped` returns None until then, and afterwards the entries to call them with.
    """

    async def wait_and_call() -> None:
        for tries in range(25):
            await asyncio.sleep(0.02 + 0.05 * tries)
            with suppress(UnavailableError):
                if (entries := await stopped()) is not None:
                    await call_hooks(worker, entries)
                    return

    if worker.registry.on_stop:
        worker.background.start(wait_and_call())
