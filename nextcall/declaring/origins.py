"""Says which module made a declaration, to tell a reload from a clash of names."""

import inspect
import os
from dataclasses import dataclass
from types import CodeType


@dataclass(frozen=True, eq=False)
class Origin:
    # The module's file if it has one, so that a script is the same module under both its names.
    module: str
    # Each run of the module's text has its own code object, as each cell of a notebook does.
    code: CodeType

    @classmethod
    def of_caller(cls) -> "Origin | None":
        """Return the innermost module whose top-level code is running."""
        frame = inspect.currentframe()
        while frame and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        if frame is None:
            return None
        file = frame.f_globals.get("__file__")
        module = os.path.abspath(file) if file else frame.f_globals.get("__name__", "")
        return cls(module, frame.f_code)


def is_rerun(new: Origin | None, old: Origin | None) -> bool:
    """Whether `new` is a later run of the same module, and so may replace what `old` declared."""
    return bool(new and old and new.module == old.module and new.code is not old.code)
