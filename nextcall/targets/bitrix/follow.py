"""Follow mode: the agents that stand for the rows of a live `b_agent` table.

The table is the only truth. An agent's stored call says when to look at its row, and what to
expect there. PHP runs only if the row still holds that call, is due, and could be claimed.
"""

from dataclasses import dataclass, field
from typing import Any

from nextcall.calls.call import Call
from nextcall.declaring.current import current
from nextcall.declaring.declarations import Declaration, Declared
from nextcall.model import ids
from nextcall.model.options import Options
from nextcall.model.outcomes import Fatal, Retry
from nextcall.targets import php
from nextcall.targets.bitrix import claims
from nextcall.targets.bitrix.rows import FOLLOWED, LEFT, Row
from nextcall.targets.bitrix.rules import RowFilter
from nextcall.targets.bitrix.site import Site

# In seconds. If a run was scheduled this far ahead of its row's time, it came from `run_now`.
_EARLY = 5
# An agent waits at most this long when another runner holds its row, or the row has changed. The
# watcher normally updates it much sooner.
_LOOK_AGAIN = 60


@dataclass
class FollowedRows:
    """Declares and runs the agents that stand for a site's rows."""

    site: Site
    # With this off, the agents that earlier workers left behind end without running PHP.
    follow: bool
    filter: RowFilter
    pace: int
    # The queue, priority and timeout of the site's agents.
    options: Options
    _known: dict[str, Declared] = field(default_factory=dict)

    def find(self, name: str) -> Declared | None:
        if name not in self._known and (name == LEFT or name.startswith(FOLLOWED)):
            run: Any = self._report_neglected if name == LEFT else self._run
            self._known[name] = Declaration("agent", run, {"name": name, **self.options})
        return self._known.get(name)

    def read(self) -> list[Row]:
        """Return the rows that pass the filter."""
        answer = self.site.ask({"action": "list"})
        read_at = current().now()
        rows = [Row(**fields, read_at=read_at) for fields in answer["rows"]]
        return [row for row in rows if self.filter.takes(row.module, row.text)]

    def _report_neglected(self, row: int, call: str, why: str) -> Call | None:
        """Fail, so that `status` shows the row.

        The watcher lets this run only for a neglected row.
        """
        if not self.follow:
            return None
        raise Fatal(f"row {row} of b_agent is left to Bitrix, which is not running it: {why}")

    def _run(self, row: int, call: str, due: int, active: bool = True) -> Call | None:
        run = current()
        module = ids.of(run.id).group or "main"
        if not self.follow or not self.filter.takes(module, call):
            return None
        parsed = php.parse_call(call)
        with claims.Claim(self.site, row) as claim:
            request = {
                "action": "run",
                "row": row,
                "module": module,
                "text": call,
                "name": parsed.name,
                "args": parsed.args,
                "early": run.scheduled_at.timestamp() < due - _EARLY,
                "seconds": claims.CLAIM_FOR,
                "guard": claim.pipe,
            }
            answer = self.site.ask(request, pass_fds=[claim.pipe], while_waiting=claim.keep)
        if answer["row"] is None:
            return None
        latest = Row(**answer["row"], read_at=run.now())
        if latest.objection or latest.group != module:
            return None  # The watcher makes another agent for it.
        if not self.filter.takes(latest.module, latest.text):
            return None
        wait = max(0, latest.due(self.pace) - latest.read_at)
        if answer["ran"]:
            return Call.of(latest.agent_call(self.pace)).after(wait)
        raise Retry(after=_wait_without_a_run(latest, call, wait))


def _wait_without_a_run(row: Row, expected: str, until_due: float) -> float:
    if not row.active or row.text != expected:
        return max(until_due, _LOOK_AGAIN)
    if row.claimed_for:
        # Most runs are short, so the wait grows with the age of the claim.
        age = claims.CLAIM_FOR - row.claimed_for
        return min(row.claimed_for, max(2, age), _LOOK_AGAIN)
    return max(until_due, 1)
