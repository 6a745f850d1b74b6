"""What a web process's jobs start from: its context variables, its event loop and the lifespan."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from contextvars import Context
from functools import cache
from typing import TypeVar

from nextcall.app import App
from nextcall.running.contexts import StartupContext
from nextcall.running.event_loops import SiteLoop
from nextcall.running.lifespan import hold_lifespan
from nextcall.running.run import Runner
from nextcall.running.threads import ThreadPool

_T = TypeVar("_T")


class Site:
    """What the middleware has learned about the site. A forked process inherits it."""

    def __init__(self) -> None:
        self.context: StartupContext = Context().run(StartupContext)
        self._loop: SiteLoop | None = None

    @property
    def loop(self) -> SiteLoop | None:
        """The event loop of an ASGI site, for as long as it runs."""
        return self._loop if self._loop and self._loop.loop.is_running() else None

    def note_context(self) -> None:
        """Call this as the site starts, before a request can have set any context variable."""
        self.context = StartupContext()

    def note_loop(self, *, has_lifespan: bool = False) -> None:
        """Take the running event loop as the site's, if it is a lasting one.

        A test client may make a loop on another thread for each request, and end it at once.
        """
        is_lasting = has_lifespan or threading.current_thread() is threading.main_thread()
        if is_lasting and not self.loop:
            with suppress(RuntimeError):  # The server uses Trio.
                self._loop = SiteLoop(asyncio.get_running_loop())


@cache
def site_of(app: App) -> Site:
    return Site()


class Lifespan:
    """Enters the app's lifespan when a job first needs it.

    It has a thread of its own, so that no job shares what it keeps in a `threading.local`.
    """

    def __init__(self, app: App) -> None:
        self._app = app
        self._site = site_of(app)
        self._thread = ThreadPool(1, "nextcall-lifespan")
        self._stack = ExitStack()
        self._changing = threading.RLock()
        self._runner: Runner | None = None
        # The context and the site's loop in which the lifespan was entered.
        self._context = Context()
        self._loop: SiteLoop | None = None

    def runner(self) -> Runner:
        with self._changing:
            if self._loop and self._loop is not self._site.loop:
                self.close()  # What it made is of no use on another loop.
            if self._runner is None:
                self._context, self._loop = self._site.context.new(), self._site.loop
                held = hold_lifespan(self._app.registry, self._app.lifespan, self._loop)
                self._runner = self._call(lambda: self._stack.enter_context(held))
            return self._runner

    def close(self) -> None:
        with self._changing, suppress(Exception):
            if self._runner:
                self._runner = None
                self._call(self._stack.close)

    def _call(self, function: Callable[[], _T]) -> _T:
        return self._thread.call(lambda: self._context.run(function)).result()
