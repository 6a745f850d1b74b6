"""Finds the run that some code is part of."""

from contextvars import ContextVar

from nextcall.base.errors import NextcallError
from nextcall.model.current import Current

running: ContextVar[Current | None] = ContextVar("nextcall.running", default=None)


def current() -> Current:
    """Return the run that this code is part of."""
    run = running.get()
    if run is None:
        raise NextcallError("current() works only inside a run; in a test, use app.testing()")
    return run
