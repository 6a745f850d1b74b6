"""`sync`: make the stored schedules match the declared ones."""

from dataclasses import replace

from nextcall.base.errors import InvalidError
from nextcall.base.loops import each
from nextcall.declaring import plans
from nextcall.declaring.registry import Registry
from nextcall.model import ids
from nextcall.model.commands import Command
from nextcall.model.crons.record import CronRecord
from nextcall.model.store import Store
from nextcall.model.views.found import Found, FoundCron
from nextcall.model.views.selection import Selection
from nextcall.model.views.status import Change


def _declared(registry: Registry, now: float) -> list[CronRecord]:
    return [plans.declared_cron(registry, one, now) for one in registry.complete_schedules()]


def refuse_if_declared(registry: Registry, cron: CronRecord) -> None:
    """Refuse to remove a cron job that the next worker would add again.

    An app with no functions and no TOML file is a client of another service's jobs, so for that we
    use the `declared` field of the stored record.
    """
    always = [one for one in _declared(registry, 0) if one.declared == "always"]
    if registry.functions or registry.files:
        comes_back = any(cron.id in plans.candidates(registry, one.id) for one in always)
    else:
        comes_back = cron.declared == "always"
    if comes_back:
        raise InvalidError(
            f"{cron.id} is declared, so the next worker would bring it back; "
            "pause it, or delete its declaration and run `nextcall sync --prune`"
        )


async def sync(
    registry: Registry,
    store: Store,
    *,
    prune: bool = False,
    dry_run: bool = False,
    stored: list[Found] | None = None,
) -> list[Change]:
    """Compare the declarations with the stored schedules, and return the changes.

    `stored` defaults to all of the app's schedules.
    """
    if stored is None:
        stored = await store.scan(["cron"], Selection())
    others = {one.id: one for one in stored if isinstance(one, FoundCron)}
    work: list[tuple[FoundCron | None, CronRecord | None]] = []
    for new in _declared(registry, store.now()):
        found = await _stored_as(registry, store, new, others)
        if found is not None and not isinstance(found, FoundCron):
            continue  # It cannot be read, which `status` reports.
        if found and found.record.declared == "always" and new.declared != "always":
            work.append((found, None))  # It was declared as enabled, and no `add` switched it on.
        elif found or new.declared == "always":
            work.append((found, _in_place_of(found.record, new) if found else new))
    work += [
        (found, _with_present_declaration(registry, found.record)) for found in others.values()
    ]

    async def apply(pair: tuple[FoundCron | None, CronRecord | None]) -> Change | None:
        found, new = pair
        if new is None:
            assert found
            if prune and not dry_run:
                await store.send(found.record, Command.of("remove", store.now()))
            return Change(
                "prune" if prune else "stale", found.id, found.record.options.settings.cron
            )
        if not found:
            ids.check_length(new.id)
        after = found.record.added_again(new) if found else new
        if found and after == found.record and not await store.differs(found):
            return None
        if not dry_run and new.declared == "always":
            await store.put(new)
        elif not dry_run and not await store.amend(new):
            return None  # Someone has removed this schedule since we read it.
        return Change("change" if found else "add", new.id, after.options.settings.cron)

    return sorted(filter(None, await each(work, apply)), key=lambda change: change.id)


def _in_place_of(known: CronRecord, new: CronRecord) -> CronRecord:
    """Return the declared record as it should replace the stored one.

    It keeps the id of a former name, and the arguments with which `add` switched it on.
    """
    if new.first not in (None, known.first):
        new = replace(new, first=known.first, call=replace(known.call, name=new.call.name))
    return replace(new, id=known.id)


async def _stored_as(
    registry: Registry, store: Store, new: CronRecord, others: dict[str, FoundCron]
) -> Found | None:
    """Find the stored schedule of a declaration.

    Lists lag, so we also read it by its id, and by the ids of its former names.
    """
    for id in plans.candidates(registry, new.id):
        if found := others.pop(id, None) or await store.read(id):
            return found
    return None


def _with_present_declaration(registry: Registry, known: CronRecord) -> CronRecord | None:
    """Return a schedule that `add` made, with the options that are declared now.

    Return None if it is stale, because its declaration is gone.
    """
    found = registry.find(known.call.name)
    follows = bool(found and found.kind == "cron")
    new = replace(known, options=replace(known.options, added={}))
    added_as = registry.find(ids.of(known.id).name)
    if known.declared == "switched" and not follows and added_as and added_as.kind == "cron":
        return new  # `update` has given it another function, and its declaration is still there.
    if known.declared and registry.functions and (known.declared == "always" or not follows):
        return None
    if found:
        declared = {"tz": registry.tz} | registry.options(found.name, scheduled=follows)
        new.options = new.options.with_declared(declared)
    return new
