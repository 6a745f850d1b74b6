"""A backend for `django.tasks`, or before Django 6 for the `django-tasks` package."""

import sys
import threading
from bisect import bisect
from collections.abc import Iterable, Iterator
from typing import Any

from nextcall.calls.call import Call
from nextcall.declaring.declarations import Declared
from nextcall.model import ids, options
from nextcall.model.jobs.record import JobRecord
from nextcall.model.options import Settings
from nextcall.model.views import show
from nextcall.model.views.entries import Entry
from nextcall.web.django import get_app
from nextcall.web.django.outbox import DjangoOutbox
from nextcall.web.django.tasks import results
from nextcall.web.django.tasks.api import BaseTaskBackend, base, exceptions, package, signals
from nextcall.web.django.tasks.running import job_for

# Django's priorities run from -100 to 100, and the highest goes first. These are the lowest that
# map to our 4, 3, 2 and 1.
_PRIORITIES = (-49, 0, 1, 50)

# Each declared task as it was defined, by a short digest of its path. A result's id must be short,
# so it begins with that digest.
_tasks: dict[str, Any] = {}
_KEY_CHARS = 16
_declaring = threading.Lock()


class Backend(BaseTaskBackend):
    """Runs each task as a job that is named by the task's path.

    OPTIONS takes the options of `@app.job`, and `attempts` defaults to 1.
    """

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def validate_task(self, task: Any) -> None:
        """Declare the task's job.

        Django calls this where a task is defined, and for each copy that `using` makes.
        """
        super().validate_task(task)
        if _key(task.module_path) not in _tasks:
            defined = _find_task(task.module_path)
            if defined is None:  # `@task` is still running, so the module does not hold it yet.
                get_app().queue(task.queue_name)
            _declare(defined or task)

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        app, key = get_app(), _key(task.module_path)
        about = results.describe(task) | {"backend": self.alias}
        result = results.ready(task, key + ids.token() + ids.token(), args, kwargs, about)
        # With QUEUES empty, a task may name any queue, and no worker would know to serve it.
        is_served = task.queue_name in {*self.queues, *app.registry.queue_names()}
        queue = task.queue_name if is_served else options.DEFAULT_QUEUE
        app.queue(queue)
        app.add(
            Call(task.module_path, args=result.args, kwargs=result.kwargs, about=about),
            key=result.id,
            queue=queue,
            priority=5 - bisect(_PRIORITIES, task.priority),
            at=task.run_after and task.run_after.astimezone(),
            **_overrides(_tasks[key], self.alias),
        )
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        task = _task_of(result_id) if result_id.isalnum() else None
        entry = _entry(task, result_id) if task else None
        if entry is None:
            raise exceptions.TaskResultDoesNotExist(result_id)
        return results.of_entry(task, result_id, entry)


def serve_backends(aliases: Iterable[str]) -> None:
    """Let a worker run whatever these backends enqueue, whichever backend a task is defined for."""
    app = get_app()
    for alias in aliases:
        for name in package.task_backends[alias].queues:
            app.queue(name)
    if _find_declaration not in app.registry.finders:
        app.registry.finders.append(_find_declaration)


def _key(path: str) -> str:
    return ids.digest(path)[:_KEY_CHARS]


def _declare(task: Any) -> None:
    path = task.module_path
    with _declaring:
        if _key(path) not in _tasks:
            job = job_for(task, get_app().registry)
            get_app().job(**_job_options(task.backend) | {"name": path})(job)
            _tasks[_key(path)] = task


def _find_declaration(name: str) -> Declared | None:
    """Declare a task of another backend, which `using(backend=)` has sent to ours."""
    task = _find_task(name)
    if task is None:
        return None
    _declare(task)
    return get_app().registry.functions[name]


def _find_task(path: str) -> Any:
    """Find a task by its path.

    Only imported modules are searched, so that a payload cannot make us import anything.
    """
    module = sys.modules.get(path.rpartition(".")[0])
    return next((task for task in _tasks_in([module]) if task.module_path == path), None)


def _tasks_in(modules: Iterable[object]) -> Iterator[Any]:
    for module in modules:
        for value in list(getattr(module, "__dict__", {}).values()):
            # `isinstance` would evaluate a lazy object.
            if issubclass(type(value), base.Task):
                yield value


def _task_of(result_id: str) -> Any:
    key = result_id[:_KEY_CHARS]
    if key not in _tasks:
        for task in _tasks_in(list(sys.modules.values())):
            if _key(task.module_path) == key:
                _declare(task)
    return _tasks.get(key)


def _job_options(alias: str) -> dict[str, Any]:
    backend = package.task_backends[alias]
    return {"attempts": 1, **(backend.options if isinstance(backend, Backend) else {})}


def _backend_settings(alias: str) -> Settings:
    given = options.for_runs(_job_options(alias))
    return Settings.of(options.check("job", given, options.JobOptions.__optional_keys__))


def _overrides(task: Any, alias: str) -> dict[str, Any]:
    """Return the options to add a job with, when its task is sent through another backend.

    The job is declared with the OPTIONS of the task's own backend, and the other's must win.
    """
    if alias == task.backend:
        return {}
    settings = _backend_settings(alias)
    return {
        "attempts": settings.attempts,
        "timeout": settings.timeout,
        "backoff": settings.backoff,
        "max_backoff": settings.max_backoff,
        "expires": _job_options(alias).get("expires"),
    }


def _entry(task: Any, result_id: str) -> Entry | None:
    app = get_app()
    id = ids.make(app.name, "job", None, task.module_path, ids.user_key(result_id))
    if entry := app.get(id):
        return entry
    waiting = app.aio.outbox.find(id) if isinstance(app.aio.outbox, DjangoOutbox) else None
    if isinstance(waiting, JobRecord):
        return next(show.jobs(waiting))
    return app.get(id)  # Its row may have been sent since the first look.
