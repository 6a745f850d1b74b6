"""The verbs work from any thread, loop or process, and say so when they reach no server."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from nextcall import App, UnavailableError
from tests.waiting import until

JOBS = "activities/agent_jobs.py"


def test_eight_processes_adding_at_once_make_one_agent(service):
    s = service.use(JOBS)
    adders = [service.spawn("-m", "tests.facade.racing_adder", forked=True) for _ in range(8)]
    service.worker()
    service.open()
    assert [adder.wait(60) for adder in adders] == [0] * 8
    (id,) = {adder.log().strip() for adder in adders}
    service.entry(id, runs=1)
    assert [entry.id for entry in s.app.list()] == [id]
    assert service.notes() == [["a", 0]]


def test_the_facade_works_from_threads_event_loops_and_forked_children(service):
    s = service.use(JOBS)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: s.app.add(s.weekly(), key=f"thread{n}"), range(8)))
    for n in range(3):
        asyncio.run(s.app.aio.add(s.weekly(), key=f"loop{n}"))
    service.python("-m", "tests.facade.forking_adder")
    until(lambda: len(s.app.list()) == 16)


def test_with_no_server_a_verb_names_the_address_and_the_fix(alone):
    s = alone.use(JOBS)
    with pytest.raises(UnavailableError, match=rf"{alone.address}.*check that it is running"):
        s.app.add(s.weekly())
    alone.server.start()
    id = s.app.add(s.weekly())
    alone.server.process.send_signal(signal.SIGSTOP)
    os.waitpid(alone.server.process.pid, os.WUNTRACED)
    with pytest.raises(UnavailableError, match="no answer in 4 s"):
        s.app.get(id)


def test_an_unknown_namespace_is_an_error_and_not_an_unknown_entry(service):
    with pytest.raises(UnavailableError, match="nowhere"):
        App("x", address=service.address, namespace="nowhere").get("x/agent/-/a/-")
