"""Middleware that gives `app.after_response` its request."""

from nextcall.web.asgi import ASGIMiddleware
from nextcall.web.wsgi import WSGIMiddleware

__all__ = ["ASGIMiddleware", "WSGIMiddleware"]
