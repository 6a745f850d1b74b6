"""nextcall, with its defaults."""

import asyncio
import os
import sys
import time

from benchmarks.systems.job import NAME, append, begin, ping, send
from nextcall import App, Call
from nextcall.client.task_queues import agents_waiting
from nextcall.loops import hub

app = App(NAME)
if os.environ.get("BENCH_LIMIT"):
    app.queue("default", limit=1000)


@app.job
def work(n: int, wait: float = 0) -> None:
    append(wait)


@app.job
def compute(n: int) -> None:
    sum(number * number for number in range(1_500_000))
    append()


@app.agent(every="1s")
def tick(n: int, count: int = 0) -> Call:
    append()
    return tick(n, count + 1)


@app.agent(every=0)
def step(left: int) -> Call | None:
    append()
    return step(left - 1) if left > 1 else None


@app.agent(every="1d")
def sleeper(n: int) -> Call:
    return sleeper(n)


async def concurrently(count: int) -> None:
    async def producer(first: int) -> None:
        for n in range(first, count, 200):
            await app.aio.add(work(n))

    begin()
    await asyncio.gather(*map(producer, range(200)))


def main(how: str, count: int, first: int = 0) -> None:
    app.list(kind="job", group="connect first")
    if how == "async":
        asyncio.run(concurrently(count))
    elif how in ("one", "threads"):
        send(lambda n: app.add(work(n)), count, 16 if how == "threads" else 1)
    elif how == "ping":
        ping(lambda n: app.add(work(n)), count)
    elif how == "settle":
        time.sleep(6)  # Temporal caches the size of a backlog.
        while hub().wait(agents_waiting(app.temporal().server, NAME)):
            time.sleep(1)
    elif how == "cron":
        app.run_now(app.add(work(0), cron="0 0 1 1 *"))
    elif how == "hush":
        app.remove(tick(0))
    elif how == "list":
        begin()
        assert len(app.list()) >= count
    else:
        calls = {
            "bulk": map(work, range(count)),
            "waiting": (work(n, 0.05) for n in range(count)),
            "computing": map(compute, range(count)),
            "agents": map(tick, range(count)),
            "steps": map(step, [count]),
            "sleepers": map(sleeper, range(first, first + count)),
        }[how]
        begin()
        app.add_many(calls, delay="1d" if how == "sleepers" else None)
    print(time.time())


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
