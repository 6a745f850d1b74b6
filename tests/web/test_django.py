"""The Django app, through the example project."""

import os
import shutil
import signal
import socket
import textwrap

import psycopg
import pytest

from tests.support import ROOT, serve, until

POSTGRES = os.environ.get("TEST_POSTGRES_PORT")
SERVERS = {
    "wsgi": "gunicorn django.core.wsgi:get_wsgi_application() --no-control-socket "
    "-b 127.0.0.1:{port}",
    "asgi": "uvicorn django.core.asgi:get_asgi_application --factory --port {port}",
}


class Project:
    def __init__(self, service, settings=""):
        self.service = service
        shutil.copytree(
            ROOT / "examples" / "django_project",
            service.folder,
            dirs_exist_ok=True,
            ignore=shutil.ignore_patterns("*.sqlite3", ".nextcall"),
        )
        self.append("mysite/background.py", f"app = App({service.name!r})")
        self.append("mysite/settings.py", settings)
        service.spec, service.env = None, {"DJANGO_SETTINGS_MODULE": "mysite.settings"}
        service.write()
        self.manage("migrate")

    def append(self, name, code):
        with (self.service.folder / name).open("a") as file:
            file.write(f"\n{textwrap.dedent(code)}\n")

    def manage(self, *words, status=0):
        return self.service.python("manage.py", *words, status=status).stdout

    def shell(self, code, status=0):
        imports = "".join(f"from {one} import *\n" for one in ("orders.jobs", "orders.tasks"))
        imports += "from django.db import transaction\n"
        setup = f"import django; django.setup()\n{imports}{textwrap.dedent(code)}"
        return self.service.python("-c", setup, status=status).stdout

    def worker(self, *words):
        process = self.service.spawn("manage.py", "nextcall", "worker", *words)
        until(lambda: " serves " in process.log() or process.poll() is not None)
        return process


def test_the_examples_own_tests_need_no_server(alone):
    project = Project(alone)
    assert "Ran 3 tests" in alone.python("manage.py", "test").stderr
    assert "No changes" in project.manage("makemigrations", "--check")
    assert "run-now" in project.manage("nextcall", "--help")
    project.manage("nextcall", "add", "confirm('x')", status=2)


@pytest.mark.parametrize("server", SERVERS)
def test_an_add_commits_or_rolls_back_with_its_transaction(service, server):
    project = Project(service)
    web, client = serve(service, SERVERS[server])
    assert client.post("/orders/unicorn").status_code == 400
    assert client.post("/orders/tea").status_code == 200
    assert "confirm(order_id=1)" in project.manage("nextcall", "list", "--kind", "job")
    worker = project.worker()
    until(lambda: client.get("/orders/").json() == {"tea": True} and "sale of tea" in web.log())
    service.stop(worker)
    assert (
        worker.log().count("confirm ran"),
        "unicorn" in web.log().split("Counted")[-1][:20],
    ) == (1, False)
    assert web.log().count("Counted") == 1


def test_neither_an_outage_nor_a_crash_after_the_commit_loses_a_job(alone):
    project = Project(alone)
    _, client = serve(alone, SERVERS["wsgi"])
    assert client.post("/orders/tea").status_code == 200
    crash = """
        import os
        with transaction.atomic():
            transaction.on_commit(lambda: os.kill(os.getpid(), 9))
            app.add_many(confirm(Order.objects.create(item=item).pk) for item in ("jam", "rye"))
    """
    project.shell(crash, status=-signal.SIGKILL)
    alone.server.start()
    assert project.worker("--drain").wait(60) == 0
    assert client.get("/orders/").json() == {"tea": True, "jam": True, "rye": True}
    count = "from nextcall.web.django.models import OutboxRow; print(OutboxRow.objects.count())"
    assert project.shell(count) == "0\n"


