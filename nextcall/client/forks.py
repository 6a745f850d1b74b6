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

from nextcall.base.errors import UnavailableError

# This is private to the SDK, so only a forked child touches it.
_LIBRARY = "temporalio.bridge.temporal_sdk_bridge"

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
        try:
            library = sys.modules[_LIBRARY]
            _point_sdk_at(library, _load_copy(library))
        except Exception as error:
            raise UnavailableError(
                f"this process was forked from one that had used Temporal, and cannot load its own "
                f"copy of the SDK ({error!r}); use no verb before the fork"
            ) from error
    _used_by = os.getpid()


def keep_in_children(client: object, owner: object) -> None:
    """Keep a forked child from destroying `client` when `owner` goes, or when the child exits."""
    weakref.finalize(owner, _leak_if_inherited, client, os.getpid())


def _leak_if_inherited(client: object, made_by: int) -> None:
    if os.getpid() != made_by:
        # Any ordinary reference would be dropped as the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))


def _load_copy(original: ModuleType) -> ModuleType:
    """The loader reuses a library whose file or path it has seen, so both must be new."""
    from unittest import mock  # It is slow to import, and few processes get here.

    name = original.__name__
    with open(_file_in_memory(), "wb") as copy:
        copy.write(Path(str(original.__file__)).read_bytes())
        copy.flush()
        path = str(Path("/proc/self/fd").resolve() / str(copy.fileno()))
        loader = ExtensionFileLoader(name, path)
        with mock.patch.object(atexit, "register", _exit_hooks_of_copies.callback):
            library = importlib.util.module_from_spec(ModuleSpec(name, loader, origin=path))
            loader.exec_module(library)
    return library


def _file_in_memory() -> int:
    """Return the descriptor of a new file, which needs no folder that is writable and executable.

    A Python that was built for an old C library lacks `os.memfd_create`, whatever it runs on.
    """
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"temporal-sdk", 0)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "memfd_create failed")
    return descriptor


def _point_sdk_at(original: ModuleType, copy: ModuleType) -> None:
    """Replace the library's functions and classes wherever one of the SDK's modules names them."""
    replacements = {
        id(vars(original)[name]): value for name, value in vars(copy).items() if callable(value)
    }
    loaded = sys.modules.copy()
    sdk_modules = [loaded[name] for name in loaded if name.startswith("temporalio.")]
    for module in sdk_modules:
        for name, value in vars(module).copy().items():
            if id(value) in replacements:
                setattr(module, name, replacements[id(value)])
