"""What the jobs of a web process start from."""

import pytest

from tests.support import serve

JOBS = "web/startup_jobs.py"


@pytest.mark.parametrize("lifespan", ["on", "off"])
def test_an_async_job_is_on_the_sites_loop_and_can_end_there_at_a_shutdown(alone, lifespan):
    alone.use(JOBS)
    web, client = serve(alone, f"uvicorn service:asgi --port {{port}} --lifespan {lifespan}")
    client.get("/")
    assert alone.noted(1, "same loop") == [True]
    web.terminate()
    web.wait(60)
    assert alone.notes()[1:] == ["ended", "closed"]


@pytest.mark.parametrize("kind", ["sync", "gevent"])
def test_a_job_starts_from_the_import_and_gets_nothing_of_a_request_or_another_job(alone, kind):
    alone.use(JOBS)
    command = f"gunicorn service:wsgi -k {kind} --no-control-socket --bind 127.0.0.1:{{port}}"
    serve(alone, command)[1].get("/")
    assert alone.noted(2, "saw") == [[{"service": "shop"}, None]] * 2
