"""One activity that this worker holds. The functions in `activities` do their work through it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from math import inf
from typing import Generic, Self

from temporalio import activity

from nextcall.base.clock import clock
from nextcall.base.errors import UnavailableError
from nextcall.base.log import log
from nextcall.client import pause_watcher
from nextcall.model import ids
from nextcall.model.outcomes import Outcome, cannot_run_here
from nextcall.model.supervision import REMOVAL_NOTICE
from nextcall.worker.child import messages
from nextcall.worker.heartbeats import Details, HeartbeatSender
from nextcall.worker.processes.work import Work
from nextcall.worker.slots.queue import PATIENCE, ServedQueue
from nextcall.worker.slots.turns import Turn, Workload
from nextcall.worker.state import WorkerState

# An activity that waited this long in its queue probably has others behind it.
_BACKLOG = 0.03
# A task that has had no turn for this long says in its heartbeats that it is waiting.
_NOTICEABLE_WAIT = 0.2


class Task(Generic[Details]):
    """Gets turns for an activity's runs, sends its heartbeats, and ends its runs in time."""

    def __init__(
        self, worker: WorkerState, queue: ServedQueue, load: Workload, details: Details
    ) -> None:
        self.worker = worker
        self.queue = queue
        self.load = load
        self.details = details
        self.info = activity.info()
        self.heartbeats = HeartbeatSender(worker.server, details)
        self._arrived_at = time.monotonic()
        sent_at = self.info.started_time.timestamp()
        self._delay = clock.now() - sent_at
        clock.note_past(sent_at)
        worker.pauses.note_delivery(queue.name, sent_at)
        self._works: dict[Work, Turn] = {}
        # If no isolated process could be started for the task, this says why.
        self._obstacle: str | None = None
        self._has_logged_ending = False

    def __enter__(self) -> Self:
        self.worker.tasks.add(self)
        self.queue.loads.add(self.load)
        self.queue.throttle.reconsider()
        return self

    def __exit__(self, *error: object) -> None:
        self.worker.tasks.remove(self)
        self.queue.loads.remove(self.load)
        self.worker.stay_for(0)
        self.heartbeats.close()

    @property
    def time_in_queue(self) -> float:
        return (self.info.started_time - self.info.current_attempt_scheduled_time).total_seconds()

    @property
    def id(self) -> str:
        return self.info.workflow_id or self.info.activity_id

    def is_ending(self) -> bool:
        """Whether no new run may start."""
        pauses = self.worker.pauses
        is_group_paused = not self.load.pausable.isdisjoint(pauses.seen_paused_groups)
        return self.queue.name in pauses.seen_paused or is_group_paused or self._must_end_runs()

    def _must_end_runs(self) -> bool:
        heartbeats = self.heartbeats
        is_cancelled = heartbeats.cancel_requested or heartbeats.is_gone
        is_cut_off = time.monotonic() > heartbeats.last_heartbeat.interrupt_at
        return is_cancelled or is_cut_off or self.worker.is_stopping

    async def take_turn(
        self, *, isolated: bool, starts: int = 1, give_up: Callable[[], bool] | None = None
    ) -> Turn | None:
        """Wait for a turn to run in. Return None if the activity should be put back.

        A pack takes another for each chunk.
        """
        is_first, give_up = not self.load.has_begun, give_up or self.is_ending
        turn = await self.queue.take_turn(
            self.load, isolated=isolated, starts=starts, give_up=give_up
        )
        if turn is None:
            self._obstacle = self.worker.processes.isolation_failure if isolated else None
        # A pack under a rate runs for over a second, so it asks again as it goes.
        elif (is_first or self.queue.capacity.rate) and not await self._may_still_run(
            is_first=is_first
        ):
            turn.close()
            return None
        elif is_first:
            # A pack's time begins only now, or a slow server's answers would use all of it up.
            self.load.first_turn_at = time.monotonic()
        return turn

    async def _may_still_run(self, *, is_first: bool) -> bool:
        """While the task waited, it may have been removed, or its queue or group paused.

        If it reached us late, it may have gone to another worker.
        """
        has_waited = is_first and time.monotonic() > self._arrived_at + PATIENCE
        came_late = is_first and self._delay > self.heartbeats.last_heartbeat.timeout / 20
        max_age = 0 if has_waited else pause_watcher.MAX_AGE
        await self.worker.store.sync_clock()
        try:
            if has_waited or came_late:
                self.details.note_conditions([], waiting=False, is_pack=False)
                await self.heartbeats.send()
            is_paused = await self.worker.pauses.is_paused(self.queue.name, max_age)
            if self.load.pausable:
                await self.worker.pauses.paused_groups(max_age)
        except UnavailableError:
            return False
        return not is_paused and not self.is_ending()

    def outcome_without_a_run(self, wait: float | None = None) -> Outcome:
        """Return the outcome of a task that started no run.

        `wait` is the delay before the next delivery. Without it, the delay grows each time.
        """
        if self._obstacle:
            return cannot_run_here(self._obstacle)
        return Outcome("returned", wait=0 if self.is_ending() else wait)

    def start(self, turn: Turn, request: messages.RunJobs | messages.RunAgent) -> Work:
        """Hand a unit of work to the turn's process. Then wait for it with `wait_for`."""
        work = turn.process.start(request)
        work.kill_at = self._kill_at(work)
        self._works[work] = turn
        if self.details.waiting:
            self._note_condition(time.monotonic())
            self.heartbeats.send_soon()
        if self.time_in_queue > _BACKLOG and self.load.is_small:
            self.queue.throttle.expect_more()
        self.queue.throttle.reconsider()
        return work

    async def wait_for(self, work: Work) -> Work:
        await work.done.wait()
        del self._works[work]
        return work

    async def keep_trying(self, request: Callable[[], Awaitable[object]]) -> bool:
        """Repeat a request through an outage. Return False once the activity is no longer ours."""
        while not self.heartbeats.is_gone:
            try:
                await request()
            except UnavailableError as error:
                give_up_at = min(self.heartbeats.last_heartbeat.lost_at, self.worker.stop_by)
                if time.monotonic() > give_up_at:
                    log.warning("%s is left to another worker: %s", self.id, error)
                    return False
                await asyncio.sleep(0.3)
            else:
                return not self.heartbeats.is_gone
        return False

    async def store_details(self) -> bool:
        """Send heartbeats until one arrives. Return False once the activity is lost or removed."""
        return await self.keep_trying(self.heartbeats.send) and not self.heartbeats.removed_at

    def supervise(self, now: float) -> None:
        """End the runs that must end, and send a heartbeat if one is due."""
        if self._must_end_runs():
            self._end_runs(now)
        for work, turn in self._works.items():
            work.kill_at = self._kill_at(work)
            if not turn.is_stuck and (why := work.why_stuck(now)):
                log.warning("%s is %s", self.id, why)
                turn.note_stuck()
                self.queue.throttle.reconsider()
        self._note_condition(now)
        self.heartbeats.send_if_due(now)

    def _note_condition(self, now: float) -> None:
        needs_a_turn = not self.load.has_begun and not self.load.is_batch
        self.details.note_conditions(
            [condition for work in self._works if (condition := work.condition(now))],
            waiting=needs_a_turn and now > self._arrived_at + _NOTICEABLE_WAIT,
            is_pack=ids.is_pack(self.id),
        )

    def _end_runs(self, now: float) -> None:
        """Set `current().stopping` first, and interrupt the runs when their time is up."""
        heartbeats, verdict = self.heartbeats, None
        if heartbeats.removed_at is not None:
            self._log_ending(f"was removed; its run has {REMOVAL_NOTICE:g} s to end")
            if now > heartbeats.removed_at + REMOVAL_NOTICE:
                verdict = Outcome("removed")
        elif heartbeats.is_gone or now > heartbeats.last_heartbeat.interrupt_at:
            self._log_ending("is interrupted, since this worker has lost touch with the server")
            verdict = Outcome("returned", wait=0)
        if now > self.worker.stop_by:
            verdict = verdict or Outcome("returned", wait=0)
        for work in self._works:
            if verdict:
                work.interrupt(verdict)
            else:
                work.ask_to_stop()

    def _log_ending(self, what: str) -> None:
        if self._works and not self._has_logged_ending:
            self._has_logged_ending = True
            log.warning("%s %s", self.id, what)

    def _kill_at(self, work: Work) -> float:
        """Return the time by which a run must be gone.

        A job that was terminated will not start anywhere else, and so has no such deadline.
        """
        heartbeats = self.heartbeats
        was_terminated = heartbeats.is_gone and heartbeats.removed_at
        cut_off_at = inf if was_terminated else heartbeats.last_heartbeat.kill_at
        return min(cut_off_at, self.worker.stop_by + work.unwind)
