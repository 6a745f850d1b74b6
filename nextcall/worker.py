"""The worker process."""

import asyncio
import logging
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio import worker as sdk
from temporalio.client import Client

from nextcall.activities.delivery import Post, Site
from nextcall.activities.dispatch import Dispatcher
from nextcall.activities.hosting import hosting
from nextcall.activities.lanes import Lanes
from nextcall.activities.leases import Gate
from nextcall.activities.slots import POLLS, Slots
from nextcall.app import App
from nextcall.facade.sync import sync
from nextcall.log import log
from nextcall.loops import each, hub
from nextcall.metrics import Metrics, runtime_serving
from nextcall.model import ids, names
from nextcall.model.declarations import Queue
from nextcall.model.entries import Selection
from nextcall.model.errors import UnavailableError
from nextcall.model.outbox import Outbox
from nextcall.workflows.agent import AgentWorkflow
from nextcall.workflows.cron import CronWorkflow

# `--drain` leaves once it has been idle for this long, and no queue has a backlog.
_QUIET = 0.7
_RELAY = 2.0


@dataclass(frozen=True)
class Options:
    queues: Sequence[str] = ()
    concurrency: int = 16
    grace: float = 20
    time_limit: float | None = None
    drain: bool = False
    metrics: str | None = None


def run(app: App, options: Options) -> None:
    """Serve until SIGTERM, SIGINT, the time limit or, with `drain`, until nothing is due."""
    app.import_included()
    for declared in app.registry.all():
        declared.signature.prepare()
    server = app.temporal().server
    if options.metrics:
        server.runtime = runtime_serving(options.metrics)
    with hosting(app.registry, app.lifespan) as host:
        if server.runtime:
            host.observe = Metrics(server.runtime.metric_meter).observe
        worker = _Worker(app, Site(host, server), options)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: worker.stop())
        if app.outbox:
            worker.site.busy_until = math.inf  # `--drain` waits for the first round.
            threading.Thread(target=_relay, args=(app.outbox, worker.site), daemon=True).start()
        hub().wait(worker.serve())
        if worker.site.exit_by:
            _die()


def _relay(outbox: Outbox, site: Site) -> None:
    """Newer rows are left to their own commit, but for the first round: `--drain` has no second."""
    older_than = 0.0
    while site.stop_by is None:
        try:
            outbox.relay(older_than)
            older_than = _RELAY
        except Exception as error:
            log.warning("cannot relay the outbox: %s", error)
        if site.busy_until == math.inf:
            site.busy_until = time.monotonic() + 1
        time.sleep(_RELAY)


def _die() -> None:
    """A thread cannot be killed, and its job is about to start elsewhere."""
    log.warning("a run would not end; leaving without closing the lifespan")
    logging.shutdown()
    sys.stdout.flush()
    os._exit(0)


