"""Each function measures once, and gives its figures by name."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from statistics import median

import psutil
from temporalio.api.enums.v1 import EventType
from temporalio.client import Client

from benchmarks.rig import rig, uses_real_server
from benchmarks.systems.job import LINE, NAME

Figures = dict[str, float]
PEERS = ("celery", "dramatiq", "huey")
# This leaves out our own placeholders, which may be deleted at any moment.
JOB_RECORDS = f"ActivityId STARTS_WITH '{NAME}/job/'"
_SIZE_OF_DATABASES = (
    "SELECT sum(pg_database_size(datname)) FROM pg_database WHERE datname LIKE 'temporal%'"
)


def _rate(system: str, how: str, count: int, *flags: str, **variables: str) -> float:
    with rig(system, *flags, variables=variables) as one:
        return one.rate(how, count)


def _family(process: psutil.Process) -> list[psutil.Process]:
    """A worker is its supervisor, its job processes and its watchdog."""
    return [process, *process.children(recursive=True)]


def _megabytes(processes: list[psutil.Process]) -> float:
    return max(sum(one.memory_info().rss for one in _family(top)) for top in processes) / 1e6


def _cpu_seconds(process: psutil.Process) -> float:
    return sum(sum(one.cpu_times()[:2]) for one in _family(process))


def bulk() -> Figures:
    limited = _rate("nextcall", "bulk", 50_000, BENCH_LIMIT="1")
    return {"bulk": _rate("nextcall", "bulk", 50_000), "limited": limited}


def peers() -> Figures:
    threads = _rate("celery", "threads", 5000)
    return {peer: _rate(peer, "one", 50_000) for peer in PEERS} | {"celery threads": threads}


def producers() -> Figures:
    return {
        "async": _rate("nextcall", "async", 30_000),
        "threads": _rate("nextcall", "threads", 5000),
        "one": _rate("nextcall", "one", 1000),
        "bare one": _rate("bare", "one", 1000),
    }


def unpacked() -> Figures:
    """The jobs that each need a record of their own."""
    return {"keyed": _rate("nextcall", "keyed", 1000)}


def going_on() -> Figures:
    """Each figure counts runs, so a job of three steps counts three times."""
    return {
        "three steps": _rate("nextcall", "three steps", 30_000),
        "no steps": _rate("nextcall", "bulk", 30_000),
    }


def order() -> Figures:
    return {
        "50 keys": _rate("nextcall", "ordered", 1000),
        "50 keys, async": _rate("nextcall", "ordered async", 2000),
        "one key": _rate("nextcall", "one key", 10_000),
        "bare beside keys": _rate("bare", "one", 1000),
    }


def waiting() -> Figures:
    return {"waiting": _rate("nextcall", "waiting", 2000, "--concurrency", "32")}


def cpu_bound() -> Figures:
    """One worker, and jobs that compute for about a tenth of a second each."""

    def measure(processes: int) -> float:
        with rig("nextcall", "--processes", str(processes), workers=1) as one:
            return one.rate("computing", 150)

    return {"1 process": measure(1), "2 processes": measure(2)}


def latency() -> Figures:
    def measure(system: str) -> float:
        with rig(system) as one:
            sent = one.produce("ping", 40)[:40]
            return 1000 * median(ran - at for at, ran in zip(sent, one.runs(40), strict=True))

    return {"latency": measure("nextcall"), "bare latency": measure("bare")}


def results() -> Figures:
    """From the call until its result is back. The producer prints both times."""

    def measure(system: str) -> float:
        with rig(system) as one:
            times = one.produce("results", 40)[:80]
            return 1000 * median(b - a for a, b in zip(times[::2], times[1::2], strict=True))

    return {"result": measure("nextcall"), "bare result": measure("bare")}


def batch() -> Figures:
    """The batch's `then` is the last of the jobs."""
    return {
        "batch": _rate("nextcall", "batch", 50_000),
        "no batch": _rate("nextcall", "bulk", 50_000),
    }


def agents() -> Figures:
    def measure(system: str) -> float:
        with rig(system) as one:
            one.produce("agents", 200)
            start = time.time() + 5
            time.sleep(25)
            return sum(start <= at < start + 20 for at in one.runs()) / 20

    return {"agents": measure("nextcall"), "bare agents": measure("bare")}


def steps() -> Figures:
    return {"steps": _rate("nextcall", "steps", 50_000), "bare steps": _rate("bare", "steps", 200)}


def sleepers() -> Figures:
    """Agents that sleep for a day, added beside one at `every="1s"`."""
    figures = {}
    with rig("nextcall") as one:
        one.produce("agents", 1)
        for first, count in ((0, 1000), (1000, 9000)):
            began, ended = one.produce("sleepers", count, first)
            figures[f"add {first + count}"] = figures.get("add 1000", 0) + ended - began
            one.produce("settle", first + count)
            began, ended = one.produce("list", first + count)
            figures[f"list {first + count}"] = ended - began
        figures["late"] = max(after - before for before, after in pairwise(one.runs())) - 1
        one.produce("hush", 0)
        time.sleep(5)
        before = [_cpu_seconds(worker) for worker in one.workers]
        time.sleep(20)
        used = [_cpu_seconds(w) - was for w, was in zip(one.workers, before, strict=True)]
        return figures | {"idle cpu": 100 * max(used) / 20, "idle memory": _megabytes(one.workers)}


