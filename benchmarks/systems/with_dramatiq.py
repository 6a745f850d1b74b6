"""Dramatiq, with its default middleware and no results."""

import os
import sys
import time

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import CurrentMessage

from benchmarks.systems.job import BACKOFF, REDIS, append, due, fail_once, send

dramatiq.set_broker(RedisBroker(url=REDIS))
if os.environ.get("BENCH_FLAKY"):  # Only with this can a job tell which attempt it is.
    dramatiq.get_broker().add_middleware(CurrentMessage())


@dramatiq.actor(actor_name="work")
def work(n: int) -> None:
    append()


@dramatiq.actor(actor_name="flaky", min_backoff=1000 * BACKOFF, max_backoff=1000 * BACKOFF)
def flaky(n: int) -> None:
    fail_once(n, is_first=not CurrentMessage.get_current_message().options.get("retries"))


def send_delayed(n: int) -> None:
    work.send_with_options(args=(n,), delay=round(1000 * (due().timestamp() - time.time())))


if __name__ == "__main__":
    special = {"flaky": flaky.send, "delayed": send_delayed}
    send(special.get(sys.argv[1], work.send), int(sys.argv[2]))
