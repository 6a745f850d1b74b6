"""Properties of the rule for which jobs share a pack."""

from copy import deepcopy

from hypothesis import given
from hypothesis import strategies as st

from nextcall.base.limits import ID_BYTES, SERVER_ID_BYTES
from nextcall.model import ids, records
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.joining import Places, is_joinable, join, sort_into_packs
from nextcall.model.jobs.record import JobRecord
from nextcall.model.views import show


def job(group=None, name="work", queue="default", priority=3, options=(), at=0.0, text=""):
    life = ids.token()
    return JobRecord(
        root=ids.make("app", "job", group, name, ids.PLAIN + life),
        name=name,
        items=[(0, [life, text], {})],
        queue=queue,
        priority=priority,
        options=dict(options),
        at=at,
        life=life,
        headers={"from": name},
    )


JOBS = st.builds(
    job,
    st.sampled_from([None, "a", "ab", "-", "a/b"]),
    st.sampled_from(["work", "mail"]),
    st.sampled_from(["default", "slow"]),
    st.sampled_from([1, 3]),
    st.sampled_from([{}, {"attempts": 2}]),
    st.sampled_from([0.0, 50.0]),
)


def packed(jobs, most=500):
    """The packs, as they are read back from the server."""
    places = Places(most)
    for one in jobs:
        places.assign(one)
    packs = map(join, sort_into_packs(deepcopy(jobs), lambda one: one))
    return [records.load(records.AnyJobs, records.dump(pack)) for pack in packs]


def facts(record):
    """All that a run or an entry can tell about each of its jobs."""
    return {
        record.id_of(item): (
            record.call(item),
            record.group_of(item),
            record.traits(item).options,
            record.current(item).scheduled_at,
            record.current(item).headers,
            (record.queue, record.priority),
        )
        for item in record.items
    }


def all_facts(some_records):
    return {id: fact for record in some_records for id, fact in facts(record).items()}


@given(st.lists(JOBS, min_size=1, max_size=40), st.integers(1, 50))
def test_each_job_is_in_one_pack_and_is_what_it_was(jobs, most):
    packs = packed(jobs, most)
    assert sum(len(pack.items) for pack in packs) == len(jobs) == len(all_facts(jobs))
    assert all_facts(packs) == all_facts(jobs)
    for pack in packs:
        records.check(pack)
        assert {entry.group for entry in show.jobs(pack)} >= {pack.group} - {None}


@given(st.lists(JOBS, min_size=2, max_size=40), st.randoms())
def test_a_job_keeps_its_traits_and_is_found_by_its_id_in_any_part(jobs, random):
    for pack in packed(jobs):
        some = random.sample(pack.items, random.randint(1, len(pack.items)))
        part = pack.part(some)
        dead = part.dead(Attempts(), None, "run")
        assert part.without_arguments().with_arguments_from(pack) == part
        for record in (pack, part, dead, dead.revived(0)):
            assert facts(record).items() <= facts(pack).items()
            for id in facts(record):
                assert record.id.startswith(ids.prefixes_of_holders(ids.root_of(id)))


def test_many_tenants_share_a_pack_that_an_earlier_worker_leaves_alone():
    (pack,) = packed([job(f"t{n % 50}", f"f{n % 3}") for n in range(500)])
    assert (pack.group, pack.v) == (None, 3)


def test_a_group_with_many_jobs_at_hand_gets_a_pack_under_its_own_name():
    jobs = [job("big", f"f{n % 3}") for n in range(11)] + [job("small"), job("tiny")]
    assert {pack.group: len(pack.items) for pack in packed(jobs)} == {"big": 11, None: 2}


def test_a_pack_of_long_names_and_arguments_fits_a_payload():
    jobs = [job(f"{n:0150}", text="x" * 200) for n in range(5000)]
    assert max(len(records.dump(pack)) for pack in packed(jobs, 5000)) < 1.1 * 1024 * 1024


def test_the_longest_group_that_is_joined_keeps_its_name_and_room_for_a_dead_jobs_id():
    groups = ("g" * length for length in range(ID_BYTES - len(job("", "a").root), 0, -1))
    group = next(one for one in groups if is_joinable(job(one, "a")))
    (pack,) = packed([job(group, "a"), job(group, "b")])
    assert pack.group == group
    assert len(f"{pack.dead(Attempts(), None, 'run').id}.4999") <= SERVER_ID_BYTES


def test_a_job_that_is_sent_again_with_another_neighbour_makes_a_pack_with_another_id():
    again = job()
    ((first,), (second,)) = (packed([deepcopy(again), job()]) for _ in range(2))
    assert first.id != second.id
