"""Every kind of work on two workers, under seeded faults. `make soak` runs many more of them."""

import os
import random
import time
from contextlib import ExitStack, suppress

import pytest

from nextcall.base.loops import hub
from nextcall.model.views.selection import Selection
from tests.faults import checks
from tests.faults.faults import ClusterFaults, Faults
from tests.link import Link
from tests.servers.choice import IS_REAL
from tests.servers.cluster import Cluster
from tests.waiting import until

SEEDS = os.environ.get("FAULT_SEEDS", "1").split()
# A round has one fault of each kind, in a random order.
ROUNDS = int(os.environ.get("FAULT_ROUNDS", "1"))
AGENTS = 6
# The workers may fall behind while the faults last, so a longer run gets longer to catch up.
CATCH_UP = 180 + 20 * ROUNDS


@pytest.fixture
def links(alone):
    """Start the server, and give a link to it for each worker and for the producer."""
    addresses = [alone.address]
    if IS_REAL:
        alone.server = Cluster(alone.server.folder, nodes=2)
        addresses = [node.address for node in alone.server.nodes]
    alone.server.start()
    with ExitStack() as stack:
        own, *others = (stack.enter_context(Link(*addresses)) for _ in range(4))
        alone.address = own.address
        yield others


def create_databases(service):
    service.module.metadata.create_all(service.module.engine)
    service.python("-m", "tests.faults.create_django_tables")


def describe_open_records(service):
    """These tell a job that is lost from one that is held up, and by what."""
    found = hub().wait(service.app.temporal().scan(["job"], Selection(), thorough=True))
    live = [one for one in found if one.is_live]
    return "\n".join(
        f"{one.id} {one.entries[0].state} held={one.is_held} due={one.record.due} "
        f"{one.record.attempts}"
        for one in live
    )


def wait_for_the_rest(service):
    """A batch whose producer was killed or cut off stays open, and is shown as abandoned.

    So does a job whose message was never sent.
    """

    def open_jobs():
        entries = service.app.list(kind="job")
        return [entry for entry in entries if entry.trouble != "abandoned" and not entry.waits_for]

    def nothing_is_owed():
        time.sleep(1)  # Reading the ledger takes CPU time from the workers.
        return not checks.still_owed(service)

    with suppress(AssertionError):  # The next line says what is missing.
        until(nothing_is_owed, CATCH_UP)
    assert checks.still_owed(service) == set(), describe_open_records(service)
    until(lambda: not open_jobs(), 120)


@pytest.mark.timeout(400 + 200 * ROUNDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_lost_skipped_or_run_twice_at_once(alone, links, seed, record_property):
    s = alone.use("faults/jobs.py")
    alone.env["WITH_DJANGO"] = "1"
    create_databases(alone)
    s.app.sync()
    began = time.time()
    agents = [s.app.add(s.walk(agent)) for agent in range(AGENTS)]

    chance = random.Random(seed)
    faults = (ClusterFaults if IS_REAL else Faults)(alone, links, chance)
    alone.noted(1, "then")
    for _ in range(ROUNDS):
        for kind in chance.sample(faults.KINDS, len(faults.KINDS)):
            time.sleep(chance.uniform(0.5, 3))
            faults.cause(kind)
    faults.finish()

    minutes = set(range(int(began // 60 + 1) * 60, int(time.time()), 60))
    alone.open("stop")
    assert faults.producer.wait(120) == 0, faults.producer.log()
    wait_for_the_rest(alone)
    until(lambda: all(s.app.get(id).runs > 5 for id in agents), 180)
    alone.open("end")
    finished = [alone.entry(id, 120, state="finished") for id in agents]
    until(lambda: minutes <= set(alone.notes("tick")), CATCH_UP)

    assert [worker.poll() for worker in faults.workers] == [None, None]
    assert alone.notes("producer failed") == []
    checks.check_dead_jobs(alone)
    figures = {
        "faults": faults.done.total(),
        **checks.check_jobs(alone),
        **checks.check_http_adds(alone),
        **checks.check_outboxes(alone),
        **checks.check_batches(alone),
        **checks.check_replaced_jobs(alone, faults.freezes),
        **checks.check_steps_and_appended_jobs(alone, faults.freezes),
        **checks.check_removals(alone, faults.freezes),
        **checks.check_agents(alone, finished, faults.freezes),
        "cron firings": len(minutes),
    }
    record_property("fault figures", figures)
