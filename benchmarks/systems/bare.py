"""Hand-written Temporal code, the way its documentation shows it."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from benchmarks.systems.job import NAME, append, begin

TIMEOUT = timedelta(minutes=10)


@activity.defn
def work(n: int) -> None:
    append()


@workflow.defn
class Tick:
    @workflow.run
    async def run(self, n: int) -> None:
        await workflow.execute_activity(work, n, start_to_close_timeout=TIMEOUT)
        await workflow.sleep(1)
        workflow.continue_as_new(n + 1)


@workflow.defn
class Steps:
    @workflow.run
    async def run(self, count: int) -> None:
        for n in range(count):
            await workflow.execute_activity(work, n, start_to_close_timeout=TIMEOUT)


async def main(how: str, count: int = 0) -> None:
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    if how == "worker":
        await Worker(
            client,
            task_queue=NAME,
            workflows=[Tick, Steps],
            activities=[work],
            activity_executor=ThreadPoolExecutor(100),
        ).run()
    if how == "steps":
        begin()
        await client.start_workflow(Steps.run, count, id=NAME, task_queue=NAME)
        return
    if how == "results":
        for n in range(count):
            await asyncio.sleep(0.15)
            begin()
            await client.execute_activity(
                work, n, id=f"{NAME}-{n}", task_queue=NAME, start_to_close_timeout=TIMEOUT
            )
            begin()
        return
    for n in range(count):
        if how == "ping":
            await asyncio.sleep(0.15)
        if how == "ping" or not n:
            begin()
        if how == "agents":
            await client.start_workflow(Tick.run, 0, id=f"{NAME}-{n}", task_queue=NAME)
        else:
            await client.start_activity(
                work, n, id=f"{NAME}-{n}", task_queue=NAME, start_to_close_timeout=TIMEOUT
            )


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], *map(int, sys.argv[2:])))
