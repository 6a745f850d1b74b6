"""The `after_response` middleware for Flask and any other WSGI site."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from nextcall.app import App
from nextcall.web.pool import close_before_default_termination
from nextcall.web.requests import HeldJobs
from nextcall.web.startup import site_of


class WSGIMiddleware:
    def __init__(self, site: WSGIApplication, app: App, /) -> None:
        self.site = site
        self.app = app
        site_of(app).note_context()
        close_before_default_termination(app)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        held = HeldJobs(self.app)

        def watch(status: str, *rest: Any, **named: Any) -> Callable[[bytes], object]:
            held.failed |= status.startswith("5")
            return start_response(status, *rest, **named)

        with held.collecting():
            body = self.site(environ, watch)
        wrapper = environ.get("wsgi.file_wrapper")
        if isinstance(wrapper, type) and isinstance(body, wrapper) and not held.jobs:
            held.finish()
            return body  # The server sends a file faster if it gets its own wrapper back.
        return _Body(body, held)


def streamed(chunks: Iterable[bytes], held: HeldJobs) -> Iterator[bytes]:
    """Yield a streamed body's chunks.

    They are made after the site has returned, and that code may call `after_response` too.
    """
    with held.collecting():
        source = iter(chunks)
    while True:
        with held.collecting():
            chunk = next(source, None)
        if chunk is None:
            return
        yield chunk


class _Body:
    def __init__(self, body: Iterable[bytes], held: HeldJobs) -> None:
        self._body = body
        self._held = held

    def __iter__(self) -> Iterator[bytes]:
        yield from streamed(self._body, self._held)
        # The server has taken the last chunk. Some callers, like Flask's test client, never close.
        self._held.finish()

    def close(self) -> None:
        """The server calls this once it has sent the last byte, or the client has gone."""
        try:
            with self._held.collecting():
                getattr(self._body, "close", lambda: None)()
        finally:
            self._held.finish()
