"""Changes to one Schedule that are made at the same time."""

from concurrent.futures import ThreadPoolExecutor

from nextcall import Call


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
