"""Properties of the windows in which workers share a queue's rate."""

import random
from bisect import bisect_left
from math import ceil

from hypothesis import given, settings
from hypothesis import strategies as st

from nextcall.model.jobs.rates import Allowance, Windows

# Slower rates have sparse windows, whose starts the worker spaces by the window before.
RATES = st.integers(4, 3000) | st.floats(4, 3000)


def starts(rate, pause, seconds=4):
    """When jobs start, if each window's worker looks again after every `pause()`."""
    windows, times = Windows.of(rate), []
    for number in range(ceil(seconds / windows.length)):
        now = windows.begins(number)
        allowance = Allowance(now, windows.starts, windows.interval)
        while allowance.left:
            now += pause()
            times += [now] * allowance.take(10_000, now)
    return sorted(times)


@settings(max_examples=40)
@given(RATES, st.sampled_from([0.005, 0.03, 0.1]), st.integers(0, 99))
def test_no_second_holds_more_than_the_rate_however_workers_stall(rate, longest_pause, seed):
    chance = random.Random(seed)
    times = starts(rate, lambda: chance.uniform(0, longest_pause))
    assert all(bisect_left(times, at + 1) - place <= ceil(rate) for place, at in enumerate(times))


@settings(max_examples=40)
@given(RATES)
def test_workers_that_keep_up_reach_nearly_the_rate(rate):
    assert sum(at < 4 for at in starts(rate, lambda: 0.015)) >= 0.94 * 4 * rate


@given(st.floats(1e-5, 1e5), st.floats(1e9, 4e9))
def test_every_moment_is_in_one_window(rate, now):
    windows = Windows.of(rate)
    number = windows.number_at(now)
    assert windows.begins(number) - 1e-5 <= now < windows.begins(number + 1) + 1e-5
    assert windows.starts / windows.length < rate


@given(st.integers(1, 50), st.lists(st.tuples(st.integers(1, 9), st.floats(0, 0.05)), max_size=30))
def test_an_allowance_gives_no_start_early_and_no_more_than_it_has(count, looks):
    allowance, now, given_out = Allowance(0.1, count, 0.01), 0, 0
    for wanted, pause in looks:
        now += pause
        taken = allowance.take(wanted, now)
        given_out += taken
        assert 0 <= taken <= wanted and given_out <= count
        assert not taken or now >= 0.1 + (given_out - 1) * 0.01 - 1e-9
