"""What the columns of `b_agent` mean, both for following the table and for importing it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nextcall.model.errors import InvalidError
from nextcall.model.times import seconds

# How often a site's cron usually starts Bitrix's runner, in seconds.
DEFAULT_PACE = 60


def fold(name: str) -> str:
    """PHP's names ignore ASCII case and a leading backslash."""
    return name.lstrip("\\").encode().lower().decode()


def check_patterns(patterns: Iterable[str], option: str) -> None:
    for pattern in patterns:
        if not re.fullmatch(r"\\?\w[\w\\]*(::\w+|(::\w*)?\*)?", pattern):
            raise InvalidError(
                f"{option}: {pattern!r} is no PHP name, nor the start of one with a *"
            )


def matches(name: str, patterns: Iterable[str]) -> bool:
    """A pattern is a name, or the beginning of one with a `*` after it."""
    folded = fold(name)
    return any(
        folded.startswith(pattern[:-1]) if pattern.endswith("*") else folded == pattern
        for pattern in map(fold, patterns)
    )


@dataclass(frozen=True)
class RowFilter:
    """Which rows to take. A list that is None sets no limit, and a row must pass both."""

    modules: Sequence[str] | None = None
    names: Sequence[str] | None = None

    def takes(self, module: str, text: str) -> bool:
        """`text` is the row's NAME. It need not be a call that we can run."""
        # Bitrix runs a row that has no module as it runs one of `main`.
        if self.modules is not None and (module or "main") not in self.modules:
            return False
        name = "".join(text.partition("(")[0].split())
        return self.names is None or matches(name, self.names)


def check_wait(value: object, option: str) -> int:
    """A wait between two boots of the site, in whole seconds."""
    wait = seconds(value, option)
    if wait < 1:
        raise InvalidError(f'{option}={value!r} would give the site no rest; write "1s" or more')
    return round(wait)


def paced(interval: int, pace: int) -> int:
    """To Bitrix an interval of 0 or 1 means "whenever the runner next starts"."""
    return pace if interval <= 1 else interval


def priority(sort: int) -> int:
    """Bitrix runs a higher SORT first, and its default is 100."""
    if sort >= 500:
        return 1
    if sort > 100:
        return 2
    return 3 if sort == 100 else 4
