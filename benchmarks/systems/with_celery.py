"""Celery: JSON, no results, no events, and a deep prefetch."""

import sys

from celery import Celery, Task

from benchmarks.systems import shop
from benchmarks.systems.job import BACKOFF, REDIS, append, due, fail_once, send

app = Celery("bench", broker=REDIS)
app.conf.update(task_ignore_result=True, worker_prefetch_multiplier=128, broker_pool_limit=16)


@app.task(name="work")
def work(n: int) -> None:
    append()


@app.task(name="flaky", bind=True, autoretry_for=[ConnectionError], default_retry_delay=BACKOFF)
def flaky(task: Task, n: int) -> None:
    fail_once(n, is_first=not task.request.retries)


@app.task(name="mail")
def mail(n: int) -> None:
    append()


@app.task(name="index")
def index(n: int) -> None:
    append()


def request(n: int, tenant: str) -> None:
    """The job is sent after the commit, so a crash in between loses it."""
    with shop.order_of(tenant):
        pass
    (work, mail, index)[n % 3].delay(n)


def main(how: str, count: int) -> None:
    if how == "site":
        if shop.ORM == "django":
            shop.set_up_django()
        shop.serve(request, count)
        return
    special = {"flaky": flaky.delay, "delayed": lambda n: work.apply_async([n], eta=due())}
    send(special.get(how, work.delay), count, 16 if how == "threads" else 1)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
