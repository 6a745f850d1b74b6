"""What `status` reports."""

from datetime import UTC, datetime

from nextcall import Call
from tests.waiting import until

JOBS = "shop_jobs.py"


def test_status_names_what_did_not_run_and_spares_an_operators_pause(service):
    s = service.use(JOBS, queues={"idle": {}})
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
        ("unknown", s.app.add(Call("stranger"), key="k")),
        ("overdue", s.app.add(s.mail("x"), queue="idle", at=datetime(2020, 1, 1, tzinfo=UTC))),
        ("unserved", "idle"),
    }
    until(lambda: {(p.kind, p.id) for p in s.app.status().problems} == expected)
    assert "unserved" in service.cli("status", status=1).stdout
    service.stop(worker)
    until(lambda: not s.app.status().queues[0].workers, 30)
