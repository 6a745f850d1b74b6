"""A function's former name still counts."""

import pytest

from nextcall.base.loops import hub
from nextcall.model.messages import Message, MessageRecord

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
    assert "stays dead, because another job has its key" in caplog.text


def test_many_jobs_are_appended_to_a_key_under_a_former_name(service):
    old = service.use(JOBS)
    id = old.app.add(old.index("faq", 0), key="faq")
    s = service.use(JOBS, is_renamed=True)
    s.app.add_many((s.index("faq", version) for version in (1, 2)), key="faq", if_exists="append")
    service.worker()
    assert s.app.wait(id, timeout="1m").state == "finished"
    assert service.notes("faq") == [0, 1, 2]


@pytest.mark.parametrize("is_dead", [False, True])
def test_the_id_of_the_present_name_finds_the_entry_and_leads_a_message_to_it(service, is_dead):
    """An outbox gives that id, since it does not ask Temporal."""
    old = service.use(JOBS)
    stored_as = old.app.add(old.index("faq", -1), key="faq", if_exists="append")
    if is_dead:
        service.drain()
    s = service.use(JOBS, is_renamed=True)
    id = stored_as.replace("/index/", "/reindex/")
    message = MessageRecord(id=id, message=Message("go", None), at=0, life="life")
    assert hub().wait(s.app.aio.locate(message)).id == stored_as
    assert s.app.get(id) == s.app.get(stored_as)
    assert s.app.remove(id) == 1


def test_an_import_does_not_repeat_an_entry_that_has_the_present_name(service):
    old = service.use(JOBS)
    old.app.add(old.index("faq", 0), key="faq")
    old.app.add(old.index("faq", 0), cron="0 0 1 1 *")
    (service.folder / "jobs.jsonl").write_text(service.cli("export").stdout)
    assert old.app.remove(name="index") == 2
    s = service.use(JOBS, is_renamed=True)
    s.app.add(s.index("faq", 0), key="faq")
    s.app.add(s.index("faq", 0), cron="0 0 1 1 *")
    assert "Stored 0 of 2" in service.cli("import", "jobs.jsonl", "--apply").stdout


def test_two_jobs_that_a_deploy_left_under_both_names_stay_apart(service):
    s = service.use(JOBS, is_renamed=True)
    s.app.add(s.index("faq", 1), key="faq")
    old = service.use(JOBS)
    old.app.add_many([old.index("faq", 2), old.index("faq", 3)], key="faq", if_exists="append")
    old_id = old.app.add(old.index("faq", 4), key="faq", if_exists="append")
    s = service.use(JOBS, is_renamed=True)
    (service.folder / "jobs.jsonl").write_text(service.cli("export").stdout)
    assert [s.app.remove(old_id), s.app.remove(old_id), s.app.remove(name="index")] == [3, 0, 1]
    assert "Stored 2 of 2" in service.cli("import", "jobs.jsonl", "--apply").stdout


def test_a_message_that_old_code_left_in_an_outbox_follows_its_job_to_the_new_name(service):
    s = service.use(JOBS, is_renamed=True)
    id = s.app.add(s.index("faq", 0), key="faq")
    former = id.replace("/reindex/", "/index/")
    message = MessageRecord(id=former, message=Message("go", None), at=0, life="life")
    assert hub().wait(s.app.aio.locate(message)).id == id
