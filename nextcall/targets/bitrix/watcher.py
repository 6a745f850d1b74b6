"""The agent that reads `b_agent` every few seconds, and keeps one agent for each of its rows."""

import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from nextcall.base.errors import InvalidError, NotFoundError
from nextcall.base.log import log
from nextcall.base.loops import each, hub
from nextcall.base.times import format_duration, utc
from nextcall.calls.call import Call, CallData
from nextcall.declaring.current import current
from nextcall.declaring.declarations import Declaration, Declared
from nextcall.facade.verbs import Facade
from nextcall.model import ids
from nextcall.model.options import DEFAULT_PRIORITY, DEFAULT_QUEUE
from nextcall.model.views.entries import Entry
from nextcall.targets.bitrix import rules
from nextcall.targets.bitrix.follow import FollowedRows
from nextcall.targets.bitrix.rows import FOLLOWED, LEFT, NEGLECTED, Row

NAME = "b_agent.watcher"

# In seconds.
DEFAULT_POLL = 3
# Normally only the modules whose rows have changed are compared with their agents. All of them are
# compared this often.
_COMPARE_ALL_EVERY = 60
# The database's clock is read in whole seconds, so two readings of one time differ a little.
_SAME_TIME = 2
# During a deploy, old and new workers disagree about whether the watcher is wanted. Only a worker's
# start would bring it back, so it ends once no worker has wanted it for this long.
_LINGER = 300
# Temporal allows few lists a second. Past this many modules, one list of everything is cheaper.
_MOST_LISTS = 3
# The watcher's longest wait after a failure, so that it soon notices the end of a long outage.
_LONGEST_BACKOFF = 15


