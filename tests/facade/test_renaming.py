"""A function's former name still counts."""

import pytest

JOBS = "facade/renamed_jobs.py"


def test_a_key_matches_a_job_that_waits_under_a_former_name(service):
    old = service.use(JOBS)
    kept, replaced = (old.app.add(old.index(key, 1), key=key) for key in ("kept", "replaced"))
    s = service.use(JOBS, is_renamed=True)
    assert s.app.add(s.index("kept", 2), key="kept") == kept
    assert s.app.add(s.index("replaced", 2), key="replaced", if_exists="replace") == replaced
    assert s.app.get(s.index("replaced", 0), key="replaced").call == s.index("replaced", 2)
    service.worker()
    for id in (kept, replaced):
        service.entry(id, state="finished")
    assert sorted(service.notes()) == [["kept", 1], ["replaced", 2]]
    assert "/reindex/" in s.app.add(s.index("kept", 3), key="kept")


def test_a_batch_waits_for_such_a_job_and_adds_no_second_one(service):
    old = service.use(JOBS)
    old.app.add(old.index("faq", 1), key_by="document")
    s = service.use(JOBS, is_renamed=True)
    id = s.app.batch([s.index("faq", 2)], key_by="document")
    service.worker()
    service.entry(id, state="finished")
    assert service.notes() == [["faq", 1]]


def test_a_dead_appended_job_keeps_its_key_under_a_former_name(service):
    old = service.use(JOBS)
    id = old.app.add(old.index("faq", -1), key="faq", if_exists="append")
    service.drain()
    s = service.use(JOBS, is_renamed=True)
    assert s.app.add(s.index("faq", 2), key="faq", if_exists="append") == id
    assert (s.app.get(id).state, s.app.get(id).behind) == ("dead", 1)


@pytest.mark.parametrize("is_renamed", [False, True])
def test_a_job_stays_dead_while_another_has_its_key(service, caplog, is_renamed):
    old = service.use(JOBS)
    old.app.add(old.index("faq", -1), key="faq")
    service.drain()
    s = service.use(JOBS, is_renamed=is_renamed)
    s.app.add(s.index("faq", 2), key="faq")
    assert s.app.resume(state="dead", dry_run=True) == s.app.resume(state="dead") == 0
    assert "stays dead, because a job with the same key is open" in caplog.text
