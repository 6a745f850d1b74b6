"""The worker's first process. It runs no job, hook or lifespan, so user code cannot block it."""

import asyncio
import gc
import signal
import threading
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from typing import Any

from temporalio import worker as sdk
from temporalio.client import Client
from temporalio.common import MetricMeter
from temporalio.runtime import TelemetryConfig

from nextcall.app import App
from nextcall.base.errors import InvalidError, NextcallError, UnavailableError
from nextcall.base.log import log
from nextcall.base.loops import hub
from nextcall.client import clocks, state_attribute, task_queues
from nextcall.client.server import new_runtime
from nextcall.declaring.registry import Queue
from nextcall.facade.sync import sync
from nextcall.loading import AppSource
from nextcall.model import ids, names
from nextcall.model.views.selection import Selection
from nextcall.worker import pollers
from nextcall.worker.child import messages
from nextcall.worker.health import Health, HealthServer
from nextcall.worker.metrics import Metrics, runtime_serving
from nextcall.worker.options import WorkerOptions
from nextcall.worker.pauses import apply_pause, follow_pauses
from nextcall.worker.processes.pool import MOST_ISOLATED, ProcessPool
from nextcall.worker.redelivery import keep_redelivering
from nextcall.worker.relay import Relay
from nextcall.worker.slots.polling import Capacity
from nextcall.worker.slots.queue import ServedQueue
from nextcall.worker.state import WorkerState
from nextcall.worker.system import reserve_files

_TICK = 0.1
_IDLE_TICK = 0.25
# Declarations that could not be stored at the start are tried again this often.
_APPLY_AGAIN = 2.0
# `--drain` leaves once it has been idle for this long, and no queue has a backlog.
_QUIET = 0.7

# Makes the activity that handles all of one queue's work.
ActivityFor = Callable[[WorkerState, ServedQueue], Callable[..., Any]]


def run(app: App, source: AppSource, options: WorkerOptions, activity_for: ActivityFor) -> None:
    """Serve until SIGTERM, SIGINT, the time limit or, with `drain`, until nothing is due."""
    for declared in app.declared():
        try:
            declared.signature.prepare()
        except InvalidError as error:
            log.error(
                "the calls of %s will wait for a worker that can run them: %s", declared.name, error
            )
    supervisor = Supervisor(app, source, options, activity_for)
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: supervisor.stop())
    serving = hub().start(supervisor.serve())
    # Python calls a signal's handler only when the main thread wakes, and a signal that the kernel
    # gives to another thread does not wake it.
    while not futures.wait([serving], timeout=_IDLE_TICK).done:
        pass
    serving.result()


