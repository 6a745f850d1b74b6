"""Makes sure that a job never gets a stale database connection."""

import threading
from weakref import WeakKeyDictionary

from asgiref.sync import ThreadSensitiveContext, sync_to_async
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper as Connection

# A thread's locals are cleared after each run. Its persistent connections wait here for the next.
_between_runs: WeakKeyDictionary[threading.Thread, list[Connection]] = WeakKeyDictionary()


def refresh(*, ping: bool) -> None:
    """Close this thread's stale connections.

    Django does that around a request, but pings only if CONN_HEALTH_CHECKS is on.
    """
    for connection in connections.all(initialized_only=True):
        # Leave a connection in a transaction alone, because a test's transaction spans its jobs.
        if connection.connection is not None and not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()
            if ping and connection.connection is not None and not connection.is_usable():
                connection.close()


class FreshConnections:
    def __enter__(self) -> None:
        present = {connection.alias for connection in connections.all(initialized_only=True)}
        for connection in _between_runs.pop(threading.current_thread(), []):
            if connection.alias not in present:
                connections[connection.alias] = connection
        refresh(ping=True)

    def __exit__(self, *error: object) -> None:
        refresh(ping=False)
        _between_runs[threading.current_thread()] = [
            one for one in connections.all(initialized_only=True) if not one.in_atomic_block
        ]

    async def __aenter__(self) -> None:
        """Give the job's queries a thread and a connection of their own, as for an async view."""
        self._thread = ThreadSensitiveContext()
        await self._thread.__aenter__()  # type: ignore[no-untyped-call]

    async def __aexit__(self, *error: object) -> None:
        try:
            await sync_to_async(connections.close_all)()
        finally:
            await self._thread.__aexit__(None, None, None)  # type: ignore[no-untyped-call]
