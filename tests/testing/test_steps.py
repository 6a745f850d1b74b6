"""A job that returns another job's call stays one job."""

from datetime import timedelta

import pytest

from nextcall import JobError, NotFoundError

JOBS = "testing/going_on_jobs.py"


def names_of_steps(s, doc):
    return [row[1] for row in s.notes("step") if row[0] == doc]


@pytest.mark.parametrize("key", [None, "a"])
def test_each_step_has_its_own_queue_and_run_key_and_the_jobs_id_group_and_headers(world, key):
    s = world
    assert s.app.run(s.download(7), group="acme", key=key, timeout="1m") == "text of 7"
    _, names, queues, attempts, ids, run_keys, groups, headers = zip(*s.notes("step"), strict=True)
    assert names == ("download", "ocr", "publish")
    assert (queues, attempts) == (("default", "heavy", "heavy"), (1, 1, 1))
    assert (len(set(ids)), len(set(run_keys)), set(groups)) == (1, 3, {"acme"})
    assert headers == ({"added": "download"},) * 3
    assert [run.call for run in s.app.runs(ids[0])] == [s.publish(7), s.ocr(7), s.download(7)]
    assert s.reach(lambda: s.notes("stopped")) == [["publish", "finished"]]


def test_between_steps_a_job_keeps_its_key_shows_its_next_step_and_can_be_removed(world):
    s = world
    id = s.app.add(s.download(7, then_wait=3600), key="a")
    same_queue = s.app.add(s.count_down(1, wait=3600))
    s.entry(id, call=s.ocr(7), queue="heavy", state="waiting")
    s.entry(same_queue, call=s.count_down(0, 3600), state="waiting")
    assert s.app.add(s.download(8), key="a") == id
    s.entry(renamed := s.app.add(s.report_later()), name="report")
    s.reach(lambda: s.app.remove(name="report", dry_run=True) == 1)
    s.app.remove(renamed)
    for name in ("download", "ocr"):
        s.reach(lambda: [entry.id for entry in s.app.list(kind="job", name=name)] == [id])  # noqa: B023
    assert (s.app.remove(id), s.app.remove(same_queue)) == (1, 1)
    assert (s.app.get(id), s.app.get(same_queue), names_of_steps(s, 8)) == (None, None, [])
    with pytest.raises(NotFoundError):
        s.app.wait(id)


def test_since_selects_a_job_between_steps_by_the_run_of_its_last_step(world):
    s = world
    s.app.add(s.download(6), delay="1h")
    ids = [s.app.add(s.download(7, then_wait=3600), key="a"), s.app.add(s.count_down(1, 3600))]
    s.app.add(s.download(8), key="a", if_exists="append")
    last_runs = [s.entry(id, runs=1, state="waiting").last_run for id in ids]
    s.reach(lambda: {entry.id for entry in s.app.list(kind="job", since="1m")} == set(ids))
    assert s.app.list(kind="job", since=max(last_runs) + timedelta(seconds=1)) == []
    assert s.app.remove(name="ocr", since="1m") == 1
    s.entry(ids[0], call=s.publish(8), state="finished")


def test_resume_goes_on_at_the_step_that_died(world):
    s = world
    with pytest.raises(JobError, match="the scanner is down") as died:
        s.app.run(s.download(-1), key="a", timeout="1m")
    assert died.value.entry.call == s.ocr(-1)
    s.open_gate("mended")
    assert s.app.resume(name="ocr") == 1
    assert s.app.wait(s.download(-1), key="a", timeout="1m").result == "text of -1"
    assert names_of_steps(s, -1) == ["download", "ocr", "ocr", "ocr", "publish"]


def test_a_job_may_take_more_steps_than_one_activity_runs(world):
    s = world
    entry = s.app.wait(s.app.add(s.count_down(60)), timeout="1m")
    assert (entry.runs, s.notes("left")) == (61, list(range(60, -1, -1)))
    s.reach(lambda: len(s.app.runs(entry.id, last=100)) == 61)


def test_a_batch_waits_for_the_last_steps_of_packed_and_keyed_jobs(world):
    s = world
    calls = [s.download(doc) for doc in range(-2, 40)]
    s.app.wait(s.app.batch(calls, then=s.report()), timeout="1m")
    assert len(s.notes("step")) == 3 * 42
    keyed = s.app.batch([s.download(-3), s.download(50)], then=s.report(), key_by="doc")
    s.app.wait(keyed, timeout="1m")
    assert s.reach(lambda: len(s.notes("batch")) == 2)
    assert s.notes("batch") == [[40, 2], [1, 1]]
    first_id = next(row[4] for row in s.notes("step") if row[0] == 5)
    assert s.entry(first_id, state="finished").call == s.publish(5)


def test_a_job_that_returns_an_agents_call_or_waits_without_a_key_is_dead(world):
    s = world
    s.open_gate("orders")
    with pytest.raises(JobError, match="listen, which is an agent and not a job"):
        s.app.run(s.start_an_agent(), timeout="1m")
    with pytest.raises(JobError, match="waits for a message, but has no key"):
        s.app.run(s.order(1), timeout="1m")


def test_retry_on_and_fatal_on_decide_which_errors_are_tried_again(world):
    s = world
    for name in ("OSError", "KeyError", "ValueError"):
        with pytest.raises(JobError, match=name):
            s.app.run(s.fail_with(name), timeout="1m")
    assert s.notes("attempt") == [
        [name, is_last, f"fail_with(name='{name}')"]
        for name, is_last in [
            ("OSError", False),
            ("OSError", True),
            ("KeyError", False),
            ("ValueError", False),
        ]
    ]
