"""The threads that run jobs after a response. What they cannot run goes to its queue."""

import asyncio
import atexit
import random
import signal
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from nextcall.app import App
from nextcall.base.clock import clock
from nextcall.base.log import log
from nextcall.base.loops import PerProcess
from nextcall.declaring.job_steps import next_step
from nextcall.declaring.registry import Queue, Registry
from nextcall.declaring.settings import settings_for
from nextcall.facade.verbs import collecting
from nextcall.model.jobs.decisions import after_job
from nextcall.model.jobs.heartbeats import succeeded
from nextcall.model.jobs.record import JobRecord
from nextcall.model.outcomes import Outcome
from nextcall.model.views import show
from nextcall.model.views.entries import Entry
from nextcall.running import thread_locals
from nextcall.running.hooks import call_on_stop
from nextcall.running.run import Run, Runner
from nextcall.running.threads import ThreadPool
from nextcall.running.timeouts import TimeoutWatcher
from nextcall.web.overflow import Overflow
from nextcall.web.pauses import Pauses
from nextcall.web.startup import Lifespan

THREADS = 4
# At most this many jobs wait for a thread. Any more go to their queues.
WAITING = 100
# At a shutdown, the running jobs get this long to end.
_GRACE = 5.0


class _Request:
    """The jobs of one request that have not begun. One thread runs them, in order of priority."""

    def __init__(self, jobs: list[JobRecord]) -> None:
        self.jobs = jobs
        self.has_thread = False


class Pool:
    """Runs one app's `after_response` jobs on a few threads of the web process."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._changed = threading.Condition(threading.RLock())  # A signal handler takes it too.
        self._requests: set[_Request] = set()
        self._running: dict[Run, JobRecord] = {}
        self._is_closed = False
        self._threads = ThreadPool(THREADS, "nextcall-web")
        self._watcher = TimeoutWatcher()
        self._overflow = Overflow(app, self._call_hooks)
        self._pauses = Pauses(app)
        self._lifespan = Lifespan(app)
        atexit.register(self.close)

    def submit(self, jobs: list[JobRecord]) -> None:
        with self._changed:
            waiting = sum(len(one.jobs) for one in self._requests if not one.has_thread)
            room = 0 if self._is_closed else max(WAITING - waiting, 0)
            here = sorted(filter(self._runs_here, jobs), key=lambda job: job.priority)[:room]
            staying = {job.id for job in here}
            for job in jobs:
                if job.id not in staying:
                    self._overflow.send(job)
            if here:
                self._requests.add(request := _Request(here))
                self._threads.submit(partial(self._serve, request))
        if self._is_closed:
            self._overflow.flush()

    def _runs_here(self, job: JobRecord) -> bool:
        """Whether the job can run in this process.

        Only a worker can honour a key, a delay, a queue's limits or `isolated`.
        """
        registry, unlimited = self._app.registry, Queue(job.queue)
        if not job.packable or registry.find(job.name) is None:
            return False
        is_free = registry.queues.get(job.queue, unlimited) == unlimited
        return is_free and not settings_for(registry, job).isolated

    def _serve(self, request: _Request) -> None:
        request.has_thread = True
        try:
            while request.jobs:
                self._run_next(self._lifespan.runner(), request)
        except BaseException:
            log.exception("cannot run jobs in this process; they go to their queues")
        with self._changed:
            self._queue_the_rest(request)
            self._requests.remove(request)
            self._changed.notify_all()

    def _call_hooks(self, entries: Iterable[Entry]) -> None:
        if self._app.registry.on_stop:
            call_on_stop(self._lifespan.runner(), entries)

    def _run_next(self, runner: Runner, request: _Request) -> None:
        one_of_each = {(job.queue, job.group): job for job in request.jobs.copy()}
        paused = {where for where, job in one_of_each.items() if self._pauses.holds(job)}
        with self._changed:
            if not request.jobs:
                return
            request.jobs.sort(key=lambda job: job.priority)
            job = request.jobs.pop(0)
            if (job.queue, job.group) in paused:
                self._overflow.send(job)
                return
            settings = settings_for(runner.registry, job)
            run = runner.for_job(job, job.items[0], settings)
            self._running[run] = job
        context = runner.context.new()
        context.run(collecting.set, partial(self._collect, request))
        outcome = _leaving_nothing(partial(self._watcher.execute, run, context))
        decision = after_job(job.attempts, outcome, settings, clock.now(), random.random())
        with self._changed:
            if self._running.pop(run, None) is None:  # A shutdown has queued it meanwhile.
                return
            if decision.step == "again":
                self._overflow.send(replace(job, attempts=decision.attempts), has_started=True)
            elif decision.step == "dead":
                dead = job.dead(decision.attempts, outcome.traceback, "")
                self._overflow.send(dead, has_started=True)
            elif outcome.next:
                step = next_step(runner.registry, job, [outcome], clock.now())
                self._overflow.send(step, has_started=True)
        if decision.step == "done" and not outcome.next:
            call_on_stop(runner, show.jobs(job, ended=succeeded(decision.attempts, outcome)))

    def _collect(self, request: _Request, registry: Registry, job: JobRecord) -> bool:
        """Take a job that one of the request's jobs has passed to `after_response`."""
        if self._app.is_in_transaction():
            return False  # The outbox takes it, since it must run only if that commits.
        with self._changed:
            is_open = not self._is_closed and request in self._requests
            has_room = is_open and len(request.jobs) < WAITING
            if takes := has_room and registry is self._app.registry and self._runs_here(job):
                request.jobs.append(job)
            return takes

    def _queue_the_rest(self, request: _Request) -> None:
        while request.jobs:
            self._overflow.send(request.jobs.pop(0))

    def close(self, grace: float = _GRACE) -> None:
        """Queue the waiting jobs, and give the running ones `grace` seconds.

        Those that are still running after that are queued too.
        """
        with self._changed:
            self._is_closed = True
            for request in self._requests:
                self._queue_the_rest(request)
            for run in self._running:
                run.current.stopping = True
            is_idle = self._changed.wait_for(lambda: not self._requests, grace)
            while self._running:
                self._overflow.send(self._running.popitem()[1], has_started=True)
        self._overflow.flush()
        if is_idle:
            self._lifespan.close()

    def reopen(self) -> None:
        """Accept jobs again, because a test client starts and stops the same site many times."""
        self._is_closed = False


