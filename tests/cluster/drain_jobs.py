"""A service with many queues, whose worker notes each request that counts as a list call."""

import time

from nextcall.client.server import Server
from tests.kit import is_open, make_app, note

QUEUES = [f"queue-{n}" for n in range(6)]

app = make_app()
for queue in QUEUES:
    app.queue(queue)


@app.job
def work(n: int):
    note("work", n)


def note_list_calls():
    rpc = Server.rpc

    async def noting(server, method, request, *args, **options):
        # Temporal Cloud counts a look at a task queue too. The development server does not.
        if method.startswith(("list_", "count_", "describe_task_queue")):
            note("list call", time.monotonic(), getattr(request, "report_stats", False))
        return await rpc(server, method, request, *args, **options)

    Server.rpc = noting


# The test opens this gate after its own import, so that only the worker is watched.
if is_open("watch"):
    note_list_calls()
