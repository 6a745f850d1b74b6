"""A server from before standalone activities, which queued jobs need."""

import pytest

from nextcall import UnavailableError
from tests.waiting import until


def test_an_old_server_refuses_queued_jobs_and_runs_the_rest(alone):
    alone.server.settings += ("activity.enableStandalone=false",)
    alone.server.start()
    s = alone.use("client/old_server_jobs.py")
    with pytest.raises(UnavailableError, match=r"1\.32"):
        s.app.add(s.work(), delay="1h")
    alone.worker()
    alone.entry(s.app.add(s.agent(), group="g"), state="finished")
    s.app.run_now(s.broken())
    assert alone.entry(s.broken(), trouble="failing", runs=1).last_error == "OSError: down"
    until(lambda: alone.ask(lambda c: c.count_workflows("ExecutionStatus = 'Failed'")).count == 1)
    assert s.app.remove(group="g") == 0