def _leaving_nothing(execute: Callable[[], Outcome]) -> Outcome:
    """Execute a run, and keep what it stores in a `threading.local` from the next one."""
    if not thread_locals.are_greenlets():
        with thread_locals.ThreadLocals():
            return execute()
    greenlet = ThreadPool(1, "nextcall-web")
    try:
        return greenlet.call(execute).result()
    finally:
        greenlet.close(wait=False)


@cache
def _pools(app: App) -> PerProcess[Pool]:
    return PerProcess(lambda: Pool(app))


def pool_of(app: App) -> Pool:
    return _pools(app)()


def close_on_signals(app: App) -> None:
    """Close the pool on a stop signal, for an ASGI site with no lifespan.

    uvicorn exits by that signal, so `atexit` never runs.
    """
    loop = asyncio._get_running_loop()

    def close_and_call(theirs: Callable[[], object]) -> None:
        pool_of(app).close(grace=2)
        if loop and loop.is_running():
            loop.call_soon_threadsafe(theirs)
        else:
            theirs()

    for number in (signal.SIGTERM, signal.SIGINT):
        theirs = signal.getsignal(number)
        if callable(theirs) and threading.current_thread() is threading.main_thread():

            def ours(*received: Any, theirs: Any = theirs) -> None:
                # A handler holds up the site's loop, which the running jobs need in order to end.
                threading.Thread(target=close_and_call, args=[partial(theirs, *received)]).start()

            signal.signal(number, ours)


def close_before_default_termination(app: App) -> None:
    """Close the pool on SIGTERM, under a WSGI server that does not handle it, such as waitress.

    By default that signal ends the process at once, so `atexit` never runs.
    """

    def close_and_terminate(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        try:
            pool_of(app).close()
        finally:
            signal.raise_signal(signal.SIGTERM)

    is_unhandled = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    if is_unhandled and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, close_and_terminate)
