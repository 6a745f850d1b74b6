"""Works out a run's settings, and what follows the run.

The worker, the web pool and the test clock all use these functions.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

from nextcall.base.times import seconds
from nextcall.calls.call import CallData
from nextcall.declaring.registry import Registry
from nextcall.model import ids
from nextcall.model.agents.record import AgentRecord
from nextcall.model.commands import Placement
from nextcall.model.crons.record import CronRecord
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.record import JobRecord
from nextcall.model.options import DEFAULT_PRIORITY, DEFAULT_QUEUE, Settings
from nextcall.model.outcomes import Outcome

# An expiring job comes back this much after its expiry, because a worker knows the server's time
# only roughly.
_PAST_EXPIRY = 0.5


def settings_for(registry: Registry, record: AgentRecord | CronRecord | JobRecord) -> Settings:
    """Return the present declaration's options, overridden by those given to `add` and `update`."""
    if isinstance(record, JobRecord):
        settings = Settings.of(registry.options(record.name) | record.options)
        expires_at = expiry_of(registry, record)
        return settings if expires_at is None else replace(settings, expires_at=expires_at)
    has_declared_schedule = isinstance(record, CronRecord) and record.declared is not None
    declared = registry.options(record.call.name, scheduled=has_declared_schedule)
    return record.options.with_declared(declared).settings


def expiry_of(registry: Registry, job: JobRecord) -> float | None:
    """Return the time at which a job expires, or None if it does not.

    A cron run never expires, because `missed` serves that purpose. For a job that was resumed, the
    time counts from the resume.
    """
    expires = job.options.get("expires") or registry.options(job.name).get("expires")
    if expires is None or ids.of(job.root).kind != "job":
        return None
    return (job.resumed_at or job.at) + seconds(expires)


@dataclass(frozen=True, slots=True)
class Decision:
    """What follows a job's run, and the job's count of attempts after it."""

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
    """Decide what follows a job's run.

    `chance` is a random number from 0 to 1, for the jitter. Pass `cron` if the job is a cron run.
    """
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
        # The job is delivered again just after it expires, and is then dropped like one that never
        # started.
        attempts.retry_at = min(attempts.retry_at, max(settings.expires_at + _PAST_EXPIRY, now))
    return Decision("dead" if attempts.retry_at is None else "again", attempts)


def after_agent(
    registry: Registry, agent: AgentRecord, outcome: Outcome, now: float
) -> AgentRecord:
    """Return the agent's state after one run, with the present options of its next call."""
    declared = registry.agent_options(outcome.next or agent.call)
    after = agent.after(outcome, now - outcome.seconds, now, declared)
    if after.call.name == agent.call.name:
        return after
    return after.placed(placement_for_new_function(registry, agent.call, after.call))


def placement_for_new_function(registry: Registry, old: CallData, new: CallData) -> Placement:
    """Return the queue and priority of an agent that goes on as another function.

    The agent follows the new function's declaration, and so that queue's limits. Where both
    functions declare the same value, the one that was given to `add` stays.
    """
    if registry.find(new.name) is None:
        return Placement()
    before, after = registry.options(old.name), registry.options(new.name)

    def changed(option: str, default: Any) -> Any:
        wanted = after.get(option, default)
        return None if wanted == before.get(option, default) else wanted

    return Placement(changed("queue", DEFAULT_QUEUE), changed("priority", DEFAULT_PRIORITY))


def may_reuse_turn(registry: Registry, agent: AgentRecord, before: AgentRecord) -> bool:
    """Whether an agent's next step may use the turn and the process that `before` was given."""
    if before.reruns.owed:
        # A rerun gets an activity to itself, so that `runs` can show the time that it was for.
        return False
    if agent.call.name == before.call.name:
        return True
    now, then = settings_for(registry, agent), settings_for(registry, before)
    return (agent.queue, now.timeout, now.isolated) == (before.queue, then.timeout, then.isolated)
