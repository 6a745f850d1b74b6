"""How a batch counts its jobs."""

from hypothesis import given
from hypothesis import strategies as st

from nextcall.model import records
from nextcall.model.jobs.batches import BatchCount, RecordState, Seal

_COUNTS = st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(0, 3), st.integers(0, 3))
# A record is its finished, dead, removed and expired jobs, and the parts that it handed on.
RECORDS = st.recursive(
    st.tuples(_COUNTS, st.just([])), lambda parts: st.tuples(_COUNTS, st.lists(parts, max_size=3))
)


def by_name(trees, prefix=""):
    """Return each record's finished jobs and its state."""
    found = {}
    for number, ((finished, dead, removed, expired), parts) in enumerate(trees):
        name = f"{prefix}{number}"
        part_ids = tuple(f"{name}.{place}" for place in range(len(parts)))
        state = RecordState(dead=dead, removed=removed, expired=expired, part_ids=part_ids)
        found |= {name: (finished, state), **by_name(parts, f"{name}.")}
    return found


@given(st.lists(RECORDS, max_size=4))
def test_each_record_and_part_is_counted_once_though_the_count_is_stored_at_every_step(trees):
    known = by_name(trees)
    finished = sum(jobs for jobs, _ in known.values())
    dead, removed, expired = (
        sum(getattr(state, field) for _, state in known.values())
        for field in ("dead", "removed", "expired")
    )
    seal = Seal(finished + dead + removed + expired, [str(number) for number in range(len(trees))])
    count, visited = BatchCount(), []
    while name := count.next_name(seal):
        assert name in count.uncounted(seal)
        visited.append(name)
        count = records.load(BatchCount, records.dump(count.after(known[name][1])))
    result = count.result("id", seal.total)
    assert sorted(visited) == sorted(known)
    assert (result.finished, result.dead, result.expired) == (finished, dead, expired)


def test_a_missing_record_is_remembered():
    count = BatchCount().after(RecordState(is_missing=True)).after(RecordState())
    assert count.has_gaps
