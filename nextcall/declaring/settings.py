"""The options in force for a run, which follow the present declaration."""

from dataclasses import replace

from nextcall.base.times import seconds
from nextcall.declaring.registry import Registry
from nextcall.model import ids
from nextcall.model.agents.record import AgentRecord
from nextcall.model.crons.record import CronRecord
from nextcall.model.jobs.record import Item, JobRecord
from nextcall.model.options import Settings


def settings_for(registry: Registry, record: AgentRecord | CronRecord | JobRecord) -> Settings:
    """Return the present declaration's options, overridden by those given to `add` and `update`."""
    if isinstance(record, JobRecord):
        return _settings_of_job(registry, record, record.items[0])
    has_declared_schedule = isinstance(record, CronRecord) and record.declared is not None
    declared = registry.options(record.call.name, scheduled=has_declared_schedule)
    return record.options.with_declared(declared).settings


def settings_by_place(registry: Registry, pack: JobRecord) -> dict[int, Settings]:
    """Return the settings of each job in a pack. Jobs that are alike share one object."""
    if not pack.own_traits:
        return dict.fromkeys((item[0] for item in pack.items), settings_for(registry, pack))
    known: dict[object, Settings] = {}
    by_place = {}
    for item in pack.items:
        traits = pack.traits(item)
        likeness = (traits.name, *traits.options.items(), _expiry_of(registry, pack, item))
        if likeness not in known:
            known[likeness] = _settings_of_job(registry, pack, item)
        by_place[item[0]] = known[likeness]
    return by_place


def _settings_of_job(registry: Registry, jobs: JobRecord, item: Item) -> Settings:
    traits, expires_at = jobs.traits(item), _expiry_of(registry, jobs, item)
    was_scheduled = jobs.first_id is not None and _is_declared_schedule(registry, jobs.first_id)
    settings = Settings.of(registry.options(traits.name, scheduled=was_scheduled) | traits.options)
    return settings if expires_at is None else replace(settings, expires_at=expires_at)


def _is_declared_schedule(registry: Registry, cron_id: str) -> bool:
    """Whether a resumed run with this first id comes from its function's declared schedule."""
    id = ids.of(cron_id)
    declared_group = registry.options(id.name, scheduled=True).get("group")
    return id.key == ids.NONE and id.group == declared_group


def _expiry_of(registry: Registry, jobs: JobRecord, item: Item) -> float | None:
    """Return the time at which a job expires, or None if it does not.

    A cron run never expires, because `missed` serves that purpose. For a job that was resumed, the
    time counts from the resume.
    """
    traits = jobs.traits(item)
    expires = traits.options.get("expires") or registry.options(traits.name).get("expires")
    if expires is None or jobs.is_cron_run:
        return None
    return (jobs.resumed_at or traits.at) + seconds(expires)
