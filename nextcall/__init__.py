"""Background jobs for Python services, on Temporal."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nextcall.app import App
    from nextcall.model.calls import Call
    from nextcall.model.current import current
    from nextcall.model.entries import Entry
    from nextcall.model.errors import (
        InvalidError,
        JobError,
        NextcallError,
        NotFoundError,
        PartlyAddedError,
        ThrottledError,
        UnavailableError,
        WaitTimeoutError,
    )
    from nextcall.model.outcomes import Fatal, Interrupted, Retry
    from nextcall.model.runs import Ran

__all__ = [
    "App",
    "Call",
    "Entry",
    "Fatal",
    "Interrupted",
    "InvalidError",
    "JobError",
    "NextcallError",
    "NotFoundError",
    "PartlyAddedError",
    "Ran",
    "Retry",
    "ThrottledError",
    "UnavailableError",
    "WaitTimeoutError",
    "current",
]

# Names load on first use, so that `nextcall --help` does not wait for pydantic.
_HOMES = dict.fromkeys(__all__, "model.errors") | {
    "App": "app",
    "Call": "model.calls",
    "Entry": "model.entries",
    "Fatal": "model.outcomes",
    "Interrupted": "model.outcomes",
    "Ran": "model.runs",
    "Retry": "model.outcomes",
    "current": "model.current",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'nextcall' has no attribute {name!r}")
        return getattr(import_module(f"nextcall.{_HOMES[name]}"), name)
