"""`${NAME}` in a target comes from the worker's environment, and is kept out of errors and logs."""

import os
import re
from collections.abc import Iterable, Mapping

from nextcall.base.text import one_line
from nextcall.model.outcomes import PlainError

_REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
_SECRET_NAME = re.compile(r"SECRET|TOKEN|PASS|CREDENTIAL|_KEY$|_PWD$", re.IGNORECASE)
_EXCERPT_CHARS = 500


class TargetError(PlainError):
    """An HTTP request, a command or a PHP agent failed."""


def literal(text: str) -> str:
    """Write text so that `expand` gives it back unchanged."""
    return re.sub(r"\$\{[A-Za-z_]\w*\}", r"$\g<0>", text)


class Secrets:
    """Expands variables for one run, and remembers their values so that it can hide them."""

    def __init__(self) -> None:
        self._values: set[str] = set()

    def expand(self, text: str) -> str:
        def value(found: re.Match[str]) -> str:
            if found[1]:
                return found[0][1:]
            if found[2] not in os.environ:
                raise TargetError(f"the variable {found[2]} is not set in the worker's environment")
            self._values.add(os.environ[found[2]])
            return os.environ[found[2]]

        return _REFERENCE.sub(value, text)

    def hide(self, values: Iterable[str]) -> None:
        self._values.update(values)

    def hide_by_name(self, environment: Mapping[str, str]) -> None:
        """Hide the variables whose names suggest a secret."""
        self.hide(value for name, value in environment.items() if _SECRET_NAME.search(name))

    def head(self, line: str) -> str:
        return one_line(self.masked(line).strip()[:_EXCERPT_CHARS], 2 * _EXCERPT_CHARS)

    def tail(self, output: str) -> str:
        end = self.masked(output).strip()[-_EXCERPT_CHARS:]
        return one_line(end.replace("\n", " | "), 2 * _EXCERPT_CHARS)

    def masked(self, text: str) -> str:
        """Hide the secrets in a text.

        Those under four characters stay, as they would match too much.
        """
        # A program may print a secret without its last line break, or print one line of it.
        lines = {line.strip() for value in self._values for line in value.splitlines()}
        for value in sorted(self._values | lines, key=len, reverse=True):
            text = text.replace(value, "***") if len(value) >= 4 else text
        return text