def million() -> Figures:
    """The most memory in the first fifth of the work, and in all of it."""
    with rig("nextcall") as one:
        producer = one.start("bulk", 1_000_000)
        sending, serving = [], []
        while (done := one.file.stat().st_size / LINE) < 1_000_000:
            serving.append((done, _megabytes(one.workers)))
            if producer.poll() is None:
                sending.append(_megabytes([psutil.Process(producer.pid)]))
            time.sleep(0.25)
        producer.communicate()
    return {
        "producer early": max(sending[: len(sending) // 5]),
        "producer peak": max(sending),
        "worker early": max(used for done, used in serving if done < 200_000),
        "worker peak": max(used for _, used in serving),
    }


def growth() -> Figures:
    """The bytes that a finished job adds to Temporal's databases. Only PostgreSQL is measured."""

    def measure(how: str, count: int) -> float:
        with rig("nextcall") as one:

            def size() -> int:
                assert one.database
                time.sleep(5)  # The index of lists lags behind.
                return int(one.database.query(_SIZE_OF_DATABASES)[0][0])

            one.rate(how, count)  # The first rows of each table take whole pages.
            before = size()
            one.produce(how, count, count)
            one.runs(2 * count)
            return (size() - before) / count

    if not uses_real_server():
        return {}
    return {
        "bytes for a job of its own": measure("one", 2000),
        "bytes for a packed job": measure("bulk", 200_000),
    }


def long_actions() -> Figures:
    """What Temporal Cloud would bill in an hour, for a long job and for its batch."""
    watched = 160

    async def count(port: int) -> Counter[str]:
        client = await Client.connect(f"127.0.0.1:{port}")
        counts: Counter[str] = Counter()
        async for listed in client.list_activities(
            f"{JOB_RECORDS} AND ExecutionStatus = 'Running'"
        ):
            seen = await client.get_activity_handle(listed.activity_id).describe()
            counts[listed.activity_type] += seen.attempt + seen.total_heartbeat_count
        return counts

    with rig("nextcall") as one:
        one.produce("long batch", 0)
        time.sleep(80)  # Until the batch's waits have stopped growing.
        before = asyncio.run(count(one.port))
        time.sleep(watched)
        counts = asyncio.run(count(one.port)) - before
    return {
        "actions an hour for a running job": counts["work"] * 3600 / watched,
        "actions an hour for a waiting batch": counts["nextcall.batch"] * 3600 / watched,
    }


def actions() -> Figures:
    """What Temporal Cloud would bill, counted in the histories of a local server."""
    with rig("nextcall") as one:
        one.produce("bulk", 20_000)
        one.produce("cron", 0)
        one.runs(20_001)
        one.produce("agents", 1)
        one.runs(20_001 + 30)
        return asyncio.run(_count_actions(one.port))


async def _count_actions(port: int) -> Figures:
    client = await Client.connect(f"127.0.0.1:{port}")

    async def events(kind: str, status: str) -> Counter[str]:
        query = f"WorkflowType = 'nextcall.{kind}' AND ExecutionStatus = '{status}'"
        histories = [one async for one in client.list_workflows(query).map_histories()]
        return Counter(EventType.Name(e.event_type) for one in histories for e in one.events)

    def billed(counts: Counter[str]) -> int:
        kinds = ("WORKFLOW_EXECUTION_STARTED", "TIMER_STARTED", "ACTIVITY_TASK_SCHEDULED")
        return sum(counts[f"EVENT_TYPE_{kind}"] for kind in kinds)

    agent, cron = await events("agent", "ContinuedAsNew"), await events("cron", "Completed")
    packs = [
        await client.get_activity_handle(a.activity_id).describe()
        async for a in client.list_activities(JOB_RECORDS)
    ]
    runs = agent["EVENT_TYPE_ACTIVITY_TASK_SCHEDULED"]
    return {
        "actions for an agent's run": billed(agent) / runs,
        "events for an agent's run": agent.total() / runs,
        "actions for a cron firing": billed(cron) + 2,  # The Schedule itself costs two.
        "actions for 1,000 packed jobs": sum(p.attempt + p.total_heartbeat_count for p in packs)
        / 20,
    }


ALL: list[Callable[[], Figures]] = [
    bulk,
    peers,
    producers,
    unpacked,
    going_on,
    order,
    waiting,
    cpu_bound,
    latency,
    results,
    batch,
    agents,
    steps,
    sleepers,
    million,
    growth,
    actions,
    long_actions,
]
