"""The worker's health endpoint, and the metric behind the alert for a lost server."""

import re
import time

import httpx2
import pytest

from tests.link import Link
from tests.servers.ports import free_port, is_listening
from tests.waiting import until

JOBS = "worker/health_jobs.py"
OK = (200, "ok")


def get(port, path):
    answer = httpx2.get(f"http://127.0.0.1:{port}{path}", trust_env=False)
    return answer.status_code, answer.text.strip()


@pytest.mark.long
def test_it_is_ready_only_while_it_can_take_work_and_live_all_along(service):
    def last_contact():
        pattern = r"^nextcall_last_contact_timestamp_seconds\{.*\} (.*)"
        return float(re.search(pattern, get(metrics, "/metrics")[1], re.MULTILINE)[1])

    service.use(JOBS)
    port, metrics = free_port(), free_port()
    with Link(service.address) as link:
        service.connect_workers_to(link.address)
        service.worker("--health", f":{port}", "--metrics", f":{metrics}", wait=False)
        until(lambda: is_listening(port))
        until(lambda: get(port, "/ready") == (503, "no job process is ready"))
        service.open("start")
        until(lambda: get(port, "/ready") == OK)

        link.cut()
        until(lambda: get(port, "/ready") == (503, "Temporal does not answer"))
        assert get(port, "/live") == OK
        assert last_contact() < time.time() - 9
        mended_at = time.time()
        link.mend()
        until(lambda: get(port, "/ready") == OK and last_contact() > mended_at)
        assert get(port, "/")[0] == 404


@pytest.mark.long
def test_a_worker_whose_loop_is_stuck_is_not_live(service):
    service.use(JOBS, may_stick=True)
    for gate in ("in a worker", "start"):
        service.open(gate)
    service.worker("--health", f"127.0.0.1:{(port := free_port())}")
    until(lambda: get(port, "/live") == OK)
    service.open("stick")
    until(lambda: get(port, "/live")[0] == 503)
    assert "loop has been stuck" in get(port, "/ready")[1]
    service.open("go on")
    until(lambda: get(port, "/live") == OK)


@pytest.mark.parametrize("address", ["9465x", "127.0.0.1:70000", "127.0.0.1:"])
def test_a_bad_address_is_named(offline, address):
    offline.use(JOBS)
    assert repr(address) in offline.refused("worker", "--health", address)
