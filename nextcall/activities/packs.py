"""Runs a pack. It runs the jobs that can start soon, and hands on all others as parts."""

import asyncio
import logging
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from nextcall.activities.answers import (
    Answer,
    Complete,
    JobTask,
    end_of,
    expect_redelivery,
    leave_to_another,
    park,
    paused_among,
    put_back_without_a_run,
)
from nextcall.activities.chunks import ChunkFeeder
from nextcall.activities.jobs import count_losses, needs_isolation, wait_after_losses
from nextcall.activities.pack_progress import PackProgress
from nextcall.base.clock import clock
from nextcall.base.errors import UnavailableError
from nextcall.base.log import log, log_quickly
from nextcall.client import pack_locks, pack_removal
from nextcall.declaring.job_steps import next_step
from nextcall.declaring.settings import settings_by_place
from nextcall.model import ids
from nextcall.model.jobs.decisions import after_job
from nextcall.model.jobs.heartbeats import pack_ended, succeeded
from nextcall.model.jobs.packs import divide, shrinking_sizes
from nextcall.model.jobs.parts import by_next_step, regroup
from nextcall.model.jobs.record import DeadJobs, Item, JobRecord
from nextcall.model.options import Settings
from nextcall.model.outcomes import Outcome, cannot_run_here
from nextcall.model.views import show
from nextcall.model.views.entries import Entry
from nextcall.worker.hooks import call_hooks

# Retries and next steps are handed on at least this often, so that a slow job holds none up.
_UNFINISHED_WAIT = 1.0
_REMOVALS_INTERVAL = 1.0


async def run_pack(task: JobTask, pack: JobRecord) -> Answer:
    step = count_losses(task, pack)
    attempts, progress = task.details.attempts, PackProgress(task, pack)
    if not await progress.finish_handing_on() or await _is_being_edited(task, pack):
        return put_back_without_a_run(task)
    if step == "split":
        remaining = progress.remaining
        parts = divide(remaining, shrinking_sizes(len(remaining), most=1, least=1))
        await progress.hand_on([pack.part(items, attempts) for items in parts])
        return _conclude(task, progress)
    if step == "wait":
        return wait_after_losses(task)
    if not any(map(task.worker.registry.find, pack.names)):
        why = f"no function is declared with the name {min(pack.names)!r}"
        return leave_to_another(task, cannot_run_here(why))
    paused = await paused_among(task, pack)
    # A restart keeps no details, so a pack that has some hands its jobs on to be parked.
    if paused and pack.group and task.details.left is None:
        return park(task, paused)
    settings = settings_by_place(task.worker.registry, pack)
    own, others = _divide(task, pack, progress.remaining, settings, paused)
    if others and not await progress.hand_on([pack.part(items, attempts) for items in others]):
        return put_back_without_a_run(task)
    if own:
        await _PackRun(task, pack, settings, progress).run()
    return _conclude(task, progress)


async def _is_being_edited(task: JobTask, pack: JobRecord) -> bool:
    """Whether `remove` has locked the pack while it waited, and may be storing its jobs anew."""
    age = task.info.started_time - task.info.scheduled_time
    if pack_removal.is_too_new(pack, age.total_seconds()):
        return False
    try:
        return bool(await pack_locks.asked_for(task.worker.server, task.id))
    except UnavailableError:
        return True


def _divide(
    task: JobTask,
    pack: JobRecord,
    jobs: list[Item],
    settings: Mapping[int, Settings],
    paused: set[str],
) -> tuple[list[Item], list[list[Item]]]:
    """Return the jobs that can share this task's turns, and the sets of others to hand on.

    A turn is in an isolated process or not, and counts towards one group's limits.
    """
    if not pack.own_traits and not paused:
        return jobs, []
    sets: dict[tuple[bool, bool, str | None], list[Item]] = defaultdict(list)
    for item in jobs:
        group = pack.group_of(item)
        is_paused = group is not None and ids.pause_key(group) in paused
        needs_own_set = is_paused or task.queue.capacity.limits_groups
        sets[is_paused, settings[item[0]].isolated, group if needs_own_set else None].append(item)
    own = next((sets.pop(key) for key in list(sets) if not key[0]), [])
    return own, list(sets.values())


