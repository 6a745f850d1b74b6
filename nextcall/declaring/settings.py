"""The options in force for a run, which follow the present declaration."""

from dataclasses import replace

from nextcall.base.times import seconds
from nextcall.declaring.registry import Registry
from nextcall.model.agents.record import AgentRecord
from nextcall.model.crons.record import CronRecord
from nextcall.model.jobs.record import JobRecord
from nextcall.model.options import Settings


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
    if expires is None or job.is_cron_run:
        return None
    return (job.resumed_at or job.at) + seconds(expires)
