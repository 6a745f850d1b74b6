"""The `after_response` middleware for Django."""

import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync, iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.db.backends.base.base import BaseDatabaseWrapper as Connection
from django.http import HttpRequest

from nextcall.base.loops import hub
from nextcall.declaring.registry import Registry
from nextcall.model.jobs.record import JobRecord
from nextcall.web.django import get_app
from nextcall.web.django.transactions import (
    CommitHook,
    is_manual,
    open_transactions,
    run_hooks_of_finished_blocks,
)
from nextcall.web.pool import close_before_default_termination, close_on_signals
from nextcall.web.requests import HeldJobs
from nextcall.web.startup import site_of
from nextcall.web.wsgi import streamed


class _DjangoHeldJobs(HeldJobs):
    has_hooks = False

    def collect(self, registry: Registry, job: JobRecord) -> bool:
        """Hold a job. Inside a transaction, it is dropped if that rolls back."""
        transactions, collect = open_transactions(), super().collect
        if not transactions or registry is not self.app.registry:
            return collect(registry, job)
        if any(map(is_manual, transactions)):
            return False  # Django does not tell us of a manual commit, so the outbox takes it.
        uncommitted = set(transactions)

        def committed(connection: Connection) -> None:
            uncommitted.remove(connection)
            if not uncommitted and not collect(registry, job):
                hub().wait(self.app.aio.put(job))

        for connection in transactions:
            CommitHook(partial(committed, connection)).register(connection)
        self.has_hooks = True
        return True

    @contextmanager
    def collecting(self) -> Iterator[None]:
        with super().collecting():
            yield
            if self.has_hooks:
                run_hooks_of_finished_blocks()


class AfterResponseMiddleware:
    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self._get_response = get_response
        self._handles_shutdown = False
        site_of(get_app()).note_context()
        close_before_default_termination(get_app())
        if iscoroutinefunction(get_response):
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        if iscoroutinefunction(self):
            return self._call_async(request)
        if isinstance(request, ASGIRequest) and not self._handles_shutdown:
            # This runs it on the server's own thread, which is the only one that may set signal
            # handlers.
            async_to_sync(self._join_server)()
        with _holding() as held:
            return _finish_with(self._get_response(request), held)

    async def _call_async(self, request: HttpRequest) -> Any:
        await self._join_server()
        with _holding() as held:
            response = await self._get_response(request)
            if held.has_hooks:  # Only the thread of the request's sync code sees its connections.
                await sync_to_async(run_hooks_of_finished_blocks)()
            return _finish_with(response, held)

    async def _join_server(self) -> None:
        site_of(get_app()).note_loop()
        if not self._handles_shutdown:
            self._handles_shutdown = True
            close_on_signals(get_app())


@contextmanager
def _holding() -> Iterator[_DjangoHeldJobs]:
    held = _DjangoHeldJobs(get_app())
    try:
        with held.collecting():
            yield held
    except BaseException:  # Django cancels a request whose client has hung up.
        held.finish()
        raise


def _finish_with(response: Any, held: HeldJobs) -> Any:
    held.failed |= response.status_code >= 500
    if response.streaming and getattr(response, "file_to_stream", None) is None:
        stream = _streamed if response.is_async else streamed
        response.streaming_content = stream(response.streaming_content, held)
    # Django runs these when the server closes the response. It never closes one that an outer
    # middleware replaced, or that was cut off under ASGI; those finish when they are freed.
    response._resource_closers.append(weakref.finalize(response, held.finish))
    return response


async def _streamed(chunks: AsyncIterator[bytes], held: HeldJobs) -> AsyncIterator[bytes]:
    while True:
        with held.collecting():
            chunk = await anext(chunks, None)
        if chunk is None:
            return
        yield chunk
