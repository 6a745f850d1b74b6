"""Records a batch whose jobs waited in their lines, and a later look for a group's parked jobs."""

from tests.stored.recording import histories, write, write_open_work
from tests.waiting import until


def leave_a_batch_with_one_job_stored_and_one_skipped(service):
    s, worker = service.module, service.worker()
    s.app.pause(queue="held")
    s.app.batch([s.review("kept").on("approved")], then=s.summarise())
    s.app.send(s.review("kept"), "approved")
    removed = s.app.batch([s.review("skipped").on("approved")])
    s.app.add(s.review("skipped").on("approved again"), if_exists="append")
    s.app.remove(removed)
    service.entry(s.review("kept"), waits_for=())
    service.entry(s.review("skipped"), waits_for=("approved again",))
    until(lambda: removed not in [entry.id for entry in s.app.list()])
    service.stop(worker)


def record_held_up(service, folder):
    s = service.use("stored/held_up_jobs.py")
    leave_a_batch_with_one_job_stored_and_one_skipped(service)
    s.app.pause(group="acme")
    s.app.resume(group="acme")
    write_open_work(service, folder / "held-up")
    write(folder / "held-up" / "histories.jsonl", histories(service))
