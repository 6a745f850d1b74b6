"""Properties of how a pack's unsuccessful jobs go on together."""

import random

from hypothesis import given
from hypothesis import strategies as st

from nextcall.base.limits import ERROR_CHARS, PACK_BYTES, PACK_JOBS, TRACEBACK_CHARS
from nextcall.model import ids, records
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.decisions import after_job
from nextcall.model.jobs.parts import regroup
from nextcall.model.jobs.record import DeadJobs, JobRecord
from nextcall.model.options import Settings
from nextcall.model.outcomes import Outcome
from nextcall.model.views import show

NOW = 1000.0
SETTINGS = Settings.of({"attempts": 3, "backoff": 10})
ERRORS = st.sampled_from(["OSError: a", "OSError: b", "KeyError: c"])
WAITS = st.none() | st.sampled_from([0, 0.95, 1, 60]) | st.floats(0, 1e5)
OUTCOMES = st.one_of(
    st.builds(
        Outcome,
        st.sampled_from(["failed", "fatal"]),
        error=ERRORS,
        traceback=st.sampled_from([None, "here", "there"]),
        isolate=st.booleans(),
    ),
    st.builds(Outcome, st.just("retry"), wait=WAITS),
    st.builds(Outcome, st.just("unknown"), error=ERRORS),
    st.builds(Outcome, st.just("returned"), wait=st.just(0)),
)


def pack_of(jobs, spent=0, argument=""):
    return JobRecord(
        root="app/job/-/work/:0123456789abcdef",
        name="work",
        items=[(place, [], {"n": f"{place}{argument}"}) for place in range(jobs)],
        queue="default",
        priority=3,
        options={},
        at=0,
        life="life",
        attempts=Attempts(spent=spent, last_run=1 if spent else None),
    )


def for_all(pack, settings):
    return {item[0]: settings for item in pack.items}


def after(pack, outcomes, settings=SETTINGS):
    """The parts, as they are read back from the server."""
    results = list(zip(pack.items, outcomes, strict=True))
    parts = regroup(
        pack, results, for_all(pack, settings), lambda _: NOW, "run", random.Random(1).random
    )
    return [records.load(records.AnyJobs, records.dump(part)) for part in parts]


def test_the_last_run_of_a_part_is_the_latest_start_of_its_jobs():
    pack = pack_of(2)
    quick = Outcome("fatal", error="no", seconds=1, ended_at=101)
    slow = Outcome("fatal", error="no", seconds=30, ended_at=132)
    results = list(zip(pack.items, [quick, slow], strict=True))
    (part,) = regroup(
        pack, results, for_all(pack, SETTINGS), lambda one: one.ended_at, "run", random.random
    )
    assert part.attempts.last_run == 102


@given(st.lists(OUTCOMES, min_size=2, max_size=30), st.integers(0, 2))
def test_each_job_goes_on_as_it_would_have_alone(outcomes, spent):
    pack = pack_of(len(outcomes), spent)
    parts = after(pack, outcomes)
    assert sorted(item for part in parts for item in part.items) == pack.items
    assert len({pack.id, *(part.id for part in parts)}) == len(parts) + 1
    for part, item in [(one, item) for one in parts for item in one.items]:
        outcome = outcomes[item[0]]
        one, other = (after_job(pack.attempts, outcome, SETTINGS, NOW, end) for end in (0, 1))
        assert isinstance(part, DeadJobs) == (one.step == "dead")
        assert part.attempts.spent == one.attempts.spent
        assert part.attempts.isolated == outcome.isolate
        assert part.failure(item).error == outcome.error
        assert part.current(item).run_key == pack.current(item).run_key
        if isinstance(part, DeadJobs):
            assert part.failure(item).traceback == outcome.traceback
        else:
            waits = [one.attempts.retry_at - NOW, other.attempts.retry_at - NOW]
            assert min(waits) <= part.due - NOW <= 1.101 * max(waits)


@given(st.integers(2, PACK_JOBS))
def test_a_long_outage_divides_a_pack_once_and_spreads_its_retries(jobs):
    def fail(pack):
        return after(pack, [Outcome("retry")] * len(pack.items))

    parts = fail(pack_of(jobs))
    assert len({part.due for part in parts}) == len(parts) <= 8
    assert jobs < 200 or len(parts) == 8
    (later,) = fail(parts[0])
    assert later.items == parts[0].items and later.id != parts[0].id


def test_a_retry_leaves_each_job_its_last_error():
    errors = [f"OSError: {n}" for n in range(4)]
    (failed,) = after(pack_of(4, 1), [Outcome("failed", error=error) for error in errors])
    (waiting,) = after(failed, [Outcome("retry")] * 4)
    assert [entry.last_error for entry in show.jobs(waiting)] == errors


@given(st.sampled_from(["x", '"', "я", "\n", "😀"]))
def test_the_longest_arguments_and_errors_fit_a_payload(letter):
    pack = pack_of(300, argument="x" * (PACK_BYTES // 300))
    error, traceback = letter * ERROR_CHARS, letter * TRACEBACK_CHARS
    parts = after(
        pack, [Outcome("fatal", error=error, traceback=f"{n}{traceback}") for n in range(300)]
    )
    assert max(len(records.dump(part)) for part in parts) < 2 * 1024 * 1024


@given(st.integers(2, 50))
def test_each_dead_job_has_an_id_that_leads_to_its_pack_and_is_revived_afresh(jobs):
    pack = pack_of(jobs, spent=2)
    (dead,) = after(pack, [Outcome("failed", error="OSError")] * jobs)
    entry_ids = {entry.id for entry in show.jobs(dead)}
    assert len(entry_ids) == jobs and set(map(ids.dead_pack_of, entry_ids)) == {dead.id}
    alive = dead.revived(NOW)
    assert alive.items == pack.items and alive.id != pack.id
    assert {(e.state, e.runs, e.last_error) for e in show.jobs(alive)} == {("waiting", 0, None)}


def test_jobs_with_other_attempts_or_back_offs_go_on_apart():
    pack = pack_of(3)
    settings = [{"attempts": 1}, {"attempts": 3, "backoff": 10}, {"attempts": 3, "backoff": 100}]
    results = [(item, Outcome("failed", error="OSError")) for item in pack.items]
    by_place = dict(enumerate(map(Settings.of, settings)))
    dead, soon, late = regroup(pack, results, by_place, lambda _: NOW, "run", lambda: 0)
    assert isinstance(dead, DeadJobs)
    assert (soon.due, late.due) == (NOW + 10, NOW + 100)
