"""Tells from Temporal's description of an activity which worker holds it, if any."""

from typing import Any

from temporalio.api.enums.v1 import PendingActivityState

from nextcall.client.timestamps import unix_seconds
from nextcall.model.views.found import Found

# An activity is in one of these states while a worker holds it.
HELD = (
    PendingActivityState.PENDING_ACTIVITY_STATE_STARTED,
    PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED,
)


def is_held(activity: Any) -> bool:
    return activity.state in HELD


def note_holder(found: Found, activity: Any) -> None:
    """`activity` is Temporal's description of the activity that runs the entries, or None."""
    if activity is not None:
        found.note_holder(unix_seconds(activity.last_started_time), activity.last_worker_identity)
