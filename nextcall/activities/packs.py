"""Runs a pack. It runs the jobs that can start soon, and hands on all others as parts."""

import asyncio
import logging
import random
from collections.abc import Iterator
from contextlib import suppress

from nextcall.activities.answers import (
    Answer,
    Complete,
    JobTask,
    end_of,
    leave_to_another,
    put_back_without_a_run,
)
from nextcall.activities.chunks import ChunkFeeder
from nextcall.activities.jobs import count_losses, needs_isolation, wait_after_losses
from nextcall.activities.pack_progress import PackProgress
from nextcall.base.errors import UnavailableError
from nextcall.base.log import log, log_quickly
from nextcall.client import pack_removal
from nextcall.declaring.settings import settings_for
from nextcall.model.jobs.decisions import after_job
from nextcall.model.jobs.heartbeats import pack_ended, succeeded
from nextcall.model.jobs.packs import divide, share_of_rate, shrinking_sizes
from nextcall.model.jobs.parts import regroup
from nextcall.model.jobs.record import DeadJobs, Item, JobRecord
from nextcall.model.options import Settings
from nextcall.model.outcomes import Outcome, cannot_run_here
from nextcall.model.views import show
from nextcall.model.views.entries import Entry
from nextcall.worker.hooks import call_hooks

# Unsuccessful jobs are handed on at least this often, so that a slow job holds up no retry.
_FAILURES_WAIT = 1.0
_REMOVALS_INTERVAL = 1.0


async def run_pack(task: JobTask, pack: JobRecord) -> Answer:
    step = count_losses(task, pack)
    attempts, progress = task.details.attempts, PackProgress(task, pack)
    if not await progress.finish_handing_on():
        return put_back_without_a_run(task)
    if step == "split":
        remaining = progress.remaining
        parts = divide(remaining, shrinking_sizes(len(remaining), most=1, least=1))
        await progress.hand_on([pack.part(items, attempts) for items in parts])
        return _conclude(task, progress)
    if step == "wait":
        return wait_after_losses(task)
    if task.worker.registry.find(pack.name) is None:
        why = f"no function is declared with the name {pack.name!r}"
        return leave_to_another(task, cannot_run_here(why))
    settings = settings_for(task.worker.registry, pack)
    if rate := task.queue.rate:
        # Any worker may get the rate's next starts, so the jobs for those must be on the queue.
        later = progress.remaining[share_of_rate(len(progress.remaining), rate) :]
        if later and not await progress.hand_on([pack.part(later, attempts)]):
            return put_back_without_a_run(task)
    await _PackRun(task, pack, settings, progress).run()
    return _conclude(task, progress)


def _conclude(task: JobTask, progress: PackProgress) -> Answer:
    progress.update_details(running=[])
    if progress.remaining:  # They got no turn, or could not be stored as parts.
        return put_back_without_a_run(task)
    return Complete(pack_ended(task.details))


class _PackRun:
    """Runs a pack until every job is done or handed on."""

    def __init__(
        self, task: JobTask, pack: JobRecord, settings: Settings, progress: PackProgress
    ) -> None:
        self._task = task
        self._pack = pack
        self._settings = settings
        self._progress = progress
        self._unsuccessful: list[tuple[Item, Outcome]] = []
        task.load.waiting.extend(progress.remaining)
        task.load.pace = task.queue.paces[pack.name]
        self._feeder = ChunkFeeder(task, pack, settings.timeout)

    async def run(self) -> None:
        task = self._task
        removing = asyncio.create_task(self._serve_removals())
        try:
            if turn := await task.take_turn(isolated=needs_isolation(task, self._settings)):
                self._feeder.begin(turn)
                await self._follow_chunks()
        finally:
            removing.cancel()

    async def _serve_removals(self) -> None:
        """Take out the jobs that `remove` asks for. Most packs end before we first look."""
        task = self._task
        while True:
            await asyncio.sleep(_REMOVALS_INTERVAL)
            with suppress(UnavailableError):
                if job_ids := await pack_removal.asked_for(task.worker.server, task.id):
                    self._progress.drop(waiting := self._feeder.remove_waiting(job_ids))
                    running = self._feeder.stop_running(job_ids)
                    task.details.note_removed(item[0] for item in waiting + running)
                    task.heartbeats.send_soon()

    async def _follow_chunks(self) -> None:
        pack, progress, feeder = self._pack, self._progress, self._feeder
        handed_on_at = 0.0
        # Parts are stored and hooks are called in the background, because this loop must keep
        # saving progress.
        background: list[asyncio.Task[object]] = []
        in_background = self._task.worker.background.start
        while not feeder.is_done:
            await feeder.wait()
            if finished := self._take_finished(feeder.take_ended()):
                background.append(in_background(call_hooks(self._task.worker, finished)))
            parts = [pack.part(items) for items in feeder.take_surplus()]
            if parts or feeder.is_done or feeder.elapsed > handed_on_at + _FAILURES_WAIT:
                parts, handed_on_at = parts + self._take_unsuccessful(), feeder.elapsed
            if parts:
                background.append(in_background(self._hand_on(parts)))
            if not feeder.is_done or background:
                progress.save_if_due(feeder.running_places())
        await asyncio.gather(*background)

    def _take_finished(self, ended: list[tuple[Item, Outcome]]) -> list[Entry]:
        """Drop the finished jobs from the pack, and set the others aside.

        Return the finished jobs' entries if there is a hook to call.
        """
        if removed := set(self._task.details.removed):
            self._progress.drop(item for item, _ in ended if item[0] in removed)
            ended = [pair for pair in ended if pair[0][0] not in removed]
        done = [pair for pair in ended if pair[1].is_done]
        self._unsuccessful += [pair for pair in ended if not pair[1].is_done]
        expired = sum(outcome.ending == "expired" for _, outcome in done)
        self._progress.drop((item for item, _ in done), expired=expired)
        if not self._task.worker.registry.on_stop or self._task.heartbeats.is_over:
            return []
        return [entry for result in done for entry in self._finished_entries(*result)]

    def _finished_entries(self, item: Item, outcome: Outcome) -> Iterator[Entry]:
        ended_at = end_of(outcome)
        attempts = after_job(self._pack.attempts, outcome, self._settings, ended_at, 0).attempts
        return show.jobs(self._pack.only([item]), ended=succeeded(attempts, outcome))

    def _take_unsuccessful(self) -> list[JobRecord]:
        results, self._unsuccessful = self._unsuccessful, []
        run_id = self._task.info.activity_run_id or ""
        return regroup(self._pack, results, self._settings, end_of, run_id, random.random)

    async def _hand_on(self, parts: list[JobRecord]) -> None:
        if not await self._progress.hand_on(parts):
            return
        dead = [part for part in parts if isinstance(part, DeadJobs)]
        for part in dead:
            self._task.worker.metrics.count_dead(part.name, len(part.items))
        if log.isEnabledFor(logging.ERROR):
            for part in dead:
                for item in part.items:
                    facts = (part.name, part.entry_id(item), part.failure(item).error)
                    log_quickly(logging.ERROR, "%s is dead (%s): %s", facts)
