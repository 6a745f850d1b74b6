"""A backend for `django.tasks`, or before Django 6 for the `django-tasks` package."""

import re
import traceback
from bisect import bisect
from datetime import datetime
from importlib import import_module
from typing import TYPE_CHECKING, Any

import django
from django.apps import apps
from django.utils import timezone

from nextcall.model import ids, records
from nextcall.model.calls import Call
from nextcall.model.current import current
from nextcall.model.entries import Entry
from nextcall.model.jobs import JobRecord
from nextcall.web.django import get_app
from nextcall.web.django.models import OutboxRow

_PACKAGE = (
    "django_tasks" if django.VERSION < (6,) or apps.is_installed("django_tasks") else "django.tasks"
)
_base: Any = import_module(f"{_PACKAGE}.base")
_signals: Any = import_module(f"{_PACKAGE}.signals")
_errors: Any = import_module(f"{_PACKAGE}.exceptions")
if TYPE_CHECKING:
    from django_tasks.backends.base import BaseTaskBackend
else:
    BaseTaskBackend = import_module(f"{_PACKAGE}.backends.base").BaseTaskBackend

# Django's priorities run from -100 to 100, highest first. These begin our 4, 3, 2 and 1.
_PRIORITIES = (-49, 0, 1, 50)
_STATUS = {"running": "RUNNING", "finished": "SUCCESSFUL", "dead": "FAILED"}

# A result's id must be short, so it begins with a digest of its task's path.
_tasks: dict[str, Any] = {}


class Backend(BaseTaskBackend):
    """Each task is a job named by its path. OPTIONS are `@app.job`'s, with `attempts=1`."""

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def validate_task(self, task: Any) -> None:
        """Django calls this where a task is defined, which makes it the declaration."""
        super().validate_task(task)
        app = get_app()
        for name in {*self.queues, task.queue_name}:
            app.queue(name)
        if (digest := ids.digest(task.module_path)[:16]) not in _tasks:
            _tasks[digest] = task
            app.job(**{"attempts": 1, **self.options, "name": task.module_path})(_job(task))

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        id = ids.digest(task.module_path)[:16] + ids.token() + ids.token()
        about = {"priority": task.priority, "queue_name": task.queue_name, "backend": self.alias}
        about |= {"enqueued_at": timezone.now().isoformat()}
        about |= {"run_after": task.run_after and task.run_after.isoformat()}
        result = _result(id, args, kwargs, about)
        get_app().add(
            Call(task.module_path, args=result.args, kwargs=result.kwargs, about=about),
            key=id,
            queue=task.queue_name,
            priority=5 - bisect(_PRIORITIES, task.priority),
            at=task.run_after and task.run_after.astimezone(),
        )
        _signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        app, task = get_app(), _tasks.get(result_id[:16])
        entry = None
        if task and result_id.isalnum():
            id = ids.make(app.name, "job", None, task.module_path, ids.user_key(result_id))
            # The outbox first: a row leaves it only once Temporal has the job.
            row = OutboxRow.objects.filter(entry=id).first()
            job: JobRecord | None = records.load(JobRecord, row.record) if row else None
            entry = app.get(id) or (next(job.entries()) if job else None)
        if entry is None:
            raise _errors.TaskResultDoesNotExist(result_id)
        return _result_of(result_id, entry)


def _result(id: str, args: Any, kwargs: Any, about: dict[str, Any], **fields: Any) -> Any:
    chosen = {key: about[key] for key in ("priority", "queue_name", "backend")}
    chosen["run_after"] = about["run_after"] and datetime.fromisoformat(about["run_after"])
    result = _base.TaskResult(
        task=_tasks[id[:16]].using(**chosen),
        id=id,
        status=_base.TaskResultStatus.READY,
        enqueued_at=datetime.fromisoformat(about["enqueued_at"]),
        args=args,
        kwargs=kwargs,
        backend=about["backend"],
        errors=[],
        worker_ids=[],
        **dict.fromkeys(("started_at", "finished_at", "last_attempted_at")),
    )
    return _with(result, **fields)


def _with(result: Any, **fields: Any) -> Any:
    for name, value in fields.items():
        object.__setattr__(
            result, name, _base.TaskResultStatus(value) if name == "status" else value
        )
    return result


def _result_of(id: str, entry: Entry) -> Any:
    result = _result(id, **entry.call.kwargs, status=_STATUS.get(entry.state, "READY"))
    _with(result, started_at=entry.last_run, last_attempted_at=entry.last_run)
    _with(result, worker_ids=["nextcall"] * (entry.runs + (entry.state == "running")))
    if entry.state == "finished" and entry.result:
        value, finished = entry.result
        _with(result, _return_value=value, finished_at=datetime.fromisoformat(finished))
    if entry.state == "dead":
        name = re.escape((entry.last_error or "").partition(":")[0])
        found = re.findall(rf"^([\w.]*{name})(?::|$)", entry.traceback or "", re.MULTILINE)
        path = found[-1] if found else "RuntimeError"
        trace = entry.traceback or entry.last_error
        error = _base.TaskError(
            exception_class_path=path if "." in path else f"builtins.{path}", traceback=trace
        )
        _with(result, errors=[error], finished_at=entry.last_run)
    return result


def _job(task: Any) -> Any:
    def job(args: list[Any], kwargs: dict[str, Any], about: dict[str, Any]) -> list[Any]:
        now, run = timezone.now(), current()
        result = _result(ids.of(run.id).key, args, kwargs, about, status="RUNNING")
        _with(result, started_at=now, last_attempted_at=now, worker_ids=["nextcall"] * run.attempt)
        _signals.task_started.send(Backend, task_result=result)
        context = [_base.TaskContext(task_result=result)] if task.takes_context else []
        try:
            value = task.call(*context, *args, **kwargs)
        except Exception as error:
            path = f"{type(error).__module__}.{type(error).__qualname__}"
            failure = _base.TaskError(exception_class_path=path, traceback=traceback.format_exc())
            _with(result, status="FAILED", errors=[failure])
            raise
        else:
            _with(result, status="SUCCESSFUL", _return_value=value)
        finally:
            _with(result, finished_at=timezone.now())
            _signals.task_finished.send(Backend, task_result=result)
        return [value, result.finished_at.isoformat()]

    return job