class Supervisor:
    def __init__(
        self, app: App, source: AppSource, options: WorkerOptions, activity_for: ActivityFor
    ) -> None:
        self._app = app
        self._activity_for = activity_for
        self._options = options
        self._store = app.temporal()
        self._queue_names = list(dict.fromkeys(options.queues or app.registry.queue_names()))
        self._began = time.monotonic()
        self._applying: asyncio.Task[None] | None = None
        self._is_polling = False
        # Each job process may have its replacement beside it.
        reserve_files(len(self._queue_names), 2 * options.processes + MOST_ISOLATED)
        self._health_server = HealthServer(options.health) if options.health else None
        threads = options.concurrency * len(self._queue_names)
        setup = messages.Setup(source, threads, measures_runs=bool(options.metrics))
        metrics = Metrics(self._meter(), app.registry)
        self._processes = ProcessPool(setup, options, metrics.observe)
        self._state = WorkerState(app.registry, self._store, self._processes, metrics)
        outboxes = (app.aio.outbox, app.aio.session_outbox)
        self._relays = [Relay(outbox, self._state) for outbox in outboxes if outbox]

    def stop(self) -> None:
        """Begin the grace period. A second call ends it."""
        grace = 0 if self._state.is_stopping else self._options.grace
        self._state.stop_by = min(self._state.stop_by, time.monotonic() + grace)

    async def serve(self) -> None:
        supervising = asyncio.create_task(self._supervise())
        serving = asyncio.create_task(self._start_poll_and_stop())
        try:
            # If the supervisor's loop fails, timeouts and heartbeats stop, so the worker must end
            # at once.
            done, _ = await asyncio.wait(
                [supervising, serving], return_when=asyncio.FIRST_COMPLETED
            )
            done.pop().result()
        finally:
            supervising.cancel()
            await self._processes.close()
        if self._processes.failure:
            raise self._processes.failure

    async def _supervise(self) -> None:
        """Run the supervisor's loop, which looks after the job processes and sends heartbeats."""
        state, limit = self._state, self._options.time_limit
        while True:
            await self._processes.supervise(is_stopping=state.is_stopping)
            now = time.monotonic()
            for task in state.tasks:
                task.supervise(now)
            is_over = limit is not None and now > self._began + limit
            if (is_over or self._processes.failure) and not state.is_stopping:
                self.stop()
            self._publish_health(now)
            await asyncio.sleep(_TICK if state.tasks else _IDLE_TICK)

    def _publish_health(self, now: float) -> None:
        answered_at = self._state.server.answered_at
        self._state.metrics.note_contact(answered_at)
        if self._health_server:
            self._health_server.health = Health(
                at=now,
                server_answered_at=answered_at,
                is_polling=self._is_polling,
                has_job_process=self._processes.takes_work,
                is_stopping=self._state.is_stopping,
            )

    async def _start_poll_and_stop(self) -> None:
        client = await self._wait_for_server()
        while not self._processes.is_ready and not self._state.is_stopping:
            await asyncio.sleep(0.02)
        if client is None or self._state.is_stopping:
            return
        queues = [await self._served_queue(name) for name in self._queue_names]
        for_queues = [
            pollers.for_queue(client, self._app.name, queue, self._activity_for(self._state, queue))
            for queue in queues
        ]
        purposes = (names.NEW_AGENTS, names.AGENTS)
        for_agents = [pollers.for_agents(client, self._state, one) for one in purposes]
        polling = [asyncio.create_task(poller.run()) for poller in for_queues + for_agents]
        self._is_polling = True
        # Decoding a large pack sets off the garbage collector, which need not look at our imports.
        gc.freeze()
        log.info("worker of %s serves %s", self._app.name, ", ".join(self._queue_names))
        following = asyncio.create_task(follow_pauses(self._state, queues))
        redelivering = asyncio.create_task(
            keep_redelivering(self._store.server, self._app.name, self._queue_names)
        )
        await self._wait_until_stopping(polling)
        following.cancel()
        redelivering.cancel()
        if self._applying:
            self._applying.cancel()
        log.info("worker stops; its runs have %g s to end", self._options.grace)
        await self._shut_down(for_queues)
        # These stop last, so that the agents' workflows get the reports of the last runs.
        await self._shut_down(for_agents)
        await asyncio.gather(*self._state.background)
        await asyncio.gather(*(queue.close() for queue in queues))
        for poller in polling:
            if poller.done() and (error := poller.exception()):
                raise UnavailableError(f"the worker failed: {error.__cause__ or error}") from error

    def _meter(self) -> MetricMeter:
        if not self._options.metrics:
            self._store.server.runtime = new_runtime(TelemetryConfig())
            return MetricMeter.noop
        runtime = self._store.server.runtime = runtime_serving(self._options.metrics)
        return runtime.metric_meter

    async def _wait_for_server(self) -> Client | None:
        """Connect, and apply the declared schedules. Return None if we were stopped first."""
        said = None
        while not self._state.is_stopping:
            try:
                await clocks.measure(self._store.server, self._app.name)
                await state_attribute.is_registered(self._store.server, patience=5)
                await self._apply_pauses()
                await self._apply_declarations_now_or_later()
                async with self._store.server.asking() as client:
                    return client
            except UnavailableError as error:
                if self._options.drain:
                    raise
                if str(error) != said:
                    said = str(error)
                    log.warning("waiting for the server: %s", said)
                await asyncio.sleep(0.5)
        if said and self._options.time_limit is not None:
            raise UnavailableError(said)
        return None

    async def _apply_declarations_now_or_later(self) -> None:
        """Temporal may be unable to describe a schedule for minutes after an overload.

        That must not keep the worker from all its other work.
        """
        try:
            await self._apply_declarations()
        except UnavailableError as error:
            if self._options.drain:
                raise
            log.warning("the declared schedules will be stored later: %s", error)
            self._applying = self._applying or asyncio.create_task(self._keep_applying())

    async def _keep_applying(self) -> None:
        while not self._state.is_stopping:
            try:
                await self._apply_declarations()
            except UnavailableError:
                await asyncio.sleep(_APPLY_AGAIN)
                continue
            except NextcallError as error:
                log.error("the declared schedules cannot be stored: %s", error)
            return

    async def _apply_declarations(self) -> None:
        registry = self._app.registry
        declared = tuple(name for one in registry.schedules for name in registry.names(one))
        stored = await self._store.scan(["cron"], Selection(names=declared)) if declared else []
        stored = [found for found in stored if ids.of(found.id).name in declared]
        for change in await sync(registry, self._store, stored=stored):
            log.info("schedule %s: %s (%s)", change.action, change.id, change.schedule)
        for call in registry.added_at_start:
            await self._app.aio.add(call)

    async def _apply_pauses(self) -> None:
        for name in self._queue_names:
            if task_queues.is_zero(await apply_pause(self._state, name)):
                log.warning("the queue %s is paused; `nextcall resume --queue` starts it", name)

    async def _served_queue(self, name: str) -> ServedQueue:
        queue = self._app.registry.queues.get(name, Queue(name))
        if queue != Queue(name):
            await self._store.server.require_standalone_activities("a queue's limits")
        capacity = Capacity(queue, self._options.concurrency, self._options.processes)
        return ServedQueue(self._app.name, capacity, self._store.server, self._processes)

    async def _wait_until_stopping(self, polling: list["asyncio.Task[None]"]) -> None:
        self._state.stay_for(1)
        while not self._state.is_stopping:
            failed, _ = await asyncio.wait(
                polling, timeout=_IDLE_TICK, return_when=asyncio.FIRST_COMPLETED
            )
            await self._store.sync_clock()
            is_done = bool(failed) or (self._options.drain and await self._is_drained())
            if is_done and not self._state.is_stopping:
                self.stop()

    async def _is_drained(self) -> bool:
        def is_idle() -> bool:
            is_relaying = not all(relay.has_made_a_pass for relay in self._relays)
            is_quiet = time.monotonic() > self._state.busy_until + _QUIET
            return is_quiet and not is_relaying and not self._state.tasks

        with suppress(UnavailableError):
            server, app = self._store.server, self._app.name
            if is_idle() and not await task_queues.has_backlog(server, app, self._queue_names):
                return is_idle()
        return False

    async def _shut_down(self, some_pollers: list[sdk.Worker]) -> None:
        """Stop the pollers, and wait only while tasks are still ending.

        With the server gone, the SDK would wait for ever.
        """
        closing = asyncio.gather(*(poller.shutdown() for poller in some_pollers))
        quiet_since = time.monotonic()
        while not closing.done() and time.monotonic() < quiet_since + 3:
            await asyncio.wait([closing], timeout=_TICK)
            if self._state.tasks and time.monotonic() < self._state.stop_by + 10:
                quiet_since = time.monotonic()
        if not closing.done():
            asyncio.get_running_loop().set_exception_handler(_ignore_abandoned_tasks)


def _ignore_abandoned_tasks(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """The SDK's tasks cannot be cancelled, and asyncio would log an error for each as we exit."""
    if "task" not in context:
        loop.default_exception_handler(context)
