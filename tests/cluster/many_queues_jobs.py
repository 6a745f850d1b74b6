"""A service with many queues, whose workers note each request that counts as a list call."""

import time

from tests.cluster.list_calls import note_list_calls
from tests.kit import make_app, note, setting

QUEUES = [f"queue-{n}" for n in range(setting("queues"))]

app = make_app()
for queue in QUEUES:
    app.queue(queue, **setting("limits", {}))
note_list_calls()


@app.job
def work(n: int):
    note("work", n)


@app.job
def slow(queue: str):
    time.sleep(0.3)
    note("slow", queue)
