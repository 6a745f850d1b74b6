"""Undoes what a run has stored in any `threading.local`, such as a `scoped_session`.

A new thread for each run would do that too, but it costs more than a small job does, and some runs
must be on the main thread or on a test's. Python has no public way to list a thread's locals, so
the end of this file relies on how CPython forgets them when a thread ends.
"""

import ctypes
import gc
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

# A local that the thread has used, and a function that makes it as if the thread never had.
_Used = tuple[threading.local, Callable[[], object]]

_get_thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_GetDict", ctypes.pythonapi))


class ThreadLocals:
    """The calling thread's locals as they are now. `restore` and the end of a `with` go back."""

    def __init__(self) -> None:
        self._find_used = _finder()
        self._saved = {id(one): (one, _values(one).copy()) for one, _ in self._find_used()}

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        self.restore()

    def restore(self) -> None:
        for local, forget in self._find_used():
            _, saved = self._saved.get(id(local), (None, {}))
            values = _values(local)
            for value in list(values.values()):
                if not any(value is kept for kept in saved.values()):
                    _roll_back(value)
            if id(local) in self._saved:
                values.clear()
                values.update(saved)
            else:
                forget()


@contextmanager
def set_aside() -> Iterator[None]:
    """Make the calling thread look new inside the block, and give it its locals back afterwards."""
    used = _finder()()
    saved = [(local, _values(local).copy()) for local, _ in used]
    for _, forget in used:
        forget()
    try:
        yield
    finally:
        for local, values in saved:
            _values(local).update(values)


def are_greenlets() -> bool:
    """Whether gevent has turned threads into greenlets, whose locals we cannot reach."""
    return threading.local.__module__ != "_thread"


def _values(local: threading.local) -> dict[str, Any]:
    return threading.local.__getattribute__(local, "__dict__")  # type: ignore[no-any-return]


def _roll_back(value: Any) -> None:
    """End the transaction of a session or a connection.

    It would otherwise hold its locks, and its place in a pool, until the garbage is collected.
    """
    rollback = getattr(type(value), "rollback", None)
    if rollback and not inspect.iscoroutinefunction(rollback):
        with suppress(Exception):  # One that is closed already holds nothing.
            value.rollback()


def _finder() -> Callable[[], list[_Used]]:
    """Return a quick function that lists the locals which the calling thread has used."""
    if are_greenlets():
        return list
    state = ctypes.cast(_get_thread_state(), ctypes.py_object).value
    probe = threading.local()
    if any(local is probe for local, _ in _used_in_state(state)):
        return partial(_used_in_state, state)
    for part in gc.get_referents(probe):
        if isinstance(part, set):
            return partial(_used_by_sentinel, next(iter(part))())
    return list


def _used_in_state(state: dict[object, object]) -> list[_Used]:
    """Up to Python 3.12, the thread's state holds a marker for each local, which watches it."""
    if not state:
        return []
    used: list[Any] = []
    for key, marker in state.copy().items():
        if type(marker).__name__ == "_localdummy":
            watches: list[Any] = weakref.getweakrefs(marker)
            used += [(one.__callback__.__self__(), partial(state.pop, key, 0)) for one in watches]
    return [one for one in used if one[0] is not None]


def _used_by_sentinel(sentinel: object) -> list[_Used]:
    """From Python 3.13, the thread has one marker, which all its locals watch."""
    watches: list[Any] = weakref.getweakrefs(sentinel)
    used = [(one.__callback__.__self__[0](), partial(one.__callback__, one)) for one in watches]
    return [one for one in used if one[0] is not None]
