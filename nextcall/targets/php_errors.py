"""Finds PHP's own error message in a program's output."""

import re

_FATAL = re.compile(r"^(?:PHP |<b>)?(?:Fatal|Parse) error(?:</b>)?: .*", re.MULTILINE)


def last_fatal(output: str) -> str | None:
    """Return the first line of PHP's last fatal error, which gives the cause."""
    lines = _FATAL.findall(output)
    return lines[-1] if lines else None
