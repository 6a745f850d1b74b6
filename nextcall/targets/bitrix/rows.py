"""A row of a live `b_agent` table, and the nextcall agent that stands for it."""

import re
from dataclasses import dataclass
from functools import cached_property

from nextcall.base.errors import InvalidError
from nextcall.base.text import one_line
from nextcall.calls.call import CallData
from nextcall.model.views.entries import Entry
from nextcall.targets import php
from nextcall.targets.bitrix import rules

# A followed row's agent is named after its function, with this in front. No PHP name begins so,
# and therefore it can never be run as an imported agent.
FOLLOWED = "b_agent:"
# The name of the agent for a row that we cannot run, and so leave to Bitrix.
LEFT = "b_agent.left_to_bitrix"
# That agent's key ends with this once Bitrix is late with the row.
NEGLECTED = "-neglected"

# A row that is left to Bitrix counts as neglected once it is this many seconds late.
_NEGLECTED_AFTER = 900
# A periodic row makes up this many missed runs at once. A longer backlog is paced.
_BURST = 60
# Modules park an agent in a year such as 9999, which is further off than we can wait.
_YEAR_2100 = 4_102_444_800
# An id has room for this much of a function's name.
_NAME_CHARS = 60
_MODULE = re.compile(r"[\w.-]{1,50}")


@dataclass(frozen=True, kw_only=True)
class Row:
    """A row as `table.php` reports it. Its times are seconds on the database's own clock."""

    id: int
    module: str
    # The NAME column.
    text: str
    active: bool
    # A run has begun, and has written no outcome.
    running: bool
    sort: int
    interval: int
    periodic: bool
    next_exec: int
    last_exec: int
    date_check: int
    now: int
    # What our clock said when the database's said `now`.
    read_at: float

    @property
    def group(self) -> str:
        return self.module if _MODULE.fullmatch(self.module) else "main"

    @property
    def claimed_for(self) -> int:
        """For how many more seconds a runner holds it."""
        return max(0, self.date_check - self.now)

    @property
    def is_neglected(self) -> bool:
        return self.active and self.now - max(self.next_exec, self.last_exec) > _NEGLECTED_AFTER

    @property
    def report_at(self) -> float:
        """When to report it as neglected, on our clock.

        `AddAgent` makes a row due since midnight, so a new row looks late before Bitrix has had
        a chance to run it.
        """
        may_be_new = not self.last_exec and self.now - self.next_exec <= 86400
        return self.read_at + (_NEGLECTED_AFTER if may_be_new else 0)

    @cached_property
    def objection(self) -> str | None:
        """The reason why we cannot run the row, or None if we can."""
        if not _MODULE.fullmatch(self.module):
            return "its MODULE_ID is no module's name"
        if "\ufffd" in self.text:
            return "its NAME is not text in the site's encoding"
        try:
            php.parse_call(self.text)
        except InvalidError as error:
            return str(error)
        if not php.is_terminated(self.text):
            return "its NAME has no final `;`, so Bitrix cannot run it either"
        return None

    def due(self, pace: int) -> float:
        """Return when to run the row, on our clock."""
        at = self.next_exec
        # Its last run left it due at once. Bitrix would wait for its runner's next start.
        if at <= self.last_exec + 1 and self.last_exec <= self.now:
            at = self.last_exec + self._rest(pace)
        return min(max(0, self.read_at + at - self.now), _YEAR_2100)

    def _rest(self, pace: int) -> int:
        """Return the pause in seconds before a row runs that was due again at once."""
        if self.interval <= 1:
            return pace
        if self.periodic and self.last_exec - self.next_exec > _BURST * self.interval:
            return min(pace, self.interval)
        return 1

    def agent_call(self, pace: int) -> CallData:
        """Return the call of the agent that stands for this row."""
        if self.objection:
            shown = {"row": self.id, "call": one_line(self.text, 200), "why": self.objection}
            return CallData(LEFT, [], shown)
        name = FOLLOWED + php.parse_call(self.text).name[-_NAME_CHARS:]
        call = CallData(name, [], {"row": self.id, "call": self.text, "due": int(self.due(pace))})
        if not self.active:
            call.kwargs["active"] = False
        return call

    def every(self, pace: int) -> int:
        return rules.paced(self.interval, pace)


def named_by(target: str, agents: list[Entry]) -> list[Entry]:
    """Return the followed agents that a user means by a PHP call, or by a function's name."""
    text = target.strip().removeprefix(FOLLOWED)
    wanted = php.parse_call(text if "(" in text else f"{text}()")

    def is_meant(entry: Entry) -> bool:
        call = php.parse_call(entry.call.kwargs["call"])
        has_arguments = "(" not in text or call.args == wanted.args
        return has_arguments and rules.fold(call.name) == rules.fold(wanted.name)

    return [entry for entry in agents if entry.name.startswith(FOLLOWED) and is_meant(entry)]
