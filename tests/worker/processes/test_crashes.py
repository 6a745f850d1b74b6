"""A job process dies, and the worker lives."""

from collections import Counter

import pytest

from tests.waiting import until
from tests.worker.unruly import KINDS


@pytest.mark.parametrize(
    ("kind", "how", "signal"),
    [
        ("agent", "segfault", "SIGSEGV"),
        ("cron", "out of memory", "SIGKILL"),
        ("job", "segfault", "SIGSEGV"),
        ("pack", "out of memory", "SIGKILL"),
    ],
)
def test_only_the_run_that_crashes_spends_attempts(unruly, kind, how, signal):
    worker = unruly.service.worker()
    unruly.add_neighbours()
    id = unruly.add(kind, how, "guilty")
    assert unruly.failure(kind, id).last_error == f"crashed: its process was killed by {signal}"

    # The neighbours are all running again, side by side, each in a process of its own.
    unruly.wait_for_starts(2, *KINDS)
    assert len({unruly.starts(label)[1].pid for label in KINDS}) == 4
    unruly.service.open()
    unruly.wait_until_done(*KINDS)
    assert unruly.attempts(*KINDS) == [[1, 1]] * 4
    assert unruly.attempts("guilty")[0][:2] == [1, 1]
    assert (unruly.attempts("before pack", "after pack"), worker.poll()) == ([[1], [1]], None)


def test_a_crash_with_no_neighbour_spends_an_attempt_at_once(unruly):
    unruly.service.worker()
    id = unruly.add("job", "segfault", "guilty", attempts=2)
    assert unruly.failure("job", id).runs == 2
    assert unruly.attempts("guilty") == [[1, 2]]


@pytest.mark.parametrize("others", ["nothing", "pause"])
def test_a_crash_in_a_large_pack_repeats_only_the_runs_in_flight(unruly, others):
    s = unruly.module
    unruly.app.add_many(s.job("segfault" if n == 1500 else others, str(n)) for n in range(3000))
    unruly.service.worker()
    until(lambda: len(set(unruly.service.notes("done"))) == 2999, 120)
    assert unruly.failure("pack", None).call == s.job("segfault", "1500")
    starts = Counter(row[0] for row in unruly.service.notes("start"))
    assert starts.total() <= 3000 + 16


def test_a_crash_repeats_only_the_step_that_it_hit(unruly):
    unruly.service.worker()
    assert (
        unruly.service.entry(unruly.app.add(unruly.module.steps()), state="finished").runs == 1000
    )
    assert unruly.service.notes("step") == [*range(501), *range(500, 1000)]
