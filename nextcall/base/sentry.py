"""Keeps jobs' arguments out of the events that Sentry makes of our log records.

By default Sentry sends the variables of every frame, which hold the arguments both in the job's
function and in our own code. Its option against that covers the whole program, and has another name
in each major version.
"""

import sys
from functools import cache
from typing import Any


def hide_variables_from_sentry() -> None:
    """Call this before a record is handled, since an app may import Sentry at any time."""
    if add := getattr(sys.modules.get("sentry_sdk.scope"), "add_global_event_processor", None):
        _register_once(add)


@cache
def _register_once(add_processor: Any) -> None:
    add_processor(_without_variables)


def _without_variables(event: dict[str, Any], hint: object) -> dict[str, Any]:
    if event.get("logger") != "nextcall":
        return event
    for exception in event.get("exception", {}).get("values", ()):
        for frame in exception.get("stacktrace", {}).get("frames", ()):
            frame.pop("vars", None)
    # Without this key, Sentry would go on to attach our own stack, with its variables.
    event["threads"] = {"values": []}
    # A query's parameters may hold the arguments too, and those of the outbox's INSERT always do.
    crumbs = event.get("breadcrumbs", {}).get("values", [])
    for place, crumb in enumerate(crumbs):
        if "db.params" in (data := crumb.get("data") or {}):
            # The program's own events share the breadcrumb, so we change a copy.
            crumbs[place] = {**crumb, "data": {**data, "db.params": None}}
    return event
