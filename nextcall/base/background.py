"""Runs coroutines that nobody awaits at once."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class BackgroundTasks(set[asyncio.Task[object]]):
    """The tasks that are still running.

    An event loop keeps only weak references to its tasks, so one that is in no such set could be
    collected before it ends.
    """

    def start(self, coroutine: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = asyncio.create_task(coroutine)
        self.add(task)
        task.add_done_callback(self.discard)
        return task
