def test_a_schedule_that_the_server_cannot_store_yet_holds_up_no_other_work(service):
    s = service.use("worker/stuck_schedule_jobs.py")
    service.open("in a worker")
    worker = service.worker()
    s.app.add(s.mail())
    assert service.noted(1) == ["mail"]
    assert "will be stored later" in worker.log() and s.app.get(s.report()) is None
    service.open("mended")
    service.entry(s.report(), state="waiting")
