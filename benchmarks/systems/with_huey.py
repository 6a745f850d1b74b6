"""Huey: blocking reads, and no results."""

import sys

from huey import RedisHuey

from benchmarks.systems.job import REDIS, append, send

huey = RedisHuey("bench", url=REDIS, results=False, blocking=True)


@huey.task()
def work(n: int) -> None:
    append()


if __name__ == "__main__":
    # Huey names a task by its module, which must not be __main__.
    from benchmarks.systems.with_huey import work as named

    send(named, int(sys.argv[2]))
