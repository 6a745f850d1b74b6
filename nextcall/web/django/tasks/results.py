"""Builds a Django `TaskResult` from a job's arguments and its entry."""

import re
from datetime import datetime
from typing import Any

from django.utils import timezone

from nextcall.model.views.entries import Entry
from nextcall.web.django.models import as_stored
from nextcall.web.django.tasks.api import base

_STATUS = {"running": "RUNNING", "finished": "SUCCESSFUL", "dead": "FAILED"}

# A dead job keeps only text, so the exception carries what Django needs in a note.
_NOTE = "The task failed with {path} at {at}"
_NOTE_PATTERN = re.compile(r"^[ |]*The task failed with (\S+) at (\d{4}-\S+)\n?", re.MULTILINE)


def describe(task: Any) -> dict[str, Any]:
    """Return the facts about a task that its job carries beside the arguments."""
    return {
        "priority": task.priority,
        "queue_name": task.queue_name,
        "backend": task.backend,
        "enqueued_at": timezone.now().isoformat(),
        "run_after": task.run_after and task.run_after.isoformat(),
    }


def ready(task: Any, id: str, args: Any, kwargs: Any, about: dict[str, Any]) -> Any:
    """Return the result of a task that has not begun."""
    chosen = {key: about[key] for key in ("priority", "queue_name", "backend")}
    chosen["run_after"] = about["run_after"] and datetime.fromisoformat(about["run_after"])
    return base.TaskResult(
        task=task.using(**chosen),
        id=id,
        status=base.TaskResultStatus.READY,
        enqueued_at=datetime.fromisoformat(about["enqueued_at"]),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=args,
        kwargs=kwargs,
        backend=about["backend"],
        errors=[],
        worker_ids=[],
    )


def update(result: Any, **fields: Any) -> None:
    """Set fields of a frozen result, in the same way as Django's own backends do."""
    for name, value in fields.items():
        stored = base.TaskResultStatus(value) if name == "status" else value
        object.__setattr__(result, name, stored)


def class_path(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__qualname__}"


def note_failure(error: BaseException, at: datetime) -> None:
    # A frozen dataclass refuses `add_note`.
    notes = [*getattr(error, "__notes__", ())]
    notes.append(_NOTE.format(path=class_path(error), at=at.isoformat()))
    object.__setattr__(error, "__notes__", notes)


def of_entry(task: Any, id: str, entry: Entry) -> Any:
    result = ready(task, id, **entry.call.kwargs)
    # This must be comparable with Django's own times, which are naive when USE_TZ is off.
    last_run = as_stored(entry.last_run.timestamp()) if entry.last_run else None
    if entry.state == "running" and last_run is None:
        # A run's start is stored when it ends. Until then this is the latest time that we know.
        last_run = result.task.run_after or result.enqueued_at
    update(
        result,
        status="FAILED" if entry.expired else _STATUS.get(entry.state, "READY"),
        worker_ids=["nextcall"] * (entry.runs + (entry.state == "running")),
    )
    if entry.state == "finished" and entry.result:
        value, finished_at = entry.result
        update(result, _return_value=value, finished_at=datetime.fromisoformat(finished_at))
    if entry.state == "dead" or entry.expired:
        trace = entry.traceback or entry.last_error or ""
        if notes := _NOTE_PATTERN.findall(trace):
            path, finished_at = notes[-1][0], datetime.fromisoformat(notes[-1][1])
        else:
            path = _guess_class_path(entry)
            finished_at = last_run and max(last_run, result.enqueued_at)
        # Django imports the class by this path, and ours were elsewhere when 0.2.0 stored it.
        path = path.replace("nextcall.model.errors.", "nextcall.base.errors.")
        error = base.TaskError(exception_class_path=path, traceback=_NOTE_PATTERN.sub("", trace))
        update(result, errors=[error], finished_at=finished_at)
    if last_run:
        # The three times come from three machines' clocks, so keep this between the others.
        started_at = max(last_run, result.enqueued_at)
        started_at = min(started_at, result.finished_at or started_at)
        update(result, started_at=started_at, last_attempted_at=started_at)
    return result


def _guess_class_path(entry: Entry) -> str:
    """Guess the exception class of a failure with no note, such as a timeout or a crash."""
    if entry.expired or (entry.last_error or "").startswith("timed out"):
        return "builtins.TimeoutError"
    name = re.escape((entry.last_error or "").partition(":")[0])
    found = re.findall(rf"^([\w.]*{name})(?::|$)", entry.traceback or "", re.MULTILINE)
    path: str = found[-1] if found and found[-1] else "RuntimeError"
    return path if "." in path else f"builtins.{path}"
