"""Celery: JSON, no results, no events, and a deep prefetch."""

import sys

from celery import Celery

from benchmarks.systems.job import REDIS, append, send

app = Celery("bench", broker=REDIS)
app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=128, broker_pool_limit=16)


@app.task(name="work")
def work(n: int) -> None:
    append()


if __name__ == "__main__":
    send(work.delay, int(sys.argv[2]), 16 if sys.argv[1] == "threads" else 1)
