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
from nextcall.model.outcomes import Fatal, Retry, backoff
from nextcall.targets import php
from nextcall.targets.bitrix import claims
from nextcall.targets.bitrix.rows import FOLLOWED, LEFT, NEGLECTED, Row
from nextcall.targets.bitrix.rules import RowFilter
from nextcall.targets.bitrix.site import Site
from nextcall.targets.secrets import TargetError

# In seconds. If a run was scheduled this far ahead of its row's time, it came from `run_now`.
_EARLY = 5
# An agent waits this long when another runner holds its row, or the row has changed. The watcher
# normally updates it much sooner.
_LOOK_AGAIN = 30
# Bitrix leaves the row of a run that failed just as it is while a run goes on. So only time can
# tell them apart, and we report a run that is this old.
UNFINISHED_AFTER = 30


@dataclass
class FollowedRows:
    """Declares and runs the agents that stand for a site's rows."""

    site: Site
    # With this off, the agents that earlier workers left behind end without running PHP.
    follow: bool
    filter: RowFilter
    pace: int
    # The wait after a row's first failure. It is kept in the row, where Bitrix sees it too.
    backoff: int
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

        The agent of any other row is paused, and runs only if someone resumes it. It then ends, and
        the watcher adds it again.
        """
        if not self.follow or not ids.of(current().id).key.endswith(NEGLECTED):
            return None
        raise Fatal(f"row {row} of b_agent is left to Bitrix, which is not running it: {why}")

    def _run(self, row: int, call: str, due: int, active: bool = True) -> Call | None:
        run = current()
        module = ids.of(run.id).group or "main"
        if not self.follow or not self.filter.takes(module, call):
            return None
        parsed = php.parse_call(call)
        with claims.Claim(self.site, row, round(backoff(self.backoff, run.attempt))) as claim:
            request = {
                "action": "run",
                "row": row,
                "module": module,
                "text": call,
                "name": parsed.name,
                "args": parsed.args,
                "early": run.scheduled_at.timestamp() < due - _EARLY,
                # A person who has mended the cause of a failure need not wait out the back-off.
                "ends_hold": run.was_asked_for and run.attempt > 1,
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
        if not latest.active or latest.text != call:
            raise Retry(after=max(wait, _LOOK_AGAIN))
        if latest.claimed_for:
            raise _while_claimed(latest, has_failed=run.attempt > 1)
        raise Retry(after=max(wait, 1))


def _while_claimed(row: Row, *, has_failed: bool) -> Exception:
    """Return how a run ends that finds its row claimed, or held after a failure."""
    if has_failed:  # `status` shows that already.
        return Retry(after=row.claimed_for)
    if row.running and claims.CLAIM_FOR - row.claimed_for >= UNFINISHED_AFTER:
        return TargetError(
            f"Bitrix began row {row.id} of b_agent and has not finished it, so it has failed there "
            "or is still running; see Bitrix's error log"
        )
    return Retry(after=min(row.claimed_for, _LOOK_AGAIN))
