import time

import pytest

from nextcall.base.clock import ServerClock


@pytest.fixture
def clock():
    return ServerClock()


def test_a_clock_that_is_right_is_left_exactly_as_it_is(clock):
    clock.note_measurement(stamp=1000.2, asked_at=1000, answered_at=1001)
    assert (clock.skew, clock.needs_measuring()) == (0, False)


@pytest.mark.parametrize("skew", [-120, 120])
def test_a_wrong_one_never_runs_ahead_of_the_server(clock, skew):
    clock.note_measurement(stamp=1000.25 + skew, asked_at=1000, answered_at=1001)
    assert clock.skew == skew - 0.75


def test_a_task_that_came_late_does_not_turn_a_measured_clock_back(clock):
    clock.adopt(120)
    clock.note_past(time.time() + 60)
    assert clock.skew == 120
    clock.note_past(sent_at := time.time() + 130)
    assert clock.now() >= sent_at


def test_the_skew_is_forgotten_when_the_machines_clock_is_set(clock, monkeypatch):
    clock.adopt(120)
    wrong = time.time
    monkeypatch.setattr(time, "time", lambda: wrong() + 120)
    assert (clock.needs_measuring(), clock.skew, clock.was_tried) == (True, 0, False)
