"""Huey: blocking reads, and no results."""

import sys

from huey import RedisHuey
from huey.api import Task

from benchmarks.systems.job import BACKOFF, REDIS, append, due, fail_once, send

huey = RedisHuey("bench", url=REDIS, results=False, blocking=True)


@huey.task()
def work(n: int) -> None:
    append()


@huey.task(retries=1, retry_delay=BACKOFF, context=True)
def flaky(n: int, task: Task) -> None:
    fail_once(n, is_first=task.retries == 1)


if __name__ == "__main__":
    # Huey names a task by its module, which must not be __main__.
    from benchmarks.systems import with_huey as named

    special = {"flaky": named.flaky, "delayed": lambda n: named.work.schedule((n,), eta=due())}
    send(special.get(sys.argv[1], named.work), int(sys.argv[2]))
