"""When the tasks of a group that is at its limit come back."""

from itertools import pairwise
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from nextcall.worker.slots import groups


@given(st.lists(st.floats(0.25, 20), min_size=1, max_size=200), st.floats(0.5, 100))
def test_some_task_returns_within_every_run_and_none_later_than_its_back_off(back_offs, run_takes):
    with mock.patch.object(groups.time, "monotonic", return_value=1000):
        line = groups.GroupLine(limit=1, rate=None)
        line.note_turn_ended(began=1000 - run_takes)
        waits = list(map(line.wait_before_return, back_offs))
    assert all(wait <= back_off for wait, back_off in zip(waits, back_offs, strict=True))
    assert max(later - earlier for earlier, later in pairwise([0, *sorted(waits)])) < run_takes
