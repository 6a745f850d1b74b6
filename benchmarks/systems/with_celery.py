"""Celery: JSON, no results, no events, and a deep prefetch."""

import sys

from celery import Celery, Task

from benchmarks.systems.job import BACKOFF, REDIS, append, due, fail_once, send

app = Celery("bench", broker=REDIS)
app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=128, broker_pool_limit=16)


@app.task(name="work")
def work(n: int) -> None:
    append()


@app.task(name="flaky", bind=True, autoretry_for=[ConnectionError], default_retry_delay=BACKOFF)
def flaky(task: Task, n: int) -> None:
    fail_once(n, is_first=not task.request.retries)


if __name__ == "__main__":
    how, count = sys.argv[1], int(sys.argv[2])
    special = {"flaky": flaky.delay, "delayed": lambda n: work.apply_async([n], eta=due())}
    send(special.get(how, work.delay), count, 16 if how == "threads" else 1)
