"""Make the SDK's native library safe to use in a forked child.

The library keeps one table, for the whole process, of its threads that are asleep. The table points
into each thread's own storage. A forked child inherits the table but not the threads, and glibc
frees their storage as soon as the child starts a thread. A new runtime in the child then follows
those pointers, and crashes or corrupts memory.

Nothing can empty the table, so the child must never call into that copy of the library again. It
loads a second copy, which has a table of its own, and it never destroys its parent's clients.
"""

import atexit
import ctypes
import importlib.util
import os
import sys
import weakref
from contextlib import ExitStack
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from pathlib import Path
from types import ModuleType

from temporalio.bridge import temporal_sdk_bridge

_LIBRARY_FILE = Path(str(temporal_sdk_bridge.__file__))

# The process that has started threads in the copy of the library that the SDK now uses.
_used_by: int | None = None

# Each copy of the library has an exit hook, which shuts its runtimes down. Python calls exit hooks
# from the last to the first, so a copy's hook must not simply come last. It would be called before
# the hooks that still add jobs, such as the one that queues a web process's unfinished work.
_exit_hooks_of_copies = ExitStack()
atexit.register(_exit_hooks_of_copies.close)


def prepare_for_runtime() -> None:
    """Call this before making a runtime."""
    global _used_by
    if _used_by not in (None, os.getpid()) and sys.platform == "linux":
        _point_sdk_at(_load_copy())
    _used_by = os.getpid()


def keep_in_children(client: object, owner: object) -> None:
    """Keep a forked child from destroying `client` when `owner` goes, or when the child exits."""
    weakref.finalize(owner, _leak_if_inherited, client, os.getpid())


def _leak_if_inherited(client: object, made_by: int) -> None:
    if os.getpid() != made_by:
        # Any ordinary reference would be dropped as the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))


def _load_copy() -> ModuleType:
    """The loader reuses a library whose file or path it has seen, so both must be new."""
    from unittest import mock  # It is slow to import, and few processes get here.

    name = temporal_sdk_bridge.__name__
    with open(os.memfd_create(name), "wb") as copy:
        copy.write(_LIBRARY_FILE.read_bytes())
        copy.flush()
        path = str(Path("/proc/self/fd").resolve() / str(copy.fileno()))
        loader = ExtensionFileLoader(name, path)
        with mock.patch.object(atexit, "register", _exit_hooks_of_copies.callback):
            library = importlib.util.module_from_spec(ModuleSpec(name, loader, origin=path))
            loader.exec_module(library)
    return library


def _point_sdk_at(copy: ModuleType) -> None:
    """Replace the library's functions and classes wherever one of the SDK's modules names them."""
    replacements = {
        id(vars(temporal_sdk_bridge)[name]): value
        for name, value in vars(copy).items()
        if callable(value)
    }
    loaded = sys.modules.copy()
    sdk_modules = [loaded[name] for name in loaded if name.startswith("temporalio.")]
    for module in {temporal_sdk_bridge, *sdk_modules}:
        for name, value in vars(module).copy().items():
            if id(value) in replacements:
                setattr(module, name, replacements[id(value)])
