"""Records the histories of an agent and of a key that start anew.

The agent is added again and asked to run during its last run. The key is removed with a message.
"""

from tests.stored.recording import histories, write
from tests.waiting import until


def start_an_agent_anew(service):
    s, worker = service.use("testing/edge_jobs.py"), service.worker()
    service.entry(s.app.add(s.close_books(None)), state="finished")
    service.stop(worker)


def remove_a_key_that_has_a_message(service):
    s = service.use("testing/going_on_jobs.py")
    service.worker()
    id = s.app.add(s.deliver("a", 0, "dies"), key="a", if_exists="append")
    service.entry(id, state="dead")
    s.app.send(id, "go")
    s.app.remove(id)
    s.app.run(s.deliver("a", 1), key="a", if_exists="append", timeout="1m")


def record_new_starts(service, folder):
    start_an_agent_anew(service)
    remove_a_key_that_has_a_message(service)
    until(lambda: len(histories(service)) >= 2)
    (folder / "new-starts").mkdir()
    write(folder / "new-starts" / "histories.jsonl", histories(service))
