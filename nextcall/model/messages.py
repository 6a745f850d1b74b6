"""Messages, which `send` leaves for a job or an agent, and a call's wait for one."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

from pydantic_core import to_json

from nextcall.base.errors import InvalidError
from nextcall.base.limits import KEPT_MESSAGE_BYTES, KEPT_MESSAGES


@dataclass(frozen=True, slots=True)
class Message:
    """The value of `current().message`."""

    name: str
    data: Any = None


@dataclass(frozen=True, slots=True, kw_only=True)
class MessageRecord:
    """A message on its way to an entry, or kept there until a call waits for it."""

    v: Literal[4] = 4
    kind: Literal["message"] = "message"
    # The entry's id.
    id: str
    message: Message
    at: float
    # This token is made by `send`.
    life: str
    # A key may be used again, so this says which job the message is for. See `JobRecord.addressee`.
    addressee: str = ""

    def for_a_run(self) -> Message:
        """A run may change the data, and its retry must not see that."""
        return deepcopy(self.message)


@dataclass(frozen=True, slots=True)
class Wait:
    """A call waits for a message with one of these names, or until its timeout."""

    names: tuple[str, ...]
    until: float | None

    @classmethod
    def of(cls, names: tuple[str, ...], timeout: float | None, now: float) -> "Wait | None":
        return cls(names, None if timeout is None else now + timeout) if names else None

    def first_among(self, kept: Sequence[MessageRecord]) -> MessageRecord | None:
        """A message that was sent after the timeout is not taken, however late the worker is."""
        in_time = (one for one in kept if self.until is None or one.at <= self.until)
        return next((one for one in in_time if one.message.name in self.names), None)

    def due(self, kept: Sequence[MessageRecord]) -> float | None:
        """Return when the wait ends, or None if only another message can end it."""
        first = self.first_among(kept)
        return first.at if first else self.until


def check_room(kept: Sequence[MessageRecord], new: MessageRecord) -> None:
    size = len(to_json([one.message for one in (*kept, new)]))
    if len(kept) >= KEPT_MESSAGES or size > KEPT_MESSAGE_BYTES:
        raise InvalidError(
            f"{new.id} has {len(kept)} messages that it has not waited for, and may keep "
            f"{KEPT_MESSAGES}, or {KEPT_MESSAGE_BYTES // 1024} KiB; check the message's name"
        )
