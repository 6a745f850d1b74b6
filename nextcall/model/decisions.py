"""A run's settings, and what follows it. The worker, the web pool and tests all ask here."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from nextcall.model import ids
from nextcall.model.agents import AgentRecord
from nextcall.model.attempts import Attempts
from nextcall.model.calls import CallData
from nextcall.model.commands import Placement
from nextcall.model.crons import CronRecord
from nextcall.model.declarations import Registry
from nextcall.model.jobs import JobRecord
from nextcall.model.options import DEFAULT_PRIORITY, DEFAULT_QUEUE, Settings
from nextcall.model.outcomes import Outcome
from nextcall.model.times import seconds

# In case a worker's clock is a little behind the server's.
_PAST_EXPIRY = 0.5


def settings_for(registry: Registry, record: AgentRecord | CronRecord | JobRecord) -> Settings:
    """Today's declaration, overridden by what was given to `add` and `update`."""
    if isinstance(record, JobRecord):
        settings = Settings.of(registry.options(record.name) | record.options)
        expires_at = expiry_of(registry, record)
        return settings if expires_at is None else replace(settings, expires_at=expires_at)
    has_declared_schedule = isinstance(record, CronRecord) and record.declared is not None
    declared = registry.options(record.call.name, scheduled=has_declared_schedule)
    return record.options.declaring(declared).settings


def expiry_of(registry: Registry, job: JobRecord) -> float | None:
    """A cron run has `missed` in its place. For a job that was resumed, it counts from then."""
    expires = job.options.get("expires") or registry.options(job.name).get("expires")
    if expires is None or ids.of(job.root).kind != "job":
        return None
    return (job.resumed_at or job.at) + seconds(expires)


@dataclass(frozen=True, slots=True)
class Decision:
    step: Literal["done", "again", "dead"]
    attempts: Attempts


def after_job(
    before: Attempts,
    outcome: Outcome,
    settings: Settings,
    now: float,
    chance: float,
    cron: CronRecord | None = None,
) -> Decision:
    """What follows a job's run. `chance`, from 0 to 1, is the jitter; `cron` is its schedule."""
    if outcome.is_done:
        started = now - outcome.seconds
        return Decision("done", Attempts(spent=before.spent, last_run=started, error=outcome.error))
    if outcome.is_put_back:
        return Decision("again", before.put_back(outcome, now, chance))
    attempts = before.after_failure(outcome, settings, now, chance)
    if outcome.ending == "retry" and cron and cron.is_blocked_since(attempts.first_run or now, now):
        # `Retry` spends no attempt, so nothing else would ever end this run.
        attempts.retry_at, attempts.trouble = None, "failing"
        attempts.error = "kept asking for a retry, and blocked its schedule"
    if attempts.retry_at is not None and settings.expires_at is not None:
        # It comes back as it expires, and is dropped then like a job that never started.
        attempts.retry_at = min(attempts.retry_at, max(settings.expires_at + _PAST_EXPIRY, now))
    return Decision("dead" if attempts.retry_at is None else "again", attempts)


def after_agent(
    registry: Registry, agent: AgentRecord, outcome: Outcome, now: float
) -> AgentRecord:
    """The agent after one run, under today's declaration of the call that is next."""
    declared = registry.agent_options(outcome.next or agent.call)
    after = agent.after(outcome, now - outcome.seconds, now, declared)
    if after.call.name == agent.call.name:
        return after
    return after.placed(placement_after_hand_over(registry, agent.call, after.call))


def placement_after_hand_over(registry: Registry, old: CallData, new: CallData) -> Placement:
    """An agent that goes on as another function follows that one's queue, and so its limits.

    Where the two declare the same, what was given to `add` stays.
    """
    if registry.find(new.name) is None:
        return Placement()
    before, after = registry.options(old.name), registry.options(new.name)

    def changed(option: str, default: Any) -> Any:
        wanted = after.get(option, default)
        return None if wanted == before.get(option, default) else wanted

    return Placement(changed("queue", DEFAULT_QUEUE), changed("priority", DEFAULT_PRIORITY))


def may_run_in_its_place(registry: Registry, agent: AgentRecord, before: AgentRecord) -> bool:
    """Whether an agent's next step may use the turn and the process that `before` was given."""
    if before.reruns.owed:  # It is stored by itself, so that `runs` can show its time.
        return False
    if agent.call.name == before.call.name:
        return True
    now, then = settings_for(registry, agent), settings_for(registry, before)
    return (agent.queue, now.timeout, now.isolated) == (before.queue, then.timeout, then.isolated)
