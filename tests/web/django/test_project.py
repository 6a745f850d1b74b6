"""The Django app, through the example project."""

import os
import shutil
import signal
import socket
from pathlib import Path

import psycopg
import pytest

from nextcall import Call
from tests.forkserver import DATABASE_LIBRARIES
from tests.servers.ports import free_port
from tests.support import ROOT, serve
from tests.waiting import until

ADDITIONS = Path(__file__).with_name("additions")
POSTGRES = os.environ.get("TEST_POSTGRES_PORT")
SERVERS = {
    "wsgi": "gunicorn django.core.wsgi:get_wsgi_application() --no-control-socket "
    "-b 127.0.0.1:{port}",
    "asgi": "uvicorn django.core.asgi:get_asgi_application --factory --port {port}",
}


class Project:
    def __init__(self, service, settings=""):
        self.service, service.libraries = service, DATABASE_LIBRARIES
        shutil.copytree(
            ROOT / "examples" / "django_project",
            service.folder,
            dirs_exist_ok=True,
            ignore=shutil.ignore_patterns("*.sqlite3", ".nextcall"),
        )
        self.append("mysite/background.py", f"app = App({service.name!r})")
        self.append("mysite/settings.py", settings)
        service.spec, service.env = None, {"DJANGO_SETTINGS_MODULE": "mysite.settings"}
        service.use("no_jobs.py")
        self.manage("migrate")

    def append(self, name, code):
        with (self.service.folder / name).open("a") as file:
            file.write(f"\n{code}\n")

    def extend(self, name):
        """Add the file of this name in `additions/` to its namesake in the `orders` app."""
        self.append(f"orders/{name}", (ADDITIONS / name).read_text())

    def manage(self, *words, status=0):
        return self.service.python("manage.py", *words, status=status, forked=True).stdout

    def step(self, name, *arguments, status=0):
        """Call a function of `additions/steps.py` in a new process, and give what it printed."""
        shutil.copy(ADDITIONS / "steps.py", self.service.folder)
        code = f"import steps; steps.{name}(*{arguments})"
        return self.manage("shell", "--verbosity=0", "--command", code, status=status)

    def worker(self, *words):
        process = self.service.spawn("manage.py", "nextcall", "worker", *words, forked=True)
        until(lambda: " serves " in process.log() or process.poll() is not None)
        return process


def test_the_examples_own_tests_need_no_server(alone):
    project = Project(alone)
    assert "Ran 3 tests" in alone.python("manage.py", "test").stderr
    assert "No changes" in project.manage("makemigrations", "--check")
    assert "run-now" in project.manage("nextcall", "--help")
    project.manage("nextcall", "add", "confirm('x')", status=2)


@pytest.mark.embedded
def test_the_plain_command_finds_the_jobs_and_hooks_of_a_project_under_nextcall_dev(alone):
    project = Project(alone)
    project.append("orders/jobs.py", "app.on_add(lambda: print('the hook was called'))")
    alone.env = {"TEMPORAL_ADDRESS": ""}
    ports = ["--port", alone.server.port, "--ui-port", free_port()]
    dev = alone.spawn("manage.py", "nextcall", "dev", *ports, "--no-console")
    until(lambda: " serves " in dev.log())
    assert "declares no 'confirn'" in alone.refused("add", "confirn(1)")
    assert alone.cli("add", "confirm(1)").stdout.count("the hook was called") == 1
    alone.stop(dev)
    project.append("mysite/settings.py", "raise KeyError('SECRET')")
    assert "run this as `manage.py nextcall`" in alone.refused("list")


@pytest.mark.parametrize("server", SERVERS)
def test_an_add_commits_or_rolls_back_with_its_transaction(service, server):
    project = Project(service)
    web, client = serve(service, SERVERS[server])
    assert client.post("/orders/unicorn").status_code == 400
    assert client.post("/orders/tea").status_code == 200
    until(lambda: "confirm(order_id=1)" in project.manage("nextcall", "list", "--kind", "job"))
    worker = project.worker()
    until(lambda: client.get("/orders/").json() == {"tea": True} and "sale of tea" in web.log())
    service.stop(worker)
    assert worker.log().count("confirm ran") == 1
    assert "sale of unicorn" not in web.log()
    assert web.log().count("Counted") == 1


