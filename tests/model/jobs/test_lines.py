"""The rules of a line."""

from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from nextcall.model import ids, records
from nextcall.model.jobs.lines import (
    APPEND,
    MESSAGE,
    REPLACE,
    REPORT,
    SKIP,
    Line,
    Page,
    PageRead,
    Report,
    Stored,
)
from nextcall.model.jobs.record import JobRecord
from nextcall.model.messages import Message, MessageRecord, Wait

ID = "shop/job/-/deliver/a"


def job(number, text="", **fields):
    common = {"queue": "default", "priority": 3, "options": {}, "at": 0, "life": ids.token()}
    return JobRecord(root=ID, name="deliver", items=[(0, [number, text], {})], **common, **fields)


def message_for(addressee):
    return MessageRecord(
        id=ID, message=Message("paid"), at=1, life=ids.token(), addressee=addressee
    )


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(0, 160), st.sampled_from([0, 0, 40_000])), max_size=5),
    st.randoms(use_true_random=False),
)
def test_appended_jobs_come_out_once_and_in_order_and_the_line_stays_small(bursts, chance):
    line, pages, added, ran = Line(id=ID), {}, 0, []

    def run_some():
        errand = line.errand(0)
        if errand.action == "read page":
            line.apply(PageRead(id=errand.subject, job=pages[errand.subject]))
        elif errand.action == "delete page":
            del pages[errand.subject]
            line.apply(PageRead(id=errand.subject))
        else:
            jobs, run_id = errand.job.one_by_one(), ids.token()
            line.apply(Stored.of(errand.job, run_id))
            count = chance.randint(1, len(jobs))
            ran.extend(one.items[0][1][0] for one in jobs[:count])
            line.apply(Report(run_id=run_id, rest=jobs[count:]))

    for count, size in bursts:
        for _ in range(count // 8 if size else 2 * count):
            line.receive(APPEND, job(added, "x" * size, is_appended=True))
            added += 1
        while errand := line.page_to_write():
            pages[id := ids.token()] = errand.job
            line.apply(
                Page(id=id, count=1 + len(errand.job.followers), life=errand.job.life, awaited=[])
            )
        stored = records.dump(line)
        assert len(stored) < 400_000
        line = records.load(Line, stored)
        assert line.appended == added - len(ran)
        if not line.is_empty:
            run_some()
    while not line.is_empty:
        run_some()
    assert (ran, pages) == (list(range(added)), {})


def test_a_replacement_that_reports_before_the_line_knows_it_stored_keeps_its_next_step():
    line, new = Line(id=ID), job(1).as_replacement(0)
    line.receive(REPLACE, new)
    line.receive(REPORT, "the old job")
    assert line.errand(0).action == "store"
    line.receive(REPORT, "the new job")
    line.apply(Stored.of(new, "the new job"))
    assert line.unread == ["the new job"]


def test_two_adds_of_one_waiting_job_make_one_job_that_gets_the_message_between_them():
    line = Line(id=ID)
    first, second = (
        job(1, wait=Wait(("paid",), None)).as_replacement(0, cancels=False) for _ in "ab"
    )
    line.receive(REPLACE, first)
    assert line.errand(5) is None
    line.receive(MESSAGE, message_for(first.life))
    line.receive(REPLACE, second)
    assert (len(line.items), line.job_to_store(5).message.message) == (1, Message("paid"))


def test_a_message_that_comes_after_the_timeout_was_taken_is_kept_for_its_job_alone():
    waiting = job(1, wait=Wait(("paid",), 10), step=1)
    line = Line(id=ID, items=[waiting], messages=[message_for("an earlier job")])
    assert (line.due, line.errand(9)) == (10, None)
    timed_out = line.errand(10).job
    line.receive(MESSAGE, late := message_for(waiting.life))
    line.apply(Stored.of(timed_out, "run"))
    assert (timed_out.message, line.messages) == (None, [late])


def test_a_dead_job_keeps_its_key_only_if_it_or_a_job_behind_it_was_appended():
    def after_death(*behind, is_appended=False):
        line = Line(id=ID, items=list(behind), unread=["run"])
        line.apply(Report(run_id="run", dead="dead", is_appended=is_appended))
        line.receive(APPEND, job(9, is_appended=True))
        return line.errand(0).action

    assert after_death(is_appended=True) == after_death(job(1, is_appended=True)) == "check"
    assert after_death() == after_death(replace(job(1).as_replacement(0), cancels=False)) == "store"


def test_a_job_that_is_skipped_as_it_is_stored_repeats_no_follower_and_takes_no_next_step():
    first, follower, later = (job(number, is_appended=True) for number in range(3))
    line = Line(id=ID, items=[first, follower])
    being_stored = line.errand(0).job
    line.receive(SKIP, first.life)
    line.receive(APPEND, later)
    line.apply(Stored.of(being_stored, "run"))
    assert (line.items, line.errand(0).action) == ([later], "read report")
    line.apply(Report(run_id="run", rest=[replace(first, step=1), follower]))
    assert line.items == [follower, later]