def test_djangos_tasks_have_priority_delay_queues_and_results(service):
    project = Project(service)
    project.append(
        "orders/tasks.py",
        """
        @task(takes_context=True)
        async def echo(context, value):
            print(f"echo {value} {context.attempt}\\n", end="")  # One write, so one line.
            return value
        """,
    )
    added = project.shell("""
        from datetime import timedelta
        from django.utils import timezone
        for priority in (-100, 0, 100):
            print(echo.using(priority=priority).enqueue(priority).id)
        print(echo.using(run_after=timezone.now() + timedelta(hours=1)).enqueue("later").id)
        with transaction.atomic():
            result = share_of.enqueue(item="tea")
            result.refresh()
        print(result.id)
    """).split()
    assert max(map(len, added)) < 64
    worker = project.worker("--drain", "--concurrency", "1")
    assert worker.wait(60) == 0
    echoes = [line for line in worker.log().splitlines() if line.startswith("echo")]
    assert echoes == ["echo 100 1", "echo 0 1", "echo -100 1"]
    results = project.shell(f"""
        first, _, _, later, failed = {added}
        first, later = echo.get_result(first), echo.get_result(later)
        failed = share_of.get_result(failed)
        print(first.return_value, first.task.priority, first.attempts, later.status, failed.status)
        print(failed.errors[0].exception_class.__name__, failed.task.queue_name, failed.kwargs)
    """)
    assert results == "-100 -100 1 READY FAILED\nZeroDivisionError slow {'item': 'tea'}\n"


@pytest.mark.skipif(not POSTGRES, reason="no PostgreSQL: set TEST_POSTGRES_PORT, or run .ci/run")
def test_neither_a_job_nor_a_hook_meets_a_stale_connection(service):
    admin = psycopg.connect(host="127.0.0.1", port=POSTGRES, user="postgres", autocommit=True)
    admin.execute(f"CREATE DATABASE {service.name}")
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": service.name, "USER": "postgres"}
    database |= {"HOST": "127.0.0.1", "PORT": POSTGRES, "CONN_MAX_AGE": None}
    project = Project(service, f"DATABASES = {{'default': {database}}}")
    project.append(
        "orders/jobs.py",
        """
        @app.job(attempts=1)
        def plain(): return Order.objects.count()

        @app.job(attempts=1)
        async def awaited(): return await Order.objects.acount()

        @app.on_stop
        def plain_hook(entry): print(f"plain hook saw {Order.objects.count()}\\n", end="")

        @app.on_stop
        async def async_hook(entry): print(f"async hook saw {await Order.objects.acount()}")
        """,
    )
    worker = project.worker("--concurrency", "1")
    drop = "SELECT count(pg_terminate_backend(pid, 5000)) FROM pg_stat_activity WHERE datname = %s"
    for count, key in enumerate("abc", 1):
        for name in ("plain", "awaited"):
            entry = service.entry(service.app.add(service.module.Call(name), key=key), runs=1)
            assert (entry.state, entry.result) == ("finished", 0)
        until(lambda count=count: worker.log().count("hook saw 0") == 4 * count)
        assert admin.execute(drop, [service.name]).fetchone()[0] >= 1
    admin.close()


@pytest.mark.parametrize("inner", ["", "MIDDLEWARE.append('orders.views.sync_only')"])
def test_under_asgi_neither_a_hang_up_nor_a_shutdown_loses_a_job(service, inner):
    project = Project(service, inner)
    project.append(
        "orders/views.py",
        """
        from service import hold, note

        @app.job
        def slow(name: str):
            note(name)
            hold("job")

        def sync_only(get_response):
            return lambda request: get_response(request)

        def view(request, name):
            app.after_response(slow(name))
            note("in the view")
            hold(name)
            return JsonResponse({})

        urlpatterns.append(path("view/<name>", view))
        """,
    )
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
    assert (
        project.shell("""
        from nextcall import InvalidError
        for verb, given in ((app.run, confirm(1)), (app.batch, [])):
            try:
                with transaction.atomic():
                    verb(given)
            except InvalidError as error:
                print(str(error).split(",")[0])
    """)
        == 2 * "this is inside a transaction\n"
    )
