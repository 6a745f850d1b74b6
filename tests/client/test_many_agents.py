"""Past a few hundred agents, `list` asks whether a worker is there, and then trusts the memos."""

from nextcall import Call
from nextcall.base.loops import hub
from nextcall.client import agents
from tests.waiting import until


def test_the_answer_that_shows_a_worker_can_be_read(service):
    s = service.use("activities/pack_jobs.py")
    id = s.app.add(Call("sleeper"), every="1d", delay="1d")
    service.worker()
    until(lambda: hub().wait(agents.has_worker(s.app.temporal().server, id)))
