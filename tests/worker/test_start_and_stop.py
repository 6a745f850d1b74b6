import os
import signal
import sys

import psutil
import pytest


def test_a_schedule_that_the_server_cannot_store_yet_holds_up_no_other_work(service):
    s = service.use("worker/stuck_schedule_jobs.py")
    service.open("in a worker")
    worker = service.worker()
    s.app.add(s.mail())
    assert service.noted(1) == ["mail"]
    assert "will be stored later" in worker.log() and s.app.get(s.report()) is None
    service.open("mended")
    service.entry(s.report(), state="waiting")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets kill name a thread")
def test_a_worker_stops_whichever_of_its_threads_gets_the_signal(service):
    service.use("shop_jobs.py")
    worker = service.worker()
    other_threads = {thread.id for thread in psutil.Process(worker.pid).threads()} - {worker.pid}
    os.kill(min(other_threads), signal.SIGTERM)
    assert worker.wait(60) == 0