@dataclass
class Watcher:
    verbs: Facade
    rows: FollowedRows
    poll: int

    @property
    def queue(self) -> str:
        return str(self.rows.options.get("queue", DEFAULT_QUEUE))

    @property
    def first_call(self) -> Call:
        """The watcher's first call. An agent cannot change its queue, so the queue is its key."""
        return Call.shown(CallData(NAME, [], {"queue": self.queue}))

    def find(self, name: str) -> Declared | None:
        return self._declaration if name == NAME else None

    @cached_property
    def _declaration(self) -> Declared:
        options = {"every": self.poll, "queue": self.queue, "priority": 1, "timeout": "5m"}
        options["max_backoff"] = max(self.poll, _LONGEST_BACKOFF)
        return Declaration("agent", self._run, {"name": NAME, **options})

    def _run(
        self,
        queue: str,
        compared_at: int = 0,
        digests: dict[str, str] | None = None,
        unwanted_since: int | None = None,
    ) -> Call | None:
        """Read the table, and update the agents.

        `digests` has the digest of each module whose agents matched its rows in the last run.
        """
        log.addFilter(_is_worth_logging)
        if not self.rows.follow or queue != self.queue:
            return self._retire(queue, unwanted_since)
        began = current().now()
        modules: dict[str, list[Row]] = defaultdict(list)
        for row in self.rows.read():
            modules[row.group].append(row)
        before = digests or {}
        after = {module: _digest(rows) for module, rows in modules.items()}
        changed = {one for one in before | after if before.get(one) != after.get(one)}
        if len(changed) > _MOST_LISTS or abs(began - compared_at) > _COMPARE_ALL_EVERY:
            compared_at, agents = int(began), self._agents(None)
            changed = {*modules, *(entry.group or "main" for entry in agents)}
        else:
            agents = [entry for module in changed for entry in self._agents(module)]
        for module in changed:
            own = [entry for entry in agents if (entry.group or "main") == module]
            if not hub().wait(self._compare(modules.get(module, []), own, began)):
                after[module] = ""
        return Call(NAME, queue=queue, compared_at=compared_at, digests=after)

    def _retire(self, queue: str, unwanted_since: int | None) -> Call | None:
        now = int(current().now())
        if unwanted_since is None and not self.rows.follow:
            hub().wait(each([entry.id for entry in self._agents(None)], self.verbs.remove))
        if unwanted_since is not None and now > unwanted_since + _LINGER:
            return None
        return Call(NAME, queue=queue, unwanted_since=unwanted_since or now)

    def _agents(self, module: str | None) -> list[Entry]:
        entries = hub().wait(self.verbs.list(kind="agent", group=module))
        return [one for one in entries if one.name == LEFT or one.name.startswith(FOLLOWED)]

    async def _compare(self, rows: list[Row], agents: list[Entry], began: float) -> bool:
        """Make a module's agents match its rows.

        Return False if some must wait for the next run.
        """
        # An agent that someone has paused is not made anew, because that would end the pause.
        held = {one.call.kwargs["row"]: ids.of(one.id).key for one in agents if _is_held(one)}
        unmatched = {self._key(row, held): row for row in rows}
        pairs = [(entry, unmatched.pop(ids.of(entry.id).key, None)) for entry in agents]
        matched = await each(pairs, lambda pair: self._match(*pair, began))
        added = await each(unmatched.items(), lambda pair: self._add(*pair, began))
        return all(matched) and all(added)

    async def _match(self, entry: Entry, row: Row | None, began: float) -> bool:
        if entry.state == "running" or _ran_since(entry, began):
            return False  # Its run has newer knowledge of the row than we have.
        must_move = entry.queue != self.queue and not _is_held(entry)
        if row is None or must_move or self._has_stale_error(entry, row):
            await self.verbs.remove(entry.id)
            return row is None
        with suppress(NotFoundError):  # It has just finished.
            await self._update(entry, row)
        return True

    def _has_stale_error(self, entry: Entry, row: Row) -> bool:
        """Whether the row has moved on since its agent failed, as when Bitrix has run it.

        An update would keep the error until the agent's own next run, so it is made anew.
        """
        is_failing = entry.trouble == "failing" and entry.state != "paused"
        return is_failing and not row.claimed_for and self._has_moved_on(entry, row)

    def _has_moved_on(self, entry: Entry, row: Row) -> bool:
        expected = entry.call.kwargs
        is_rescheduled = abs(expected.get("due", 0) - int(row.due(self.rows.pace))) > _SAME_TIME
        return is_rescheduled or expected.get("call") != row.text

    def _priority(self, row: Row) -> int:
        return int(self.rows.options.get("priority", rules.priority(row.sort)))

    def _key(self, row: Row, held: dict[int, str]) -> str:
        """Return the key of a row's agent. `held` has those that must stay as they are.

        It includes what `update` cannot change, so that such a change makes a new agent.
        """
        if row.objection:
            return f"{row.id}{NEGLECTED}" if row.is_neglected else f"{row.id}-left"
        if row.id in held:
            return held[row.id]
        priority = self._priority(row)
        return str(row.id) if priority == DEFAULT_PRIORITY else f"{row.id}-priority-{priority}"

    async def _add(self, key: str, row: Row, began: float) -> bool:
        call = Call.shown(row.agent_call(self.rows.pace))
        try:
            known = await self.verbs.get(call, group=row.group, key=key)
        except InvalidError as error:  # Its id would be too long.
            log.warning("row %d of b_agent is left to Bitrix: %s", row.id, error)
            return True
        # Lists lag, and an agent may have finished its row since we read the table.
        if known and (known.state != "finished" or row.claimed_for or _ran_since(known, began)):
            return False
        if row.objection:
            log.warning("row %d of b_agent is left to Bitrix: %s", row.id, row.objection)
        await self.verbs.add(
            call,
            group=row.group,
            key=key,
            every=row.every(self.rows.pace),
            priority=self._priority(row),
            at=utc(row.report_at if row.objection else self._next_run(row)),
            paused=not row.is_neglected if row.objection else not row.active,
        )
        return True

    async def _update(self, entry: Entry, row: Row) -> None:
        call = row.agent_call(self.rows.pace)
        if row.objection:
            if entry.call.data != call:
                await self.verbs.update(entry.id, call=Call.shown(call))
            return
        # The stored call says whether a pause came from the row. An operator's pause stays.
        was_active = entry.call.kwargs.get("active", True)
        if row.active and not was_active:
            await self.verbs.resume(entry.id)
        every = format_duration(row.every(self.rows.pace))
        differs = self._has_moved_on(entry, row) or entry.schedule != every
        at = utc(self._next_run(row))
        assert at
        # A claimed row cannot be run now, and its run is about to change it again.
        if was_active != row.active or (differs and not row.claimed_for):
            await self.verbs.update(entry.id, call=Call.shown(call), at=at, every=every)
        elif not row.claimed_for and _retries_later_than(entry, at.timestamp()):
            # It waits for a claim that has ended early, or for an outage that is over.
            await self.verbs.update(entry.id, at=at)
        if not row.active and entry.state != "paused":
            await self.verbs.pause(entry.id)

    def _next_run(self, row: Row) -> float:
        return max(row.due(self.rows.pace), row.read_at)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Leave out the line of each reading that went well, since those would fill the log."""
    return record.levelno > logging.INFO or getattr(record, "nextcall_name", None) != NAME


def _is_held(entry: Entry) -> bool:
    """Whether the agent is paused although its row is active, and ours to run."""
    return entry.state == "paused" and entry.name != LEFT and entry.call.kwargs.get("active", True)


def _retries_later_than(entry: Entry, time: float) -> bool:
    retry_at = entry.next_run if entry.state == "retrying" else None
    return retry_at is not None and retry_at.timestamp() > time + _SAME_TIME


def _ran_since(entry: Entry, time: float) -> bool:
    return entry.last_run is not None and entry.last_run.timestamp() >= time


def _digest(rows: list[Row]) -> str:
    facts = [
        (
            (row.id, row.text, row.active, row.sort, row.interval, row.periodic),
            (row.next_exec, row.last_exec, row.claimed_for > 0, row.is_neglected),
        )
        for row in rows
    ]
    return ids.digest(facts)[:10]
