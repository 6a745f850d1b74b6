"""The job that every system runs, and the ways to send it."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

FILE = os.environ.get("BENCH_FILE", "")
REDIS = os.environ.get("BENCH_REDIS", "")
NAME = os.environ.get("BENCH_NAME", "bench")
LINE = 18
# The wait before a retry, in seconds. The peers take whole numbers.
BACKOFF = 1


def append(wait: float = 0, file: str = FILE) -> None:
    """Append the time, as a line of LINE bytes."""
    if wait:
        time.sleep(wait)
    with open(file, "ab") as lines:
        lines.write(b"%.6f\n" % time.time())


def fail_once(n: int, *, is_first: bool) -> None:
    if is_first:
        raise ConnectionError(f"the provider refused job {n}")
    append()


def due() -> datetime:
    """When delayed jobs should run. The benchmark sets this far enough ahead to send them all."""
    return datetime.fromtimestamp(float(os.environ["BENCH_DUE"]), UTC)


def begin() -> None:
    print(time.time(), flush=True)


def send(one: Callable[[int], object], count: int, threads: int = 1) -> None:
    begin()
    with ThreadPoolExecutor(threads) as pool:
        shares = [range(first, count, threads) for first in range(threads)]
        list(pool.map(lambda share: sum(one(n) is None for n in share), shares))
    print(time.time())


def ping(one: Callable[[int], object], count: int) -> None:
    """Print the time of each send, and let the system go idle between them."""
    for n in range(count):
        time.sleep(0.15)
        begin()
        one(n)
