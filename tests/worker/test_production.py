"""A worker in production: stopping, outages, status, metrics, backups and codecs."""

import urllib.request

import pytest

from nextcall import App, InvalidError
from tests.support import Temporal, free_port, until

EVERY_KIND = """
@app.agent(every="1d")
def sync(shop: str, cursor: int = 0) -> Call:
    note("sync", shop, cursor)
    if shop.startswith("fail"):
        raise Fatal(shop) if "fatal" in shop else OSError(shop)
    return sync(shop, cursor + 1)

@app.job(attempts=2, backoff="1h")
def mail(to: str):
    note("mail", to)
    if to.startswith("fail"):
        raise Fatal(to) if "fatal" in to else OSError(to)
    return to
"""


def test_sigterm_gives_grace_sets_stopping_and_hands_back_the_rest(service):
    s = service.write("""
        @contextlib.asynccontextmanager
        async def lifespan():
            yield
            note("closed")

        app = make_app(lifespan=lifespan)

        @app.agent(every="1h")
        def polite(n: int = 0) -> Call:
            note("start")
            while not current().stopping:
                time.sleep(0.02)
            return polite(n + 1)

        @app.agent(every="1h")
        async def stubborn() -> Call:
            note("start")
            await asyncio.sleep(600)
    """)
    worker = service.worker("--grace", "2s")
    polite, stubborn = s.app.add(s.polite()), s.app.add(s.stubborn())
    service.noted(2, "start")
    service.stop(worker)
    assert service.notes()[-1] == "closed"
    assert s.app.get(polite).call == s.polite(1)
    assert (s.app.get(stubborn).state, s.app.get(stubborn).last_error) == ("waiting", None)


def test_a_thread_that_will_not_end_neither_holds_the_worker_nor_spends_an_attempt(service):
    s = service.write("""
        @app.job(attempts=1)
        def blocked():
            note(current().attempt)
            if first_time("block"):
                threading.Lock().acquire() and time.sleep(600)
    """)
    worker = service.worker("--grace", "0")
    id = s.app.add(s.blocked(), key="k")
    service.noted(1)
    service.stop(worker)
    service.worker()
    service.entry(id, state="finished")
    assert service.notes() == [1, 1]


def test_a_long_job_is_kept_by_heartbeats_and_moves_after_a_kill(service):
    s = service.write("""
        @app.job
        async def blocks_its_loop():
            note("start", os.getppid())
            if first_time("long"):
                time.sleep(1.5 * float(os.environ["NEXTCALL_LOST_AFTER"]))
                note("kept")
                hold()

        @app.agent(every=0.2)
        def ticks() -> Call:
            note("tick")
            return ticks()
    """)
    first = service.worker()
    id = s.app.add(s.blocks_its_loop(), key="k")
    service.noted(1, "start")
    s.app.add(s.ticks())
    service.noted(1, "kept")
    assert service.notes("start") == [first.pid] and len(service.notes("tick")) > 2
    second = service.worker()
    first.kill()
    service.entry(id, state="finished")
    assert service.notes("start") == [first.pid, second.pid]


@pytest.mark.parametrize("define", ["def", "async def"])
def test_sys_exit_in_a_job_does_not_end_the_worker(service, define):
    s = service.write(f"@app.job(attempts=1)\n{define} leave(): sys.exit(3)")
    worker = service.worker()
    for key in "ab":
        assert (
            service.entry(s.app.add(s.leave(), key=key), state="dead").last_error == "SystemExit: 3"
        )
    assert worker.poll() is None


def test_a_worker_waits_for_the_server_and_all_ride_out_its_restart(alone):
    s = alone.write(EVERY_KIND)
    worker = alone.worker(wait=False)
    until(lambda: "waiting for the server" in worker.log())
    for round in "ab":
        alone.server.start()
        alone.entry(s.app.add(s.sync(round)), runs=1)
        alone.entry(s.app.add(s.mail(round), key=round), state="finished")
        alone.server.kill()
    alone.stop(worker)


def test_status_names_what_did_not_run_and_spares_an_operators_pause(service):
    s = service.write(EVERY_KIND + "app.queue('idle')")
    worker = service.worker("default")
    s.app.add(s.sync("paused"), paused=True)
    service.entry(s.app.add(s.sync("good")), runs=1)
    healthy = service.json("status")
    assert [(q["name"], len(q["workers"])) for q in healthy["queues"]] == [
        ("default", 1),
        ("idle", 0),
    ]

    expected = {
        ("failing", s.app.add(s.sync("fail"))),
        ("paused by an error", s.app.add(s.sync("fail fatal"))),
        ("failing", s.app.add(s.mail("fail"), key="k")),
        ("dead", service.entry(s.app.add(s.mail("fail fatal"), key="d"), state="dead").id),
        ("unknown", s.app.add(s.Call("stranger"), key="k")),
        (
            "overdue",
            s.app.add(s.mail("x"), queue="idle", at=s.app.list()[0].last_run.replace(year=2020)),
        ),
        ("unserved", "idle"),
    }
    until(lambda: {(p.kind, p.id) for p in s.app.status().problems} == expected)
    assert "unserved" in service.cli("status", status=1).stdout
    service.stop(worker)
    until(lambda: not s.app.status().queues[0].workers, 30)


