"""The `after_response` middleware for FastAPI, Starlette and any other ASGI site."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from nextcall.app import App
from nextcall.web.pool import close_on_signals, pool_of
from nextcall.web.requests import HeldJobs
from nextcall.web.startup import site_of

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class ASGIMiddleware:
    def __init__(self, site: Callable[..., Awaitable[None]], app: App, /) -> None:
        self.site = site
        self.app = app
        self._handles_shutdown = False
        site_of(app).note_context()

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._request(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self._lifespan(scope, receive, send)
        else:
            await self.site(scope, receive, send)

    async def _request(self, scope: Message, receive: Receive, send: Send) -> None:
        if not self._handles_shutdown:
            self._handles_shutdown = True
            close_on_signals(self.app)
        site_of(self.app).note_loop()
        held, status = HeldJobs(self.app), 500

        async def watch(message: Message) -> None:
            nonlocal status
            status = message["status"] if message["type"] == "http.response.start" else status
            await send(message)

        try:
            with held.collecting():
                await self.site(scope, receive, watch)
        finally:
            held.failed |= status >= 500
            held.finish()

    async def _lifespan(self, scope: Message, receive: Receive, send: Send) -> None:
        async def watch() -> Message:
            message = await receive()
            if message["type"] == "lifespan.startup":
                self._handles_shutdown = True
                site_of(self.app).note_loop(has_lifespan=True)
                pool_of(self.app).reopen()
            else:  # Close the pool first, before the site closes resources that the jobs use.
                await asyncio.to_thread(pool_of(self.app).close)
            return message

        async def watch_answer(message: Message) -> None:
            if message["type"] == "lifespan.startup.complete":
                site_of(self.app).note_context()
            await send(message)

        await self.site(scope, watch, watch_answer)
