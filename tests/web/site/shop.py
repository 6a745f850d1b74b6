"""A Django project in one module. `tests.web.django_site` copies it and sets SHOP."""

import json
import os
import time
from pathlib import Path

import django
from django.conf import settings

from nextcall import App, Call, current

SHOP = json.loads(os.environ["SHOP"])
HERE = Path(__file__).parent
BACKEND = "nextcall.web.django.tasks.Backend"
TASKS_PACKAGE = "django.tasks" if django.VERSION >= (6,) else "django_tasks"
TASKS = {
    "default": {"BACKEND": BACKEND, "QUEUES": []},
    "patient": {"BACKEND": BACKEND, "OPTIONS": {"attempts": 2, "backoff": 0.1}},
    "hasty": {"BACKEND": BACKEND, "OPTIONS": {"timeout": 2}},
    "perishable": {"BACKEND": BACKEND, "OPTIONS": {"expires": 0.001}},
    "immediate": {"BACKEND": f"{TASKS_PACKAGE}.backends.immediate.ImmediateBackend"},
}

app = App(SHOP["name"])


class Router:
    """Every model lives in the default database."""

    def allow_migrate(self, db, app_label, **hints):
        return db == "default"


settings.configure(
    INSTALLED_APPS=["nextcall.web.django"],
    MIDDLEWARE=["nextcall.web.django.middleware.AfterResponseMiddleware"],
    NEXTCALL_APP="shop:app",
    DATABASES=SHOP["databases"],
    DATABASE_ROUTERS=[Router()],
    ROOT_URLCONF="views",
    ALLOWED_HOSTS=["*"],
    # So that the tests cover both settings.
    USE_TZ="postgresql" in SHOP["databases"]["default"]["ENGINE"],
    SECRET_KEY="only for tests",
    TASKS=TASKS,
)
django.setup()

if os.environ.get("SHOP_WITHOUT_RELAY"):
    app.aio.outbox = None


def note(*values):
    with open(HERE / "ledger", "a") as ledger:
        ledger.write(json.dumps(values) + "\n")


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline, "still false after 60 s"
        time.sleep(0.05)
    return value


@app.around
def start_slowly():
    """This time counts towards a task's timeout, though the task has not begun."""
    if current().name == "tasks.starts_slowly":
        time.sleep(0.3)
    yield


@app.job
def work(name: str) -> None:
    note("ran", name, current().id)


@app.agent(every="1h")
def once(name: str) -> None:
    note("ran", name, current().id)


@app.agent(every="1h")
def forever(name: str) -> Call:
    return forever(name)


import tasks  # noqa: E402, F401