def test_metrics_have_runs_by_name_beside_the_sdks(service):
    s = service.write(EVERY_KIND)
    port = free_port()
    service.worker("--metrics", f"127.0.0.1:{port}")
    service.entry(s.app.add(s.mail("ok"), key="a"), state="finished")
    service.entry(s.app.add(s.mail("fail"), key="b"), state="retrying")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    lines = opener.open(f"http://127.0.0.1:{port}/metrics").read().decode().splitlines()

    def has(*parts):
        return any(all(part in line for part in parts) for line in lines)

    assert has("nextcall_runs_total{", 'name="mail"', 'outcome="ok"', "} 1")
    assert has("nextcall_runs_total{", 'outcome="failed"', "} 1")
    assert has("nextcall_run_seconds_bucket{", 'le="0.01"')
    assert has("nextcall_lateness_seconds_bucket{", 'name="mail"')
    assert has("nextcall_last_success_timestamp_seconds{") and has("temporal_request")


def test_an_export_restores_every_kind_on_another_server(service, tmp_path):
    s = service.write(EVERY_KIND)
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
    with Temporal(tmp_path / "other") as other:
        service.address = other.address
        service.write(EVERY_KIND)
        (tmp_path / "cut.jsonl").write_text("".join(exported.splitlines(True)[:3]))
        assert "cut short" in service.refused("import", "cut.jsonl", "--apply")
        assert len(service.json("import", "jobs.jsonl")["entries"]) == 7
        assert "Stored 7 of 7" in service.cli("import", "jobs.jsonl", "--apply").stdout
        assert "Stored 0 of 7" in service.cli("import", "jobs.jsonl", "--apply").stdout
        assert everything() == before
        service.drain()
        assert sorted(service.notes("mail"))[2:] == ["packed 0", "packed 1", "packed 2"]
        service.app = None


CODEC = """
from cryptography.fernet import Fernet
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

class Codec(PayloadCodec):
    key = Fernet(b"k" * 43 + b"=")

    async def encode(self, payloads):
        sealed = (self.key.encrypt(one.SerializeToString()) for one in payloads)
        return [Payload(metadata={"encoding": b"binary/encrypted"}, data=one) for one in sealed]

    async def decode(self, payloads):
        return [Payload.FromString(self.key.decrypt(one.data)) for one in payloads]

app = make_app(codec=Codec())
"""


def test_with_a_codec_no_argument_result_or_error_is_readable_on_the_server(alone):
    alone.server.start()
    s = alone.write(CODEC + EVERY_KIND)
    worker = alone.worker()
    secret = "TOPSECRET" + "я" * 200
    agent = s.app.add(s.sync(secret), key="k")
    alone.entry(agent, runs=1)
    s.app.update(agent, call=s.sync(f"fail {secret}"), delay=0)
    alone.entry(agent, state="retrying")
    assert alone.entry(s.app.add(s.mail(secret), key_by="to"), state="finished").result == secret
    alone.entry(s.app.add(s.mail(f"fail {secret}"), key="k"), state="retrying")
    s.app.add_many([s.mail(f"fail fatal {secret}"), s.mail(secret)])
    cron = s.app.add(s.mail(f"fail fatal {secret}"), cron="0 0 1 1 *")
    for runs in (1, 2):
        s.app.run_now(cron)
        assert "TOPSECRET" in alone.entry(cron, runs=runs).last_error
    until(lambda: len(s.app.list(state="dead")) == 3)
    with pytest.raises(InvalidError, match="codec"):
        App(alone.name, address=alone.address).get(agent)
    assert not [line for line in worker.log().splitlines() if " ran in " in line and "TOP" in line]
    alone.server.kill()
    # Every history, memo, summary and heartbeat is in these files.
    stored = b"".join(path.read_bytes() for path in alone.server.folder.glob("temporal.db*"))
    assert alone.name.encode() in stored and b"TOPSECRET" not in stored


def test_with_a_codec_an_export_is_encoded_unless_plain_and_both_forms_import(service):
    s = service.write(CODEC + EVERY_KIND)
    id = s.app.add(s.mail("TOPSECRET"), key="k", delay="1h")
    for words in ([], ["--plain"]):
        exported = service.cli("export", *words).stdout
        assert ("TOPSECRET" in exported) == bool(words)
        (service.folder / "jobs.jsonl").write_text(exported)
        if not words:
            service.write(EVERY_KIND)
            assert "codec" in service.refused("import", "jobs.jsonl")
            service.write(CODEC + EVERY_KIND)
        s.app.remove(id)
        assert "Stored 1 of 1" in service.cli("import", "jobs.jsonl", "--apply").stdout
        assert s.app.get(id).call == s.mail("TOPSECRET")


def test_neither_dict_config_nor_an_unusable_declaration_hides_a_failure(service):
    s = service.use("worker/awkward_jobs.py")
    worker = service.worker()
    assert "unusable(connection=)" in worker.log() and "Traceback" not in worker.log()
    dead = service.entry(s.app.add(s.fail(), key="k"), state="dead")
    until(lambda: "fail failed in" in worker.log() and "fail is dead" in worker.log())
    assert dead.traceback.splitlines()[1].endswith(", in fail")
