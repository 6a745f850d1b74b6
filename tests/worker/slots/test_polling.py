"""How many slots a task counts as taking, which decides whether the worker polls."""

import asyncio
import time
from collections import deque
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from nextcall.declaring.registry import Queue
from nextcall.model.jobs.packs import Pace
from nextcall.worker.slots.polling import Capacity, PollThrottle
from nextcall.worker.slots.turns import Turn, Workload


def taken_by(load, **limits):
    return Capacity(Queue("default", **limits), concurrency=16, processes=1).taken_by(load)


def pack(jobs):
    waiting = deque((place, [], {}) for place in range(jobs))
    return Workload(None, waiting=waiting, pace=Pace(), size=jobs)


def begun(load, *, runs=1, stuck=0):
    load.first_turn_at = time.monotonic()
    load.turns = {Turn(None, 1, ExitStack(), ExitStack(), run < stuck) for run in range(runs)}
    return load


def test_a_job_takes_one_slot_unless_it_is_stuck_or_waits_for_its_group():
    assert (taken_by(Workload(None)), taken_by(begun(Workload(None)))) == (1, 1)
    assert taken_by(begun(Workload(None), stuck=1)) == 0
    assert taken_by(Workload("acme", waits_for_group=True), limit_per_group=1) == 0


def test_a_batch_takes_none():
    assert taken_by(Workload(None, is_batch=True)) == 0


@pytest.mark.parametrize(
    ("jobs", "limits", "slots"), [(3, {}, 3), (99, {}, 16), (99, {"limit": 4}, 1)]
)
def test_a_pack_takes_the_slots_that_it_will_fill(jobs, limits, slots):
    assert taken_by(pack(jobs), **limits) == slots


def test_it_takes_them_while_it_is_still_being_looked_at():
    assert taken_by(Workload(None, pace=Pace(), size=99)) == 16


def test_a_pack_that_fits_in_a_chunk_takes_one_slot_until_it_proves_slow():
    small = pack(10)
    small.pace = Pace(0.0001)
    assert (taken_by(small), taken_by(begun(small))) == (1, 1)
    small.first_turn_at -= 1
    assert taken_by(small) == 11


def test_a_pack_of_slow_jobs_takes_a_slot_for_each_that_is_not_stuck():
    assert taken_by(begun(pack(0), runs=5, stuck=2)) == 3


def test_under_a_slow_rate_two_waiting_jobs_fill_the_worker():
    assert taken_by(Workload(None), rate=1) == 8


@pytest.mark.parametrize(("load", "polls_again"), [(Workload(None), True), (pack(5000), False)])
def test_the_next_poll_waits_until_the_last_activity_has_been_read(load, polls_again):
    async def has_ended(task):
        for _ in range(10):
            await asyncio.sleep(0)
        return task.done()

    async def receive():
        loads = set()
        throttle = PollThrottle(Capacity(Queue("default"), concurrency=16, processes=1), loads)
        throttle.mark_slot_used(SimpleNamespace(permit=await throttle.reserve_slot(None)))
        next_permit = asyncio.create_task(throttle.reserve_slot(None))
        assert not await has_ended(next_permit)
        loads.add(load)
        throttle.reconsider()
        assert await has_ended(next_permit) == polls_again

    asyncio.run(receive())
