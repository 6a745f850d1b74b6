"""Dramatiq, with its default middleware and no results."""

import sys

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.systems.job import REDIS, append, send

dramatiq.set_broker(RedisBroker(url=REDIS))


@dramatiq.actor(actor_name="work")
def work(n: int) -> None:
    append()


if __name__ == "__main__":
    send(work.send, int(sys.argv[2]))
