"""Tells the web pool whether a queue is paused. It asks Temporal only when a job is to start."""

import asyncio
import threading
import time

from nextcall.app import App
from nextcall.client import pauses
from nextcall.loops import hub
from nextcall.model.errors import NextcallError

# An answer is good for this long.
_FRESH = 0.8
# Jobs after a response must run even without a server. So we wait only briefly for an answer, and
# if none comes we keep the last one for a while.
_PATIENCE = 2.0
_AFTER_NO_ANSWER = 10.0


class PauseWatcher:
    def __init__(self, app: App) -> None:
        self._app = app
        self._lock = threading.Lock()
        self._paused: dict[str, bool] = {}
        self._good_until: dict[str, float] = {}

    def is_paused(self, queue: str) -> bool:
        with self._lock:
            if (now := time.monotonic()) > self._good_until.get(queue, 0):
                try:
                    self._paused[queue] = hub().wait(self._ask(queue))
                    self._good_until[queue] = now + _FRESH
                except (NextcallError, TimeoutError):
                    self._good_until[queue] = time.monotonic() + _AFTER_NO_ANSWER
            return self._paused.get(queue, False)

    async def _ask(self, queue: str) -> bool:
        asking = pauses.should_be_paused(self._app.temporal().server, self._app.name, queue)
        return await asyncio.wait_for(asking, _PATIENCE)
