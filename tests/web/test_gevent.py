"""Django and Flask under gunicorn's gevent worker."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import serve
from tests.waiting import until
from tests.web.django_site import Site

GUNICORN = "gunicorn views:application -k gevent --no-control-socket -b 127.0.0.1:{port}"


@pytest.fixture
def site(temporal, tmp_path):
    site = Site(tmp_path, temporal.address)
    yield site
    site.close()


@pytest.mark.parametrize("options", ["", "--config preloading.py"])
def test_every_verb_works_and_leaves_the_orm_usable(site, options):
    web, client = serve(site, f"{GUNICORN} {options}")
    assert client.get("/verbs").json() == ["waiting", 3, 1]
    until(lambda: client.get("/query").json() == 1 and len(site.notes("queried")) == 2)
    assert site.notes("queried") == [["plain", 1], ["awaited", 1]]
    site.stop(web)
    assert "Traceback" not in web.log()
    assert site.app.remove(kind="job") == 5 + ("config" in options)


def test_an_add_that_waits_for_temporal_holds_up_no_other_request(site, temporal):
    _, client = serve(site, GUNICORN)
    assert client.get("/add").json() == 1
    with ThreadPoolExecutor() as threads:
        temporal.process.send_signal(signal.SIGSTOP)
        try:
            adding = threads.submit(client.get, "/add")
            site.noted(2, "adding")
            assert (client.get("/query").json(), adding.done()) == (1, False)
        finally:
            temporal.process.send_signal(signal.SIGCONT)
        assert adding.result().json() == 1


def test_a_site_that_was_loaded_before_gevent_patched_it_runs_its_jobs(site):
    _, client = serve(site, GUNICORN.replace("views:application", "flask_site:web --preload"))
    assert client.get("/").text == "waiting"
    assert site.noted(1) == ["after the response"]


def test_forked_children_take_no_wake_up_from_their_parent(site):
    site.python("forking.py")
