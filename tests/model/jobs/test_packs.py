"""Properties of the sizes that a worker chooses for a pack."""

import math
from collections import deque

from hypothesis import given
from hypothesis import strategies as st

from nextcall.base.limits import PACK_JOBS
from nextcall.model.jobs.packs import (
    LONGEST,
    MOST_PARTS,
    SLICE,
    Pace,
    Sizing,
    divide,
)

JOBS = st.integers(1, PACK_JOBS)
PACES = st.none() | st.floats(0, 0.002) | st.floats(0, 1000)
SIZINGS = st.builds(Sizing, PACES, st.integers(1, 2000), st.integers(1, 16))


@given(SIZINGS, JOBS, st.booleans())
def test_the_parts_hold_every_job_once_and_shrink(sizing, jobs, is_limited):
    sizes = sizing.part_sizes(jobs, is_limited=is_limited)
    assert len(sizes) <= MOST_PARTS and min(sizes) > 0 and sizes == sorted(sizes, reverse=True)
    assert [job for part in divide(list(range(jobs)), sizes) for job in part] == list(range(jobs))


@given(SIZINGS, JOBS, st.floats(0, 2))
def test_a_pack_keeps_about_a_slice_of_work_and_nothing_for_long(sizing, waiting, elapsed):
    kept = sizing.jobs_to_keep(waiting, elapsed)
    assert 0 <= kept <= waiting
    if elapsed > LONGEST:
        assert kept == 0
    if sizing.pace is not None and not sizing.is_quick:
        assert kept * sizing.pace / sizing.slots <= 1.51 * SLICE


@given(SIZINGS, JOBS, st.integers(0, 50))
def test_chunks_fit_the_slots_and_take_a_moment_each(sizing, waiting, held_up):
    at_once = sizing.chunks_at_once(held_up)
    size = sizing.chunk_size(waiting, at_once)
    assert 1 <= at_once <= sizing.slots and 1 <= size <= waiting
    assert size == 1 or size * sizing.pace < 0.021
    assert at_once > held_up or at_once == sizing.slots
    assert 1 <= sizing.demand(waiting, at_once, 0) <= sizing.slots


@given(st.integers(2, PACK_JOBS), st.integers(1, 200))
def test_on_a_limited_queue_a_job_is_stored_again_only_a_few_times(jobs, started_each_time):
    sizing, stored = Sizing(1.0, 1, 1), 0
    waiting = deque([(jobs, 0)])
    while waiting:
        left, parts = waiting.popleft()
        left -= (started := min(left, started_each_time))
        if part := left and sizing.next_part(left, started, sizing.longest, parts):
            stored += part
            waiting.append((part, 0))
        if left > part:
            waiting.append((left - part, parts + 1))
    assert stored <= jobs * math.log2(jobs)


def test_a_limited_pack_that_will_end_in_time_hands_nothing_on():
    assert Sizing(0.01, 1, 1).next_part(waiting=10, started=35, elapsed=0.35, earlier_parts=0) == 0


def test_a_slow_first_run_does_not_split_a_pack_at_once():
    pace = Pace()
    pace.record([0.02], now=0)
    assert pace.is_warming_up(elapsed=0.03) and not pace.is_warming_up(elapsed=SLICE)
    pace.record([0.02] * 32, now=1)
    assert not pace.is_warming_up(elapsed=0.03)


def test_quick_jobs_that_looked_slow_beside_each_other_are_measured_again():
    pace = Pace()
    pace.record([0.05] * 32, now=0)
    assert pace.seconds == 0.05
    pace.record([0.005] * 31 + [0.0001], now=1)
    assert Sizing(pace.seconds, 16, 1).chunks_at_once(held_up=0) == 1
    pace.record([0.005] * 31 + [0.0001], now=1.1)
    assert Sizing(pace.seconds, 16, 1).chunks_at_once(held_up=0) == 16
