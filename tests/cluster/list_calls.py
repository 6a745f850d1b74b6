"""Counts list calls as Temporal Cloud does. No local server counts a look at a task queue."""

import time

from nextcall.client.server import Server
from tests.kit import is_open, note


def note_list_calls():
    """Note each one, in the processes that start once the test has opened the gate "watch"."""
    rpc = Server.rpc

    async def noting(server, method, request, *args, **options):
        if method.startswith(("list_", "count_", "describe_task_queue")):
            note("list call", time.monotonic(), getattr(request, "report_stats", False))
        return await rpc(server, method, request, *args, **options)

    if is_open("watch"):
        Server.rpc = noting
