"""Agents, cron jobs and queues on two workers, under seeded faults. `make soak` runs it longer."""

import os
import random
import signal
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress

import psutil
import pytest

from nextcall import PartlyAddedError, UnavailableError
from nextcall.model.limits import LOST_AFTER
from tests.link import Link
from tests.support import until

SECONDS = float(os.environ.get("FAULT_SECONDS", "45"))
SEED = int(os.environ.get("FAULT_SEED", "1"))
AGENTS = 6


class Faults:
    """Each public method is one kind of fault. `which` is 0 or 1, and mostly picks the worker."""

    KINDS = (
        "kill_worker",
        "kill_job_process",
        "deploy",
        "freeze_machine",
        "kill_server",
        "cut_network",
        "hang",
        "hold_the_gil",
    )

    def __init__(self, service, links):
        self.service, self.links = service, links
        self.workers = [self._worker(0), self._worker(1)]
        self.done = Counter()
        self.gil_holds = set()
        # When which processes were frozen: the one time that an agent may overlap itself.
        self.frozen = []

    def _worker(self, which):
        self.service.connect_workers_to(self.links[which].address)
        return self.service.worker("--grace", "1s", "--processes", 1 + which, wait=False)

    def kill_worker(self, which):
        self.workers[which].kill()
        self.workers[which] = self._worker(which)

    def kill_job_process(self, which):
        """One that is running agents, as the kernel would when memory runs out."""
        before = len(self.service.notes("in"))
        pid = self.service.noted(before + 1, "in", 120)[-1][2]
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    def deploy(self, which):
        for place in (which, 1 - which):
            old, self.workers[place] = self.workers[place], self._worker(place)
            until(lambda old=old: " serves " in old.log())
            self.service.stop(old)

    def freeze_machine(self, which):
        supervisor, began = psutil.Process(self.workers[which].pid), time.time()
        supervisor.suspend()
        processes = supervisor.children(recursive=True)
        for process in processes:
            process.suspend()
        time.sleep(LOST_AFTER + 2)
        for process in (*processes, supervisor):
            with suppress(psutil.NoSuchProcess):
                process.resume()
        self.frozen.append((began, time.time() + 2, {process.pid for process in processes}))

    def kill_server(self, which):
        self.service.server.kill()
        time.sleep(1 + 2 * which)
        self.service.server.start()

    def cut_network(self, which):
        link = self.links[which]
        link.cut() if self.done["cut_network"] % 2 else link.stall()
        time.sleep(LOST_AFTER + 2)
        link.mend()

    def hang(self, which):
        self.service.app.add(self.service.module.hang())

    def hold_the_gil(self, which):
        self.service.app.add(self.service.module.hold_the_gil(len(self.gil_holds)))
        self.gil_holds.add(len(self.gil_holds))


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
                    pids & {run[2], latest[2]} and start <= run[0] <= end
                    for start, end, pids in faults.frozen
                )
            latest = max(latest, run, key=lambda span: span[1])


@pytest.fixture
def links(alone):
    with Link(alone.address) as one, Link(alone.address) as other:
        yield one, other


@pytest.mark.timeout(SECONDS + 300)
def test_nothing_is_lost_skipped_or_run_twice_at_once(alone, links):
    alone.server.start()
    s = alone.use("fault_jobs.py")
    s.app.sync()
    began = time.time()
    agents = [s.app.add(s.walk(agent)) for agent in range(AGENTS)]
    faults, chance = Faults(alone, links), random.Random(SEED)
    acknowledged, stop = set(), threading.Event()
    producer = threading.Thread(target=produce, args=(s, acknowledged, stop))
    producer.start()
    try:
        while time.time() < began + SECONDS:
            for kind in chance.sample(Faults.KINDS, len(Faults.KINDS)):
                time.sleep(chance.uniform(1, 3))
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
    until(lambda: faults.gil_holds <= set(alone.notes("held")) and not s.app.list(kind="job"), 120)
    dead = {(entry.name, entry.last_error[:9]) for entry in s.app.list(state="dead")}
    assert dead in ({("hang", "timed out")}, {("hang", "timed out"), ("hang", "crashed: ")})
    assert [worker.poll() for worker in faults.workers] == [None, None]
    jobs, steps = alone.notes("job"), sum(entry.runs for entry in finished)
    print(
        f"\nFaults: {dict(faults.done)}\n"
        f"Jobs: {len(acknowledged)} acknowledged, 0 lost, {len(jobs) - len(set(jobs))} repeats\n"
        f"Steps: {steps}, 0 skipped, {len(alone.notes('in')) - steps} repeats, "
        f"{len(excused)} overlaps on a frozen machine, 0 others\n"
        f"Cron: {len(minutes)} firings, 0 missed"
    )
