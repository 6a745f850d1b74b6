"""Records which run of which module made a declaration, to tell a reload from a clash of names."""

import inspect
import os
import sys
from dataclasses import dataclass
from types import CodeType


@dataclass(frozen=True, eq=False)
class Origin:
    module: str
    file: str | None
    # Each import or reload gives the module a new spec.
    spec: object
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
        names = frame.f_globals
        file = names.get("__file__")
        path = os.path.abspath(file) if file else None
        is_imported = getattr(sys.modules.get(names.get("__name__", "")), "__dict__", None) is names
        spec = names.get("__spec__") if is_imported else None
        return cls(names.get("__name__", ""), path, spec, frame.f_code)

    @property
    def was_reloaded(self) -> bool:
        """Whether the module has been reloaded, or imported anew, since this run of it."""
        current = getattr(sys.modules.get(self.module), "__spec__", None)
        return self.spec is not None and current is not None and current is not self.spec

    def is_same_script(self, other: "Origin") -> bool:
        """Whether both are one file under two names, as when a worker imports the main script."""
        return self.file is not None and self.file == other.file and self.module != other.module

    def is_run_again_by(self, other: "Origin") -> bool:
        """Whether the other is a later run in the same module, such as a notebook's next cell."""
        return (self.module, self.file) == (other.module, other.file) and (
            self.code is not other.code
        )
