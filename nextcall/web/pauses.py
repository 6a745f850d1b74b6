"""Tells the web pool whether a job is held by a pause, without waiting long for Temporal."""

import asyncio
import time

from nextcall.app import App
from nextcall.base.errors import NextcallError
from nextcall.base.loops import hub
from nextcall.client.pause_watcher import PauseWatcher
from nextcall.model.jobs.record import JobRecord

# Jobs after a response must run even without a server. So we wait only briefly for an answer, and
# if none comes we keep the last one for a while.
_PATIENCE = 2.0
_AFTER_NO_ANSWER = 10.0


class Pauses:
    def __init__(self, app: App) -> None:
        self._watcher = PauseWatcher(app.temporal().server, app.name)
        self._ask_again_at = 0.0

    def holds(self, job: JobRecord) -> bool:
        watcher = self._watcher
        if time.monotonic() > self._ask_again_at:
            try:
                hub().wait(asyncio.wait_for(self._ask_about(job), _PATIENCE))
            except (NextcallError, TimeoutError):
                self._ask_again_at = time.monotonic() + _AFTER_NO_ANSWER
        return job.queue in watcher.seen_paused or bool(job.pause_keys & watcher.seen_paused_groups)

    async def _ask_about(self, job: JobRecord) -> None:
        await self._watcher.is_paused(job.queue)
        if job.group:
            await self._watcher.paused_groups()
