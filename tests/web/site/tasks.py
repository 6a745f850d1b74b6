"""Tasks that end in every way that a task can."""

import sys
import time
from dataclasses import dataclass
from importlib import import_module

from shop import TASKS_PACKAGE, note

task = import_module(TASKS_PACKAGE).task
signals = import_module(f"{TASKS_PACKAGE}.signals")


@dataclass(frozen=True)
class FrozenError(Exception):
    code: int


def end(how):
    match how:
        case "tuple":
            return (1, b"two", {"three": (3,)})
        case "object":
            return object()
        case "set":
            return {1}
        case "exit":
            sys.exit(3)
        case "long message":
            raise ValueError("line\n" * 5000)
        case "group":
            raise ExceptionGroup("both", [KeyError(1), OSError(2)])
        case "frozen":
            raise FrozenError(7)
        case "too large":
            return "x" * 300_000
        case "slow":
            while True:
                time.sleep(0.02)
    return how


@task
def ends(how):
    return end(how)


@task
def starts_slowly(how):
    return end(how)


@task(backend="immediate")
def foreign(how):
    return end(how)


@task(backend="immediate", takes_context=True)
def second_try(context):
    if context.attempt == 1:
        raise OSError("once")
    return context.attempt


def summary(result):
    value = result.return_value if result.status == "SUCCESSFUL" else None
    return [str(result.status), value, [error.exception_class_path for error in result.errors]]


def hear(task_result, **_):
    note("finished", task_result.id, summary(task_result))
    if task_result.args == ["receiver fails"]:
        raise RuntimeError("a receiver's own mistake")


signals.task_finished.connect(hear)
