"""One activity in a worker's hands: its heartbeats, timeouts, leases and threads."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Generic, TypeVar

from temporalio import activity
from temporalio.api.workflowservice.v1 import RecordActivityTaskHeartbeatRequest

from nextcall.activities.hosting import tell_stopped
from nextcall.activities.lanes import Lanes, Work
from nextcall.activities.leases import Gate, Lease
from nextcall.activities.pace import Pace
from nextcall.activities.run import Host, Run
from nextcall.activities.slots import Slots
from nextcall.client.server import GoneError, Server
from nextcall.log import log
from nextcall.model.declarations import Queue
from nextcall.model.entries import Entry, Heartbeat
from nextcall.model.errors import UnavailableError
from nextcall.model.limits import LOST_AFTER
from nextcall.model.outcomes import Outcome

_T = TypeVar("_T")
_Heartbeat = TypeVar("_Heartbeat", bound=Heartbeat)

# How long an activity waits for a thread, or behind others of its group, before it goes back.
PATIENCE = 0.5
# A run that was scheduled longer ago than this first checks that it is still wanted.
FRESH = 0.25
# How long an interrupted run gets to unwind when the worker is stopping.
_UNWIND = 2.0
_ABANDONED = 5.0
_TICK = 0.2
_HOOKS = 30.0
# An activity that waited this long in its queue probably has others behind it.
_BACKLOG = timedelta(seconds=0.03)

_hooks = ThreadPoolExecutor(32, "nextcall-hooks")


@dataclass
class Site:
    """What all the activities of a worker share."""

    host: Host
    server: Server
    # When the grace period ends, once the worker is stopping.
    stop_by: float | None = None
    # When to exit, once a run that would not end was handed back: before it starts elsewhere.
    exit_by: float | None = None
    telling: set["asyncio.Task[None]"] = field(default_factory=set)
    active: int = 0
    busy_until: float = 0
    # The agents that have a run here, and the one job that is suspected of killing workers.
    agents: set[str] = field(default_factory=set)
    suspect: bytes | None = None


@dataclass
class Post:
    """One queue, as this worker serves it."""

    site: Site
    queue: Queue
    lanes: Lanes
    slots: Slots
    gate: Gate | None
    pace: dict[str, Pace] = field(default_factory=dict)


class Delivery(Generic[_Heartbeat]):
    def __init__(self, post: Post, group: str | None, heartbeat: _Heartbeat) -> None:
        self.post, self.site, self.host = post, post.site, post.site.host
        self.info = activity.info()
        self.heartbeat = heartbeat
        self.called_off = False
        self.lost = False
        self.permits: list[list[Lease]] = []
        self._group = group
        self._arrived = time.monotonic()
        self._weight = 1
        self._idle = asyncio.Event()
        loop = asyncio.get_running_loop()
        self.work = Work(deque(), lambda: loop.call_soon_threadsafe(self._idle.set))

    @property
    def age(self) -> float:
        return time.monotonic() - self._arrived

    def now(self) -> float:
        """By the server's clock, which is the one that timers and schedules go by."""
        return self.info.started_time.timestamp() + self.age

    @property
    def ending(self) -> bool:
        """Whether no new run should begin."""
        return self.called_off or self.site.stop_by is not None

    async def attend(self, handling: Coroutine[Any, Any, _T]) -> _T:
        """Heartbeat and enforce timeouts until `handling` ends, even if we are cancelled."""
        task = asyncio.create_task(handling)
        patience = self.info.heartbeat_timeout
        interval = (patience.total_seconds() if patience else LOST_AFTER) / 4
        sent, sent_at = replace(self.heartbeat), self.age
        self.site.active += 1
        try:
            while not task.done():
                try:
                    await asyncio.wait([task], timeout=_TICK)
                except asyncio.CancelledError:
                    why = activity.cancellation_details()
                    self.called_off, self.lost = True, not (why and why.cancel_requested)
                if task.done():
                    break
                self._watch()
                if self.heartbeat != sent or self.age > sent_at + interval:
                    sent, sent_at = replace(self.heartbeat), self.age
                    activity.heartbeat(sent)
            return task.result()
        finally:
            self.site.active -= 1
            self.site.busy_until = max(self.site.busy_until, time.monotonic())
            self.post.lanes.close(self.work)
            self.weigh(1)
            if not self.work.running:
                self.keep_permits(0)

    def _watch(self) -> None:
        running, waiting = self.post.lanes.snapshot(self.work)
        self.heartbeat.waiting = not running and (bool(waiting) or not self.work.width)
        stuck = next(filter(None, [run.watch() for run in running]), None)
        if stuck and not self.heartbeat.stuck:
            log.warning("%s is %s", self.info.workflow_id or self.info.activity_id, stuck)
        self.heartbeat.stuck = stuck
        out_of_time = self.site.stop_by is not None and time.monotonic() > self.site.stop_by
        for run in running:
            self.heartbeat.progress = run.current.reported or self.heartbeat.progress
            run.current.stopping |= self.ending
            if self.lost or out_of_time:
                run.interrupt(Outcome("returned", wait=0))

    def expect_back(self, at: float | None) -> None:
        """It is due, and goes back only to wait its turn, so `--drain` must not leave yet."""
        until = time.monotonic() + (at or 0) - self.now() + 1
        self.site.busy_until = max(self.site.busy_until, until)

    def weigh(self, threads: int) -> None:
        """Say how many threads this activity wants, so the worker polls only with more."""
        self.post.slots.take(threads - self._weight)
        self._weight = threads

    async def admit(self) -> bool:
        """Wait until a run may begin. False if the activity should go back instead."""
        if not await self._lease():
            return False
        # It may have been removed meanwhile, or given up for lost while this process was frozen.
        late = self.age > PATIENCE or time.time() - self.now() > LOST_AFTER / 3
        try:
            return not late or await self.confirm()
        except UnavailableError:
            return False

    async def _lease(self) -> bool:
        gate = self.post.gate
        if gate is None:
            return not self.ending
        first_of_group = False
        try:
            while not self.ending:
                freed = gate.freed
                got = await gate.take(self._group)
                if isinstance(got, list):
                    self.permits.append(got)
                    return True
                # Everything here needs the queue's lease, so waiting for that blocks nothing. For a
                # group's lease one activity waits, without a slot, and the others make room.
                if got == "group" and not first_of_group:
                    if not gate.queued[self._group] and len(gate.queued) < self.post.lanes.size:
                        gate.queued[self._group], first_of_group = 1, True
                        self.weigh(0)
                    elif self.age > PATIENCE:
                        break
                with suppress(TimeoutError):
                    await asyncio.wait_for(freed.wait(), 0.1)
            return False
        finally:
            if first_of_group:
                del gate.queued[self._group]
                self.weigh(1)

    async def widen(self, width: int) -> None:
        """Let up to `width` runs go at once, as far as there are leases for them."""
        gate = self.post.gate
        if gate and width > len(self.permits):
            most = min(width, gate.queue.limit or width, gate.queue.limit_per_group or width)
            more = [gate.take(self._group) for _ in range(most - len(self.permits))]
            self.permits += [got for got in await asyncio.gather(*more) if isinstance(got, list)]
        self.post.lanes.offer(self.work, min(width, len(self.permits)) if gate else width)

    def keep_permits(self, count: int) -> None:
        while self.post.gate and len(self.permits) > count:
            self.post.gate.give_back(self.permits.pop())

    async def rest(self, seconds: float) -> bool:
        """Wait until the work is done, or that long. False once there is nothing to wait for."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._idle.wait()
        self._idle.clear()
        running, waiting = self.post.lanes.snapshot(self.work)
        stop_by = self.site.stop_by
        if running and stop_by is not None and time.monotonic() > stop_by + _UNWIND:
            self.site.exit_by = self.site.exit_by or time.monotonic() + _ABANDONED / 2
            return False
        return bool(running or waiting)

    async def run_one(self, run: Run) -> Run:
        """Run it and the steps after it, and give the last. One that never began is "returned"."""
        if self.info.started_time - self.info.current_attempt_scheduled_time > _BACKLOG:
            self.post.slots.expect_more()
        self.work.waiting.append(run)
        await self.widen(1)
        offered = self.age
        while await self.rest(_TICK):
            if self.ending or self.age > offered + PATIENCE:
                for unstarted in self.post.lanes.withdraw(self.work):
                    return unstarted
        for stuck in self.post.lanes.snapshot(self.work)[0]:
            return abandon(stuck)
        self.keep_permits(0)
        return self.post.lanes.collect(self.work)[-1]

    async def confirm(self) -> bool:
        """Heartbeat now. False if the activity was removed, or has gone to another worker."""
        request = RecordActivityTaskHeartbeatRequest(
            task_token=self.info.task_token, details=await self.site.server.encode(self.heartbeat)
        )
        try:
            await self.site.server.rpc("record_activity_task_heartbeat", request)
        except GoneError:
            self.called_off = self.lost = True
        return not self.lost

    def tell_once_stored(self, stopped: Callable[[], Awaitable[list[Entry] | None]]) -> None:
        """Ask `stopped` until the ending is stored, so that a hook may add the entry again."""

        async def wait_and_tell() -> None:
            for tries in range(25):
                await asyncio.sleep(0.02 + 0.05 * tries)
                with suppress(UnavailableError):
                    if (entries := await stopped()) is not None:
                        return await self.tell(entries)
            return None

        telling = asyncio.create_task(wait_and_tell())
        self.site.telling.add(telling)
        telling.add_done_callback(self.site.telling.discard)

    async def tell(self, entries: Iterable[Entry]) -> None:
        if self.host.registry.on_stop:
            try:
                told = _hooks.submit(tell_stopped, self.host.registry, entries)
                await asyncio.wait_for(asyncio.wrap_future(told), _HOOKS)
            except TimeoutError:
                log.error("an on_stop hook has run for %g s; going on without it", _HOOKS)


def abandon(run: Run) -> Run:
    """A stand-in for a run that will not end: it may start elsewhere once this process is gone."""
    stand_in = Run(run.host, run.call, run.current, run.timeout)
    stand_in.outcome = Outcome("returned", wait=_ABANDONED)
    stand_in.started = run.started
    return stand_in
