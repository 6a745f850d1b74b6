"""Middleware that lets `app.after_response` run jobs once a request's response is sent."""

from nextcall.web.asgi import ASGIMiddleware
from nextcall.web.wsgi import WSGIMiddleware

__all__ = ["ASGIMiddleware", "WSGIMiddleware"]
