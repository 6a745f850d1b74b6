"""A worker's Prometheus metrics."""

import urllib.request

from tests.servers.ports import free_port
from tests.waiting import until

JOBS = "shop_jobs.py"


def test_metrics_have_runs_by_name_beside_the_sdks(service):
    s = service.use(JOBS)
    port = free_port()
    service.worker("--metrics", f"127.0.0.1:{port}")
    service.entry(s.app.add(s.mail("ok"), key="a"), state="finished")
    service.entry(s.app.add(s.mail("fail"), key="b"), state="retrying")
    s.app.add(s.mail("fail fatal"))
    s.app.add_many(s.mail(f"fail fatal {number}") for number in range(3))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def has(*parts):
        lines = opener.open(f"http://127.0.0.1:{port}/metrics").read().decode().splitlines()
        return any(all(part in line for part in parts) for line in lines)

    until(lambda: has("nextcall_dead_jobs_total{", 'name="mail"', "} 4"))
    assert has("nextcall_runs_total{", 'name="mail"', 'outcome="ok"', "} 1")
    assert has("nextcall_runs_total{", 'outcome="failed"', "} 1")
    assert has("nextcall_run_seconds_bucket{", 'le="0.01"')
    assert has("nextcall_lateness_seconds_bucket{", 'name="mail"')
    assert has("nextcall_last_success_timestamp_seconds{") and has("temporal_request")
