"""Measures of jobs that fail, wait or die. Each measures once, and gives its figures by name."""

import asyncio
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from temporalio.api.workflowservice.v1 import (
    DescribeActivityExecutionRequest,
    ListActivityExecutionsRequest,
)
from temporalio.client import Client

from benchmarks.measures import JOB_RECORDS, PEERS, Figures
from benchmarks.rig import Rig, rig
from benchmarks.systems.job import BACKOFF

JOBS = 20_000
CRON_JOBS = 1000
RATE = 1000
LOW_RATES = (1, 5, 20, 100)

# How many seconds each system gets to start and to send its delayed jobs.
_LEAD = {"nextcall": 16, "huey": 18, "dramatiq": 24, "celery": 34}


@contextmanager
def beside_an_agent(how: str, figures: Figures, **variables: str) -> Iterator[Rig]:
    """A rig with an agent at `every="1s"` on another queue. Its worst lateness joins `figures`."""
    with rig("nextcall", variables=variables) as one:
        one.produce("metronome", 1)
        ticks = Path(f"{one.file}.ticks")
        _wait_until(ticks.exists)
        yield one
        ended = time.time()
        _wait_until(lambda: ticks.stat().st_mtime > ended)
        gaps = (b - a for a, b in pairwise(map(float, ticks.read_bytes().split())))
        figures[f"late while {how}"] = max(gaps) - 1


def _wait_until(condition: Callable[[], bool]) -> float:
    """The time when it held."""
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline, "the benchmark is stuck"
        time.sleep(0.2)
    return time.time()


def _wait_for_log(one: Rig, words: bytes) -> float:
    """The time when the workers have logged these words for every job."""
    with one.log.open("rb") as log:
        seen, unfinished = 0, b""

        def has_all() -> bool:
            nonlocal seen, unfinished
            lines, _, unfinished = (unfinished + log.read()).rpartition(b"\n")
            seen += lines.count(words)
            return seen >= JOBS

        return _wait_until(has_all)


def flaky_rate(one: Rig, how: str = "flaky") -> float:
    began = one.produce(how, JOBS)[0]
    return JOBS / (max(one.runs(JOBS)) - began - BACKOFF)


def flaky() -> Figures:
    figures: Figures = {}
    with beside_an_agent("flaky", figures) as one:
        figures["flaky"] = flaky_rate(one)
    return figures


def flaky_peers() -> Figures:
    def measure(peer: str) -> float:
        with rig(peer, variables={"BENCH_FLAKY": "1"}) as one:
            return flaky_rate(one)

    return {f"{peer} flaky": measure(peer) for peer in PEERS}


def _delayed_rate(one: Rig, due: float) -> float:
    assert one.produce("delayed", JOBS)[-1] < due, "the jobs were due before all were sent"
    return JOBS / (max(one.runs(JOBS)) - due)


def delayed() -> Figures:
    figures: Figures = {}
    due = time.time() + _LEAD["nextcall"]
    with beside_an_agent("delayed", figures, BENCH_DUE=str(due)) as one:
        figures["delayed"] = _delayed_rate(one, due)
    return figures


def delayed_peers() -> Figures:
    def measure(peer: str) -> float:
        due = time.time() + _LEAD[peer]
        with rig(peer, variables={"BENCH_DUE": str(due)}) as one:
            return _delayed_rate(one, due)

    return {f"{peer} delayed": measure(peer) for peer in PEERS}


def rated() -> Figures:
    figures: Figures = {}
    with beside_an_agent("rated", figures) as one:
        figures["rated"] = one.rate("rated", JOBS)
        runs = sorted(one.runs())
    in_a_second = (bisect_left(runs, at + 1) - place for place, at in enumerate(runs))
    return figures | {"busiest second": max(in_a_second)}


def low_rates() -> Figures:
    """The share of its rate that a busy queue reaches, from its first start to its last."""

    def measure(rate: int) -> float:
        with rig("nextcall", variables={"BENCH_RATE": str(rate)}) as one:
            one.produce("rated", JOBS)
            runs = sorted(one.runs(12 * rate))
            return (len(runs) - 1) / (runs[-1] - runs[0]) / rate

    return {f"share of {rate}/s": measure(rate) for rate in LOW_RATES}


def stored_bytes() -> Figures:
    """The bytes of all records that a queue with `limit=1` stores, for each job of 200 bytes."""

    async def count(port: int) -> int:
        service = (await Client.connect(f"127.0.0.1:{port}")).workflow_service
        listing = ListActivityExecutionsRequest(namespace="default", page_size=1000)
        listing.query, total = JOB_RECORDS, 0
        for listed in (await service.list_activity_executions(listing)).executions:
            request = DescribeActivityExecutionRequest(
                namespace="default", activity_id=listed.activity_id, include_input=True
            )
            total += (await service.describe_activity_execution(request)).input.ByteSize()
        return total

    def measure(jobs: int) -> float:
        with rig("nextcall") as one:
            one.produce("limited", jobs)
            one.runs(jobs)
            return asyncio.run(count(one.port)) / jobs

    return {f"stored for each of {jobs}": measure(jobs) for jobs in (100, 1000)}


def dying() -> Figures:
    """The seconds that the jobs take to succeed, to die, and to be resumed and succeed."""
    figures: Figures = {}
    with beside_an_agent("dying", figures) as one:
        figures["to succeed"] = JOBS / one.rate("bulk", JOBS)
        began = one.produce("doomed", JOBS)[0]
        figures["to die"] = _wait_for_log(one, b" is dead (") - began
        Path(f"{one.file}.mended").touch()
        began = one.produce("resume", JOBS)[0]
        figures["to resume"] = max(one.runs(2 * JOBS)) - began
    return figures


def crowded() -> Figures:
    """The seconds that `status` and `list` take, from the moment when 300 cron jobs fire."""
    figures = {}
    with rig("nextcall") as one:
        one.produce("retrying", JOBS)
        _wait_for_log(one, b" failed in ")
        one.produce("crons", CRON_JOBS)
        for verb in ("status", "list all"):
            time.sleep(-time.time() % 60)
            began, ended = one.produce(verb, CRON_JOBS + JOBS)
            figures[f"crowded {verb}"] = ended - began
    return figures


ALL: list[Callable[[], Figures]] = [
    flaky,
    flaky_peers,
    delayed,
    delayed_peers,
    rated,
    low_rates,
    stored_bytes,
    dying,
    crowded,
]