class _Worker:
    def __init__(self, app: App, site: Site, options: Options) -> None:
        self.site = site
        self._app = app
        self._options = options
        self._store = app.temporal()
        self._queues = list(dict.fromkeys(options.queues or app.registry.queue_names()))
        self._began = time.monotonic()

    def stop(self) -> None:
        """Begin the grace period. A second call ends it."""
        first = self.site.stop_by is None
        self.site.stop_by = time.monotonic() + (self._options.grace if first else 0)

    def _goes_on(self) -> bool:
        limit = self._options.time_limit
        if (
            self.site.stop_by is None
            and limit is not None
            and time.monotonic() > self._began + limit
        ):
            self.stop()
        return self.site.stop_by is None

    async def serve(self) -> None:
        client = await self._prepare()
        if client is None:
            return
        posts = [await self._post(name) for name in self._queues]
        workers = [self._for_queue(client, post) for post in posts]
        workers += [self._for_agents(client, name) for name in (names.NEW_AGENTS, names.AGENTS)]
        running = [asyncio.create_task(worker.run()) for worker in workers]
        log.info("worker of %s serves %s", self._app.name, ", ".join(self._queues))
        self.site.busy_until = max(self.site.busy_until, time.monotonic() + 1)
        while self._goes_on():
            failed, _ = await asyncio.wait(
                running, timeout=0.2, return_when=asyncio.FIRST_COMPLETED
            )
            if failed or (self._options.drain and await self._is_drained()):
                self.stop()
        log.info("worker stops; its runs have %g s to end", self._options.grace)
        await self._shut_down(workers[: len(posts)], workers[len(posts) :])
        if self.site.exit_by:
            return
        await asyncio.gather(*self.site.telling)
        await each([post.gate for post in posts if post.gate], Gate.close)
        for task in running:
            if task.done() and (error := task.exception()):
                raise UnavailableError(f"the worker failed: {error.__cause__ or error}") from error

    async def _prepare(self) -> Client | None:
        """Wait for the server, and apply the declared schedules."""
        said = None
        while self._goes_on():
            try:
                await self.site.server.has_queues()
                await self._sync()
                async with self.site.server.asking() as client:
                    return client
            except UnavailableError as error:
                if self._options.drain:
                    raise
                if str(error) != said:
                    log.warning("waiting for the server: %s", said := str(error))
                await asyncio.sleep(0.5)
        if said and self._options.time_limit is not None:
            raise UnavailableError(said)
        return None

    async def _sync(self) -> None:
        registry = self._app.registry
        declared = tuple(name for one in registry.schedules for name in registry.names(one))
        stored = await self._store.scan(["cron"], Selection(names=declared)) if declared else []
        for change in await sync(registry, self._store, stored=stored):
            log.info("schedule %s: %s (%s)", change.action, change.id, change.schedule)
        for call in registry.added_at_start:
            await self._app.aio.add(call)

    async def _post(self, name: str) -> Post:
        queue = self._app.registry.queues.get(name, Queue(name))
        size, gate = self._options.concurrency, None
        if queue.limit or queue.limit_per_group:
            await self.site.server.need_queues("a queue's limits")
            gate = Gate(self.site.server, self._app.name, queue)
        slots = Slots(min(size, (queue.limit or size) + 1))
        return Post(self.site, queue, Lanes(size, f"nextcall-{name}"), slots, gate)

    def _for_queue(self, client: Client, post: Post) -> sdk.Worker:
        few = sdk.FixedSizeSlotSupplier(20)
        return sdk.Worker(
            client,
            task_queue=ids.task_queue(self._app.name, post.queue.name),
            activities=[Dispatcher(post).run],
            workflows=[CronWorkflow],
            workflow_runner=sdk.UnsandboxedWorkflowRunner(),
            # A firing has two workflow tasks, and after a crash a sticky queue would delay one.
            max_cached_workflows=0,
            tuner=sdk.WorkerTuner.create_composite(
                workflow_supplier=few,
                activity_supplier=post.slots,
                local_activity_supplier=few,
                nexus_supplier=few,
            ),
            workflow_task_poller_behavior=sdk.PollerBehaviorSimpleMaximum(2),
            activity_task_poller_behavior=sdk.PollerBehaviorSimpleMaximum(POLLS),
            max_task_queue_activities_per_second=post.queue.rate,
            max_heartbeat_throttle_interval=timedelta(seconds=1),
            # Runs are interrupted by our own clock, which a second signal can move.
            graceful_shutdown_timeout=timedelta(seconds=self._options.grace + 60),
        )

    def _for_agents(self, client: Client, purpose: str) -> sdk.Worker:
        return sdk.Worker(
            client,
            task_queue=ids.own_queue(self._app.name, purpose),
            workflows=[AgentWorkflow],
            # The workflows are ours and import only `model`; the sandbox would halve their speed.
            workflow_runner=sdk.UnsandboxedWorkflowRunner(),
            max_concurrent_workflow_tasks=20,
            max_cached_workflows=400 if purpose == names.NEW_AGENTS else 1000,
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
            nonsticky_to_sticky_poll_ratio=0.4,
        )

    async def _is_drained(self) -> bool:
        def idle() -> bool:
            return not self.site.active and time.monotonic() > self.site.busy_until + _QUIET

        with suppress(UnavailableError):
            if idle() and not await self._store.agents_waiting():
                queues = await each(self._queues, self._store.queue)
                return idle() and not any(queue.backlog for queue in queues)
        return False

    async def _shut_down(self, for_queues: list[sdk.Worker], for_agents: list[sdk.Worker]) -> None:
        """Agents' workflows go last, to take in the reports of the last runs."""
        for workers in (for_queues, for_agents):
            closing = asyncio.gather(*(worker.shutdown() for worker in workers))
            # With the server gone, the SDK would wait for it without end.
            quiet_since = time.monotonic()
            while not closing.done() and time.monotonic() < quiet_since + 3:
                await asyncio.wait([closing], timeout=0.1)
                if self.site.exit_by and time.monotonic() > self.site.exit_by:
                    return
                assert self.site.stop_by is not None
                if self.site.active and time.monotonic() < self.site.stop_by + 10:
                    quiet_since = time.monotonic()
