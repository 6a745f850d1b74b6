"""What did not run, and why."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from nextcall.model.entries import Entry, Trouble
from nextcall.model.records import Found, QueueStatus
from nextcall.model.times import spell

OVERDUE = 60.0


@dataclass(frozen=True)
class Change:
    """One thing that `sync` did or would do. A stale schedule is one that `prune` would delete."""

    action: Literal["add", "change", "prune", "stale"]
    id: str
    schedule: str


@dataclass(frozen=True)
class Problem:
    kind: Trouble | Literal["overdue", "drifted", "unserved"]
    id: str
    why: str


@dataclass(frozen=True)
class Status:
    queues: list[QueueStatus]
    problems: list[Problem]

    @property
    def healthy(self) -> bool:
        return not self.problems


def judge(found: list[Found], queues: list[QueueStatus], drift: list[Change], now: float) -> Status:
    problems = [problem for one in found for problem in _problems(one, now)]
    wanted = {entry.queue for one in found for entry in one.entries if entry.next_run}
    problems += [
        Problem("unserved", queue.name, "it has work and no worker")
        for queue in queues
        if not queue.workers and queue.name in wanted
    ]
    return Status(queues, [*problems, *_drift(drift)])


def _problems(found: Found, now: float) -> Iterator[Problem]:
    """One problem speaks for all the jobs of a pack that share it."""
    by_trouble: dict[Trouble | None, list[Entry]] = {}
    for entry in found.entries:
        by_trouble.setdefault(entry.trouble, []).append(entry)
    for trouble, (entry, *others) in by_trouble.items():
        jobs = f" ({len(others) + 1} jobs)" if others else ""
        due = found.waiting_since or (entry.next_run.timestamp() if entry.next_run else now)
        if entry.state == "paused" and trouble not in ("paused by an error", "stuck"):
            continue
        if trouble:
            yield Problem(trouble, entry.id, f"{found.complaint or entry.last_error}{jobs}")
        elif now - due > OVERDUE:
            yield Problem("overdue", entry.id, f"due {spell(round(now - due))} ago{jobs}")


def _drift(changes: Iterable[Change]) -> Iterator[Problem]:
    for change in changes:
        why = {
            "add": "declared but not stored; run `nextcall sync`",
            "change": "differs from its declaration; run `nextcall sync`",
        }.get(change.action, "no longer declared; run `nextcall sync --prune`")
        yield Problem("drifted", change.id, why)