def test_neither_an_outage_nor_a_crash_after_the_commit_loses_a_job(alone):
    project = Project(alone)
    _, client = serve(alone, SERVERS["wsgi"])
    assert client.post("/orders/tea").status_code == 200
    project.step("crash_after_a_commit", status=-signal.SIGKILL)
    alone.server.start()
    assert project.worker("--drain").wait(60) == 0
    assert client.get("/orders/").json() == {"tea": True, "jam": True, "rye": True}
    assert project.step("count_outbox_rows") == "0\n"


def test_djangos_tasks_have_priority_delay_queues_and_results(service):
    project = Project(service)
    project.extend("tasks.py")
    added = project.step("enqueue_tasks").split()
    assert max(map(len, added)) < 64
    worker = project.worker("--drain", "--concurrency", "1")
    assert worker.wait(60) == 0
    echoes = [line for line in worker.log().splitlines() if line.startswith("echo")]
    assert echoes == ["echo 100 1", "echo 0 1", "echo -100 1"]
    first, _, _, later, failed = added
    results = project.step("print_results", first, later, failed)
    assert results == "-100 -100 1 READY FAILED\nZeroDivisionError slow {'item': 'tea'}\n"


def test_a_persistent_connection_is_kept_from_one_run_to_the_next(service):
    project = Project(service, "DATABASES['default']['CONN_MAX_AGE'] = None")
    project.extend("jobs.py")
    project.worker("--concurrency", "1")
    assert [service.app.run(Call("count_uses")) for _ in range(3)] == [1, 2, 3]


@pytest.mark.skipif(not POSTGRES, reason="no PostgreSQL: set TEST_POSTGRES_PORT, or run .ci/run")
def test_neither_a_job_nor_a_hook_meets_a_stale_connection(service):
    admin = psycopg.connect(host="127.0.0.1", port=POSTGRES, user="postgres", autocommit=True)
    admin.execute(f"CREATE DATABASE {service.name}")
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": service.name, "USER": "postgres"}
    database |= {"HOST": "127.0.0.1", "PORT": POSTGRES, "CONN_MAX_AGE": None}
    project = Project(service, f"DATABASES = {{'default': {database}}}")
    project.extend("jobs.py")
    worker = project.worker("--concurrency", "1")
    drop = "SELECT count(pg_terminate_backend(pid, 5000)) FROM pg_stat_activity WHERE datname = %s"
    for count, key in enumerate("abc", 1):
        for name in ("plain", "awaited"):
            entry = service.entry(service.app.add(Call(name), key=key), runs=1)
            assert (entry.state, entry.result) == ("finished", 0)
        until(lambda count=count: worker.log().count("hook saw 0") == 4 * count)
        assert admin.execute(drop, [service.name]).fetchone()[0] >= 1
    admin.close()


@pytest.mark.parametrize("inner", ["", "MIDDLEWARE.append('orders.views.sync_only')"])
def test_under_asgi_neither_a_hang_up_nor_a_shutdown_loses_a_job(service, inner):
    project = Project(service, inner)
    project.extend("views.py")
    web, client = serve(service, SERVERS["asgi"])
    with socket.create_connection(("127.0.0.1", client.base_url.port)) as impatient:
        impatient.sendall(b"GET /view/gone HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        service.noted(1, "in the view")
    client.get("/orders/")
    service.open("gone")
    service.noted(1, "gone")
    web.terminate()
    web.wait(60)
    until(lambda: [entry.name for entry in service.app.list(kind="job")] == ["slow"])


def test_run_and_batch_are_refused_inside_a_transaction(alone):
    project = Project(alone)
    said = project.step("run_and_batch_in_a_transaction")
    assert said == 2 * "this is inside a transaction\n"
