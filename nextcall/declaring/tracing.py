"""What an app asks of a tracer. It has none unless `nextcall.otel.instrument` gives it one."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from nextcall.model.current import Current
from nextcall.model.outcomes import Outcome


class Tracer(Protocol):
    def add_span(self, name: str | None, queue: str | None) -> AbstractContextManager[object]:
        """Return a span to enter around an add.

        `name` is None when many calls are added at once.
        """

    def count_calls(self, count: int) -> None:
        """Note that the add whose span is open has come to so many more calls."""

    def run(
        self, current: Current, execute: Callable[[], tuple[Outcome, BaseException | None]]
    ) -> Outcome:
        """Call `execute`, which performs the run, and return its outcome."""
