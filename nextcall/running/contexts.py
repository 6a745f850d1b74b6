"""The context variables that every run starts from."""

import copy
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from typing import Any


class StartupContext:
    """The context variables as they are now, once the app has set itself up.

    Some values are changed in place, as the decimal context and Sentry's scopes are. Each run gets
    copies of those, or one run's tags would reach the next.
    """

    def __init__(self) -> None:
        self._context = copy_context()
        self._changeable: dict[ContextVar[Any], object] = {}
        for variable, value in self._context.items():
            with suppress(Exception):  # What refuses to be copied is shared.
                if (copied := _copy(value)) is not value:
                    self._changeable[variable] = copied

    def new(self) -> Context:
        """Return a context for one run or hook."""
        context = self._context.copy()
        for variable, value in self._changeable.items():
            context.run(variable.set, _copy(value))
        return context


def _copy(value: Any) -> Any:
    """Copy a plain container, or a value that says how. Any other, such as a client, is shared."""
    kind = type(value)
    if kind is dict:
        return {key: _copy(item) for key, item in value.items()}
    if kind is list:
        return [_copy(item) for item in value]
    return copy.copy(value) if kind is set or hasattr(kind, "__copy__") else value
