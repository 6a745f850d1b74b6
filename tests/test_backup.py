"""`nextcall export`, and importing what it wrote."""

import json

import pytest

from nextcall import backup
from nextcall.client import queues
from tests.servers.choice import temporal_server

JOBS = "shop_jobs.py"


def test_an_import_brings_back_removed_jobs_and_not_those_that_ran(service):
    s = service.use("activities/queue_jobs.py")
    s.app.add(s.work(0))
    s.app.add(s.work(1), delay=0.01, group="g")
    s.app.add_many([s.work(2), s.work(3)], group="g")
    (service.folder / "jobs.jsonl").write_text(service.cli("export").stdout)
    s.app.remove(group="g")
    service.drain()
    assert "Stored 2 of 3" in service.cli("import", "jobs.jsonl", "--apply").stdout
    service.drain()
    assert sorted(service.notes()) == [0, 1, 2, 3]


@pytest.mark.parametrize("jobs", [1, 3])
def test_an_import_does_not_bring_back_dead_jobs_that_were_resumed(service, jobs):
    s = service.use("client/stored_jobs.py")
    s.app.add_many(map(s.fail_once, range(jobs)))
    service.drain()
    (service.folder / "jobs.jsonl").write_text(service.cli("export").stdout)
    assert s.app.resume(state="dead") == jobs
    assert "Stored 0 of 1" in service.cli("import", "jobs.jsonl", "--apply").stdout


def test_an_export_restores_every_kind_on_another_server(service, tmp_path):
    s = service.use(JOBS)
    s.app.add(s.sync("a"), group="g", every="2d")
    s.app.add(s.sync("b"), paused=True)
    s.app.add(s.mail("report"), cron="0 3 1 1 *", tz="Asia/Tokyo", paused=True)
    s.app.add(s.mail("later"), delay="1d")
    s.app.add_many([s.mail("fail"), s.mail("fail fatal")])
    service.drain()
    s.app.add_many(s.mail(f"packed {n}") for n in range(3))
    (tmp_path / "jobs.jsonl").write_text(exported := service.cli("export").stdout)

    def everything():
        asked = ([], ["--kind", "job"], ["--state", "dead"])
        return [entry for words in asked for entry in service.json("list", *words)]

    before = everything()
    assert len(before) == 9
    with temporal_server(tmp_path / "other") as other:
        service.address = other.address
        service.use(JOBS)
        (tmp_path / "cut.jsonl").write_text("".join(exported.splitlines(True)[:3]))
        assert "cut short" in service.refused("import", "cut.jsonl", "--apply")
        assert len(service.json("import", "jobs.jsonl")["entries"]) == 7
        assert "Stored 7 of 7" in service.cli("import", "jobs.jsonl", "--apply").stdout
        assert "Stored 0 of 7" in service.cli("import", "jobs.jsonl", "--apply").stdout
        assert everything() == before
        service.drain()
        assert sorted(service.notes("mail"))[2:] == ["packed 0", "packed 1", "packed 2"]
        service.app = None


def test_with_a_codec_an_export_is_encoded_unless_plain_and_both_forms_import(service):
    s = service.use(JOBS, encrypted=True)
    id = s.app.add(s.mail("TOPSECRET"), key="k", delay="1h")
    for words in ([], ["--plain"]):
        exported = service.cli("export", *words).stdout
        assert ("TOPSECRET" in exported) == bool(words)
        (service.folder / "jobs.jsonl").write_text(exported)
        if not words:
            service.use(JOBS)
            assert "codec" in service.refused("import", "jobs.jsonl")
            service.use(JOBS, encrypted=True)
        s.app.remove(id)
        assert "Stored 1 of 1" in service.cli("import", "jobs.jsonl", "--apply").stdout
        assert s.app.get(id).call == s.mail("TOPSECRET")


def test_an_export_that_was_made_into_one_array_is_refused(offline):
    (offline.folder / "jobs.json").write_text('[{"format":"nextcall-export","version":2}]')
    assert "one JSON object on each line" in offline.refused("import", "jobs.json")


def test_going_back_with_our_own_export_is_refused_and_does_not_restore_it(offline):
    (offline.folder / "jobs.jsonl").write_text(
        '{"format":"nextcall-export","version":2}\n{"end":0}\n'
    )
    assert "that of b_agent" in offline.refused("import", "jobs.jsonl", "--back")


def test_a_job_that_has_just_died_is_exported_once(service, monkeypatch):
    s = service.use(JOBS)
    service.worker()
    id = s.app.add(s.mail("fail fatal"), key="k")
    service.entry(id, state="dead")
    listed = queues.listed

    async def listed_late(server, prefix, condition):
        """Temporal's lists still show the job as open."""
        return [id] if id.startswith(prefix) else await listed(server, prefix, condition)

    monkeypatch.setattr(queues, "listed", listed_late)
    *_, last_line = backup.export(s.app, plain=True)
    assert json.loads(last_line) == {"end": 1}
