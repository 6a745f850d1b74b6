"""Django's tasks API, and Django's test cases."""

import pytest

from tests.web.django_site import Site


@pytest.fixture(scope="module")
def site(temporal, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"), temporal.address)
    site.worker()
    yield site
    site.close()


def signalled(site, id):
    return [summary for heard, summary in site.notes("finished") if heard == id]


def test_results_and_signals_equal_those_of_djangos_own_backend(site):
    endings = ("fine", "tuple", "object", "set", "exit", "long message", "group", "frozen")
    answer = site.step("tasks_on_both_backends", *endings)
    assert [summary for _, summary in answer["ours"]] == answer["theirs"]
    for id, summary in answer["ours"]:
        assert signalled(site, id) == [summary]


def test_a_task_runs_on_any_backend_and_queue_and_is_signalled_once_as_it_ended(site):
    answer = site.step("unusual_tasks")
    assert {name: summary for name, (_, summary) in answer.items()} == {
        "another backend": ["SUCCESSFUL", "fine", []],
        "any queue": ["SUCCESSFUL", "fine", []],
        "retried": ["SUCCESSFUL", 2, []],
        "timed out": ["FAILED", None, ["builtins.TimeoutError"]],
        "too large": ["FAILED", None, ["nextcall.base.errors.InvalidError"]],
        "receiver fails": ["SUCCESSFUL", "receiver fails", []],
    }
    for id, summary in answer.values():
        assert signalled(site, id) == [summary]
    id, summary = answer["another backend"]
    assert site.step("foreign_result", id) == summary


def test_a_task_that_expires_by_its_backends_options_has_failed(site):
    assert site.step("expired_task") == ["FAILED", None, ["builtins.TimeoutError"]]


@pytest.mark.parametrize("seconds", ["-600", "600"])
def test_a_results_times_are_in_order_when_the_servers_clock_differs(site, seconds):
    succeeded, failed = site.step("times_with_the_servers_clock_off_by", seconds)
    assert (succeeded, failed) == (sorted(succeeded), sorted(failed))


def test_an_error_of_ours_that_an_earlier_release_stored_still_has_its_class(site):
    assert site.step("error_class_that_was_stored_under_its_former_path") == "InvalidError"


def test_djangos_test_cases_see_their_jobs_with_any_choice_of_databases(site):
    assert "Ran 9 tests" in site.python("steps.py", "unit_tests").stderr
