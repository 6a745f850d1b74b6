"""The threads that run jobs after a response. What they cannot run goes to its queue."""

import asyncio
import atexit
import contextvars
import random
import signal
import threading
import time
from collections import deque
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from typing import Any

from nextcall.activities.hosting import hosting, tell_stopped
from nextcall.activities.run import Host, Run
from nextcall.app import App
from nextcall.facade.verbs import collecting
from nextcall.log import log
from nextcall.loops import PerProcess, hub
from nextcall.model.declarations import Queue, Registry
from nextcall.model.errors import UnavailableError
from nextcall.model.jobs import Attempts, JobRecord, succeeded
from nextcall.model.options import Settings

THREADS = 4
WAITING = 100
# At shutdown: for the jobs that are running, and then for Temporal to take the rest.
_GRACE = 5.0
_STORING = 10.0


class Pool:
    def __init__(self, app: App) -> None:
        self._app = app
        self._changed = threading.Condition(threading.RLock())  # A signal handler takes it too.
        # The jobs of each request, which one thread runs in order of priority.
        self._waiting: deque[list[JobRecord]] = deque()
        self._taken: dict[int, list[JobRecord]] = {}
        self._running: dict[Run, JobRecord] = {}
        self._storing: set[Future[None]] = set()
        self._closed = False
        self._threads = 0
        self._lifespan = ExitStack()
        self._starting = threading.Lock()
        self._host: Host | None = None
        atexit.register(self.close)

    def submit(self, jobs: list[JobRecord]) -> None:
        if self._app.memory:
            for job in jobs:
                hub().wait(self._app.aio.put(job))
            return
        with self._changed:
            room = 0 if self._closed else WAITING - sum(map(len, self._waiting))
            jobs.sort(key=lambda job: (not self._runs_here(job), job.priority))
            here = [job for job in jobs[: max(room, 0)] if self._runs_here(job)]
            if here:
                self._waiting.append(here)
                self._grow()
                self._changed.notify_all()
            for job in jobs[len(here) :]:
                self._store(job)
        if self._closed:
            wait(list(self._storing), _STORING)

    def _runs_here(self, job: JobRecord) -> bool:
        """Only a queue can honour a key, a delay or a limit."""
        registry, unlimited = self._app.registry, Queue(job.queue)
        free = registry.queues.get(job.queue, unlimited) == unlimited
        return free and job.packable and registry.find(job.name) is not None

    def _grow(self) -> None:
        if not self._threads:
            threading.Thread(target=self._watch, name="nextcall-watch", daemon=True).start()
        if self._threads < min(THREADS, len(self._taken) + len(self._waiting)):
            self._threads += 1
            threading.Thread(target=self._serve, name="nextcall-web", daemon=True).start()

    def _watch(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._running)
                for run in self._running:
                    run.watch()
            time.sleep(0.2)

    def _serve(self) -> None:
        me = threading.get_ident()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                jobs = self._taken[me] = self._waiting.popleft()
            try:
                host = self._hosted()
                while self._run_next(host, jobs):
                    pass
            except Exception:
                log.exception("cannot run jobs in this process; they go to their queues")
            with self._changed:
                while jobs:
                    self._store(jobs.pop(0))
                del self._taken[me]
                self._changed.notify_all()

    def _hosted(self) -> Host:
        with self._starting:
            if self._host is None:
                held = hosting(self._app.registry, self._app.lifespan)
                self._host = self._lifespan.enter_context(held)
        return self._host

    def _run_next(self, host: Host, jobs: list[JobRecord]) -> bool:
        with self._changed:
            if not jobs:
                return False
            jobs.sort(key=lambda job: job.priority)
            job = jobs.pop(0)
            settings = Settings.of(host.registry.options(job.name) | job.options)
            run = Run.of_job(host, job, job.items[0], settings)
            self._running[run] = job
            self._changed.notify_all()

        def collect(registry: Registry, more: JobRecord) -> bool:
            with self._changed:
                takes = registry is host.registry and self._runs_here(more)
                if takes := takes and not self._closed and len(jobs) < WAITING:
                    jobs.append(more)
                return takes

        context = contextvars.Context()
        context.run(collecting.set, collect)
        outcome = run.execute(context)
        if outcome.ending != "ok":
            attempts = Attempts().after(
                outcome, settings, run.started, time.time(), random.random()
            )
            dead = job.dead(attempts, outcome.traceback, "")
            job = dead if attempts.retry_at is None else replace(job, attempts=attempts)
        with self._changed:
            if self._running.pop(run, None) and outcome.ending != "ok":
                self._store(job)
        if outcome.ending == "ok" or job.death:
            ended = None if job.death else succeeded(Attempts(), outcome, run.started)
            tell_stopped(host.registry, job.entries(ended=ended))
        return True

    def _store(self, job: JobRecord) -> None:
        storing = asyncio.run_coroutine_threadsafe(self._put(job), hub().loop)
        self._storing.add(storing)
        storing.add_done_callback(self._storing.discard)

    async def _put(self, job: JobRecord) -> None:
        while True:
            try:
                await self._app.aio.put(job, pack=job.attempts == Attempts())
            except UnavailableError as error:
                log.warning("%s is held in memory until it can be queued: %s", job.id, error)
                await asyncio.sleep(2)
            except Exception:
                log.exception("%s cannot be queued, and is lost", job.id)
                return
            else:
                return

    def close(self, grace: float = _GRACE) -> None:
        """Queue what waits, give the running jobs a moment, and queue those that go on too."""
        with self._changed:
            self._closed = True
            for jobs in (*self._waiting, *self._taken.values()):
                while jobs:
                    self._store(jobs.pop(0))
            for run in self._running:
                run.current.stopping = True
            idle = self._changed.wait_for(lambda: not self._taken, grace)
            while self._running:
                self._store(self._running.popitem()[1])
        if late := wait(list(self._storing), _STORING).not_done:
            log.error("%d jobs are lost: Temporal did not take them before this exit", len(late))
        if idle:
            with self._starting, suppress(Exception):
                self._host = None
                self._lifespan.close()

    def reopen(self) -> None:
        """A test client starts and stops the same site many times."""
        self._closed = False


@cache
def _pools(app: App) -> PerProcess[Pool]:
    return PerProcess(lambda: Pool(app))


def pool_of(app: App) -> Pool:
    return _pools(app)()


def close_on_signals(app: App) -> None:
    """For an ASGI site with no lifespan: uvicorn ends by its signal, so `atexit` never runs."""
    for number in (signal.SIGTERM, signal.SIGINT):
        theirs = signal.getsignal(number)
        if callable(theirs) and threading.current_thread() is threading.main_thread():

            def ours(*received: Any, theirs: Any = theirs) -> None:
                pool_of(app).close(grace=2)
                theirs(*received)

            signal.signal(number, ours)
