"""Agents, cron jobs and queues on two workers, under seeded faults. `make soak` runs it longer."""

import os
import random
import signal
import threading
import time
from collections import Counter, defaultdict

import pytest

from nextcall import PartlyAddedError, UnavailableError
from nextcall.model.limits import LOST_AFTER
from tests.support import until

SECONDS = float(os.environ.get("FAULT_SECONDS", "45"))
SEED = int(os.environ.get("FAULT_SEED", "1"))
AGENTS = 6

CODE = """
app.queue("limited", limit=3)

@app.agent(every=0.2)
def walk(agent: int, step: int = 0) -> Call | None:
    note("in", agent, step, os.getpid(), time.time())
    try:
        time.sleep(0.1)
    finally:
        note("out", agent, step, os.getpid(), time.time())
    return None if is_open("end") else walk(agent, step + 1)

@app.job(backoff=0.2, attempts=20)
def work(n: int):
    if n % 20 == 0 and first_time(n):
        raise OSError("once")
    time.sleep(0.01)
    note("job", n)

@app.cron("* * * * *", overlap="queue", missed="all")
def tick():
    note("tick", current().scheduled_at.timestamp())
"""


class Faults:
    def __init__(self, service):
        self.service = service
        self.workers = [self._worker(), self._worker()]
        self.done = Counter()
        # When some worker was cut off from the server: the one time that an agent may overlap.
        self.cut_off = []

    def _worker(self):
        return self.service.worker("--grace", "1s", wait=False)

    def kill_worker(self, which):
        self.workers[which].kill()
        self.workers[which] = self._worker()

    def deploy(self, which):
        for place in (which, 1 - which):
            old, self.workers[place] = self.workers[place], self._worker()
            until(lambda old=old: " serves " in old.log())
            self.service.stop(old)

    def freeze_worker(self, which):
        began = time.time()
        self.workers[which].send_signal(signal.SIGSTOP)
        time.sleep(LOST_AFTER + 2)
        self.workers[which].send_signal(signal.SIGCONT)
        self.cut_off.append((began, time.time() + 2, self.workers[which].pid))

    def kill_server(self, which):
        self.service.server.kill()
        time.sleep(1 + 2 * which)
        self.service.server.start()


def produce(s, acknowledged, stop):
    chance, n = random.Random(SEED), 0
    while not stop.wait(0.15):
        count = chance.choice([1, 1, 1, 40])
        options = chance.choice([{}, {}, {"queue": "limited"}, {"delay": 1}, {"key_by": "n"}])
        numbers = range(n, n := n + (1 if options.keys() & {"delay", "key_by"} else count))
        try:
            s.app.add_many(map(s.work, numbers), **options)
        except PartlyAddedError as error:
            assert isinstance(error.__cause__, UnavailableError)
        else:
            acknowledged.update(numbers)


def overlaps(service, faults):
    """Runs of one agent at the same time. A run with no end was killed, and covers nothing."""
    began, spans = {}, defaultdict(list)
    for row in service.notes():
        if row[0] == "in":
            began[tuple(row[1:4])] = row[4]
        elif row[0] == "out" and tuple(row[1:4]) in began:
            spans[row[1]].append((began.pop(tuple(row[1:4])), row[4], row[3]))
    for runs in map(sorted, spans.values()):
        latest = runs[0]
        for run in runs[1:]:
            if run[0] < latest[1]:
                yield any(
                    pid in (run[2], latest[2]) and start <= run[0] <= end
                    for start, end, pid in faults.cut_off
                )
            latest = max(latest, run, key=lambda span: span[1])


@pytest.mark.timeout(SECONDS + 300)
def test_nothing_is_lost_skipped_or_run_twice_at_once(alone):
    alone.server.start()
    s = alone.write(CODE)
    s.app.sync()
    began = time.time()
    agents = [s.app.add(s.walk(agent)) for agent in range(AGENTS)]
    faults, chance = Faults(alone), random.Random(SEED)
    acknowledged, stop = set(), threading.Event()
    producer = threading.Thread(target=produce, args=(s, acknowledged, stop))
    producer.start()
    try:
        kinds = ["kill_worker", "kill_worker", "deploy", "freeze_worker", "kill_server"]
        while time.time() < began + SECONDS:
            for kind in chance.sample(kinds, len(kinds)):
                time.sleep(chance.uniform(1, 4))
                getattr(faults, kind)(chance.randrange(2))
                faults.done[kind] += 1
    finally:
        stop.set()
        producer.join()
    minutes = set(range(int(began // 60 + 1) * 60, int(time.time()), 60))
    until(lambda: all(s.app.get(id).runs > 5 for id in agents), 180)
    alone.open("end")

    until(lambda: acknowledged <= set(alone.notes("job")), 180)
    until(lambda: minutes <= set(alone.notes("tick")), 120)
    finished = [alone.entry(id, 120, state="finished") for id in agents]
    for agent, entry in enumerate(finished):
        steps = {step for who, step, *_ in alone.notes("out") if who == agent}
        assert steps >= set(range(entry.runs))
    excused = list(overlaps(alone, faults))
    assert all(excused)
    assert s.app.list(state="dead") == []
    assert [worker.poll() for worker in faults.workers] == [None, None]
    jobs, steps = alone.notes("job"), sum(entry.runs for entry in finished)
    print(
        f"\nFaults: {dict(faults.done)}\n"
        f"Jobs: {len(acknowledged)} acknowledged, 0 lost, {len(jobs) - len(set(jobs))} repeats\n"
        f"Steps: {steps}, 0 skipped, {len(alone.notes('in')) - steps} repeats, "
        f"{len(excused)} overlaps with a frozen worker, 0 others\n"
        f"Cron: {len(minutes)} firings, 0 missed"
    )
