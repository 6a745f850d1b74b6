"""What a worker's log shows."""

from tests.waiting import until


def test_neither_dict_config_nor_an_unusable_declaration_hides_a_failure(service):
    s = service.use("worker/awkward_jobs.py")
    worker = service.worker()
    assert "unusable(connection=)" in worker.log() and "Traceback" not in worker.log()
    dead = service.entry(s.app.add(s.fail(), key="k"), state="dead")
    until(lambda: "fail failed in" in worker.log() and "fail is dead" in worker.log())
    assert dead.traceback.splitlines()[1].endswith(", in fail")