def _conclude(task: JobTask, progress: PackProgress) -> Answer:
    progress.update_details(running=[])
    if not progress.remaining:
        return Complete(pack_ended(task.details))
    if task.load.has_begun and not task.is_ending():  # Its time on a limited queue is over.
        expect_redelivery(task, clock.now() + 1)
        return put_back_without_a_run(task, wait=0)
    return put_back_without_a_run(task)


class _PackRun:
    """Runs a pack until every job is done or handed on, or its time on a limited queue is over."""

    def __init__(
        self,
        task: JobTask,
        pack: JobRecord,
        settings: Mapping[int, Settings],
        progress: PackProgress,
    ) -> None:
        self._task = task
        self._pack = pack
        self._settings = settings
        self._progress = progress
        self._unfinished: list[tuple[Item, Outcome]] = []
        load, jobs = task.load, progress.remaining
        load.waiting.extend(jobs)
        load.group, load.pausable = pack.group_of(jobs[0]), pack.only(jobs).pause_keys
        load.size = len(jobs)
        self._feeder = ChunkFeeder(task, pack, settings)

    async def run(self) -> None:
        task = self._task
        removing = asyncio.create_task(self._serve_removals())
        try:
            isolated = needs_isolation(task, self._settings[task.load.waiting[0][0]])
            if turn := await task.take_turn(isolated=isolated):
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
                if job_ids := await pack_locks.asked_for(task.worker.server, task.id):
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
            if parts or feeder.is_done or feeder.elapsed > handed_on_at + _UNFINISHED_WAIT:
                parts, handed_on_at = parts + self._take_unfinished(), feeder.elapsed
            if parts:
                background.append(in_background(self._hand_on(parts)))
            if not feeder.is_done or background:
                progress.save_if_due(feeder.running_places())
        await asyncio.gather(*background)

    def _take_finished(self, ended: list[tuple[Item, Outcome]]) -> list[Entry]:
        """Drop the finished jobs from the pack, and set the others aside.

        Return the finished jobs' entries if there is a hook to call.
        """
        if self._task.heartbeats.removed_at is not None:  # The whole pack was removed.
            self._task.details.note_removed(item[0] for item, _ in ended)
        if removed := set(self._task.details.removed):
            self._progress.drop(item for item, _ in ended if item[0] in removed)
            ended = [pair for pair in ended if pair[0][0] not in removed]
        done = [pair for pair in ended if pair[1].is_done and not pair[1].next]
        self._unfinished += [pair for pair in ended if not pair[1].is_done or pair[1].next]
        expired = [item[0] for item, outcome in done if outcome.ending == "expired"]
        self._progress.drop((item for item, _ in done), expired=expired)
        if not self._task.worker.registry.on_stop or self._task.heartbeats.is_over:
            return []
        return [entry for result in done for entry in self._finished_entries(*result)]

    def _finished_entries(self, item: Item, outcome: Outcome) -> Iterator[Entry]:
        settings, ended_at = self._settings[item[0]], end_of(outcome)
        attempts = after_job(self._pack.attempts, outcome, settings, ended_at, 0).attempts
        return show.jobs(self._pack.only([item]), ended=succeeded(attempts, outcome))

    def _take_unfinished(self) -> list[JobRecord]:
        results, self._unfinished = self._unfinished, []
        run_id = self._task.info.activity_run_id or ""
        failed = [pair for pair in results if not pair[1].next]
        parts = regroup(self._pack, failed, self._settings, end_of, run_id, random.random)
        for alike in by_next_step(self._pack, [pair for pair in results if pair[1].next]):
            jobs, outcomes = self._pack.part([item for item, _ in alike]), [one for _, one in alike]
            parts.append(next_step(self._task.worker.registry, jobs, outcomes, clock.now()))
        return parts

    async def _hand_on(self, parts: list[JobRecord]) -> None:
        if not await self._progress.hand_on(parts):
            return
        dead = [part for part in parts if isinstance(part, DeadJobs)]
        for name, count in Counter(
            part.traits(item).name for part in dead for item in part.items
        ).items():
            self._task.worker.metrics.count_dead(name, count)
        if log.isEnabledFor(logging.ERROR):
            for part in dead:
                for item in part.items:
                    facts = (part.traits(item).name, part.entry_id(item), part.failure(item).error)
                    log_quickly(logging.ERROR, "%s is dead (%s): %s", facts)
