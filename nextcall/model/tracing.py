"""What an app asks of a tracer. It has none unless `nextcall.otel.instrument` gives it one."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from nextcall.model.current import Current
from nextcall.model.outcomes import Outcome


class Tracer(Protocol):
    def adding(self, name: str | None, queue: str | None) -> AbstractContextManager[object]:
        """Entered around an add, in the caller. For many calls at once, there is no `name`."""

    def run(
        self, current: Current, execute: Callable[[], tuple[Outcome, BaseException | None]]
    ) -> Outcome:
        """Call `execute`, which makes the run, and give its outcome."""
