"""Changes to one Schedule."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from nextcall import Call
from nextcall.base.loops import hub
from nextcall.client import schedules


def test_an_update_racing_a_pause_loses_neither(service):
    s = service.use("no_jobs.py")
    id = s.app.add(Call("job"), cron="0 0 1 1 *")
    with ThreadPoolExecutor(3) as pool:
        for minute in range(1, 9):
            verbs = [
                pool.submit(s.app.update, id, cron=f"{minute} 0 1 1 *"),
                pool.submit(s.app.pause, id),
                pool.submit(s.app.update, id, call=Call("job", minute)),
            ]
            assert [verb.result() for verb in verbs] == [None, 1, None]
            entry = s.app.get(id)
            assert (entry.state, entry.schedule) == ("paused", f"{minute} 0 1 1 *")
            assert entry.call == Call("job", minute)
            s.app.resume(id)


def test_a_schedule_keeps_the_time_of_its_resume_through_an_update(service):
    s = service.use("no_jobs.py")
    id, before = s.app.add(Call("job"), cron="0 0 1 1 *", paused=True), time.time()
    s.app.resume(id)
    s.app.update(id, cron="0 1 1 1 *")
    cron, _ = hub().wait(schedules.describe(s.app.temporal().server, id))
    assert before - 2 < cron.resumed_at < time.time() + 1
    assert schedules.fingerprint(cron) == schedules.fingerprint(replace(cron, resumed_at=0))
