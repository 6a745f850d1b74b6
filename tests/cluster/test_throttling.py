"""A namespace that is over its rate limits."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from nextcall.client import server, store

# It takes 20 requests a second, and no list call at all.
SETTINGS = (
    "frontend.namespaceRPS=20",
    "frontend.namespaceBurstRatio=1",
    "frontend.namespaceRPS.visibility=0",
)

JOBS = 45


@pytest.fixture(autouse=True)
def without_clean_up(service):
    """Looking for schedules to delete would take a list call."""
    yield
    service.app = None


def test_a_throttled_server_is_waited_for(s):
    with ThreadPoolExecutor(JOBS) as threads:
        ids = threads.map(lambda n: s.app.add(s.work(n), key=n), range(JOBS))
    assert len(set(ids)) == JOBS


@pytest.mark.long
def test_a_server_that_goes_on_refusing_is_named_as_throttled_and_only_on_stderr(service, s):
    """This waits out all the SDK's retries, because it would log only the later ones."""
    done = service.cli("list", "--json", status=1)
    (line,) = done.stderr.splitlines()
    assert "has throttled us (namespace rate limit exceeded); slow down, or raise" in line
    assert done.stdout == ""


def test_add_many_slows_down_and_finishes(service, s, monkeypatch):
    ids = [s.app.aio.plan(s.work(n), {"key_by": "n"}).id for n in range(JOBS)]
    with monkeypatch.context() as patch:
        # The SDK now gives up at the first refusal, as it otherwise would after a long wait.
        patch.setattr(server, "_RETRY_FOR", 1)
        assert s.app.add_many(map(s.work, range(JOBS)), key_by="n") == JOBS
    patient = service.use("cluster/jobs.py").app
    assert [patient.get(id).call for id in ids] == [s.work(n) for n in range(JOBS)]


def test_add_many_goes_on_when_throttling_takes_an_agent_past_its_deadline(s, monkeypatch):
    # The SDK waits about this long after a refusal. The first add also spends 0.8 s on a list call.
    monkeypatch.setattr(store, "_ENTRY_DEADLINE", 1.0)
    assert s.app.add_many(map(s.failing, range(JOBS)), key_by="n") == JOBS
