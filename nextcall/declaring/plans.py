"""Turns a call and its options into the record that `add` stores."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

from pydantic_core import to_json

from nextcall.base.errors import InvalidError
from nextcall.base.limits import FIRST_PACK_JOBS, PACK_BYTES, PACK_JOBS
from nextcall.base.text import hint
from nextcall.base.times import seconds
from nextcall.calls.call import Call, CallData
from nextcall.declaring.agent_steps import placement_for_new_function
from nextcall.declaring.current import running
from nextcall.declaring.declarations import Declared
from nextcall.declaring.registry import Registry, Schedule
from nextcall.model import ids
from nextcall.model import options as opts
from nextcall.model.agents.record import AgentRecord, Clock
from nextcall.model.commands import Command
from nextcall.model.crons.record import CronRecord
from nextcall.model.jobs.batches import BATCH_NAME, Batch, BatchRecord
from nextcall.model.jobs.lines import in_stretches
from nextcall.model.jobs.record import JobRecord, Replacement
from nextcall.model.messages import Wait
from nextcall.model.options import NOUNS, Kind, Layers, Options, for_runs
from nextcall.model.records import Record

_TO_ADD = opts.AddOptions.__optional_keys__
_TO_UPDATE = opts.UpdateOptions.__optional_keys__


def plan(
    registry: Registry,
    call: Call,
    given: Mapping[str, Any],
    now: float,
    *,
    scheduled: bool = False,
    dry_run: bool = False,
) -> Record:
    """Check a call and its options, and return the record to store.

    With `scheduled`, return the record of the call's declared schedule, even if its function is a
    plain job. A `dry_run` calls no `on_add` hook.
    """
    call, found = registry.check(call)
    data = call.data
    calls_hooks = not (scheduled or dry_run)
    kind = "cron" if scheduled else _kind(found, given)
    added = opts.check(kind, given, _TO_ADD)
    scheduled = scheduled or bool(found and found.kind == "cron")
    declared = registry.options(data.name, scheduled=scheduled)
    merged = declared | added

    queue = merged.get("queue", opts.DEFAULT_QUEUE)
    if found and "queue" in added and queue not in (known := registry.queue_names()):
        raise InvalidError(
            f"the queue {queue!r} is not declared by app.queue(){hint(queue, known)}"
        )

    wait = Wait.of(call.awaited, call.wait, now)
    if (wait or call.wait is not None) and (kind == "cron" or added.keys() & {"at", "delay"}):
        how = "on" if wait else "after"
        raise InvalidError(f"{data.name}(...).{how}() and its options both say when; give one")
    delay = None if wait else added.get("delay", call.wait)
    at = added.get("at", now + (delay or 0))

    life = ids.token()
    keyed = "key" in merged or "key_by" in merged
    if keyed or kind != "job":
        key = _key(data, found, merged)
    elif "at" in added or delay is not None:
        key = ids.DELAYED + life
    else:
        key = ids.PLAIN + life
    id = ids.make(registry.app, kind, merged.get("group"), data.name, key)
    ids.check_length(ids.task_queue(registry.app, queue), "queue", "its name")

    # Every kind of record has these fields.
    common: dict[str, Any] = {
        "queue": queue,
        "priority": merged.get("priority", opts.DEFAULT_PRIORITY),
        "life": life,
        "headers": registry.headers_for(call, merged.get("group")) if calls_hooks else {},
    }
    if kind == "job":
        ids.check_length(id)
        items = [(0, data.args, data.kwargs)]
        job = JobRecord(
            root=id, name=data.name, items=items, options=for_runs(added), at=at, **common
        )
        if "if_exists" in added and not keyed:
            raise InvalidError("if_exists= is about the job with the same key; add key= or key_by=")
        if wait and not keyed:
            raise InvalidError("a job needs a key to wait for a message; add key= or key_by=")
        if wait:
            job.v, job.wait = 4, wait
        if added.get("if_exists") == "append":
            return replace(job, v=4, is_appended=True)
        if added.get("if_exists") == "replace":
            return job.as_replacement(now)
        run = running.get() if keyed else None
        is_own_key = run is not None and run.id in candidates(registry, id)
        return job.as_replacement(now, cancels=False) if is_own_key else job

    identity = found.signature.identifying_call(data) if found else data.without_zone_names()
    first = None if keyed else _digest(identity)
    paused = added.get("paused", False)
    common |= {"id": id, "call": data, "first": first, "key_by": added.get("key_by")}
    if kind == "agent":
        if "every" not in merged:
            raise InvalidError(f"{data.name} is an agent; say how often it runs, with every=")
        layers = Layers(for_runs(declared), for_runs(added), {})
        clock = Clock(life, at, now)
        return AgentRecord(
            options=layers, clock=clock, version=life, paused=paused, wait=wait, **common
        )

    layers = Layers(for_runs({"tz": registry.tz} | declared), for_runs(added), {})
    cron = CronRecord(options=layers, paused_at=now if paused else None, **common)
    if scheduled:
        _note_if_declared(registry, cron)
    return cron


def plan_unpacked(
    registry: Registry, call: Call, given: Mapping[str, Any], now: float, verb: str
) -> JobRecord:
    """Plan a queued job that is never packed, so that its ending and its result can be read."""
    job = plan(registry, call, given, now)
    if not isinstance(job, JobRecord):
        raise InvalidError(f"{verb} takes a queued job, and {job.call.name} is {NOUNS[job.kind]}")
    job.is_awaited = job.is_appended
    if job.packable:
        job.root = str(ids.of(job.root)._replace(key=ids.DELAYED + job.life))
    return job


def plan_batch(
    registry: Registry, then: Call | None, given: Mapping[str, Any], now: float
) -> BatchRecord:
    """Return a batch's own record. `given` has the options that were passed to `batch`."""
    checked = opts.check("job", given, _TO_ADD)
    if "if_exists" in checked:
        raise InvalidError("a batch takes no if_exists= option")
    life, group = ids.token(), checked.get("group")
    key = ids.user_key(checked["key"]) if "key" in checked else ids.DELAYED + life
    id = ids.make(registry.app, "job", group, BATCH_NAME, key)
    ids.check_length(id)
    last = None if then is None else plan_unpacked(registry, then, {"group": group}, now, "then=")
    if last and last.wait:
        raise InvalidError("then= has no key, so it cannot wait for a message")
    if last:
        # `then` ignores any declared key, and gets an id that can be used only once. That makes it
        # safe to add twice.
        last.root = str(ids.of(last.root)._replace(key=ids.DELAYED + last.life))
    return BatchRecord(
        root=id,
        name=BATCH_NAME,
        items=[(0, [], {"then": last.name} if last else {})],
        queue=last.queue if last else opts.DEFAULT_QUEUE,
        priority=checked.get("priority", opts.DEFAULT_PRIORITY),
        options={},
        at=now,
        life=life,
        batch=Batch(then=last, then_delay=last.at - now if last else 0),
    )


def _note_if_declared(registry: Registry, cron: CronRecord) -> None:
    schedule = registry.schedules[cron.call.name]
    options = registry.options(cron.call.name, scheduled=True)
    key = _key(schedule.call, registry.find(cron.call.name), options)
    if cron.id == ids.make(registry.app, "cron", options.get("group"), cron.call.name, key):
        cron.declared = "always" if schedule.enabled else "switched"
    elif "cron" not in cron.options.added:
        cron.declared = "switched"


def _kind(found: Declared | None, given: Mapping[str, Any]) -> Kind:
    if found and found.kind != "job":
        return found.kind
    if given.get("cron") is not None:
        return "cron"
    return "agent" if not found and given.get("every") is not None else "job"


def _key(call: CallData, found: Declared | None, options: Options) -> str:
    if "key" in options:
        return ids.user_key(options["key"])
    names = options.get("key_by")
    if found:
        found.check_key_by(names or ())
        call = found.signature.identifying_call(
            call, found.signature.required if names is None else names
        )
        found.signature.refuse_left_out(call, names or ())
    elif names is not None:
        if missing := set(names) - call.kwargs.keys():
            raise InvalidError(f"key_by names {min(missing)!r}; pass it to the call by keyword")
        call = CallData(call.name, [], {name: call.kwargs[name] for name in names})
    if not found:
        call = call.without_zone_names()
    return ids.DIGEST + _digest(call) if call.args or call.kwargs else ids.NONE


def _digest(call: CallData) -> str:
    return ids.digest([call.args, call.kwargs])


def declared_cron(registry: Registry, schedule: Schedule, now: float) -> CronRecord:
    """Return the record of a declared schedule, as a worker stores it when it starts."""
    cron = plan(registry, Call.of(schedule.call), {}, now, scheduled=True)
    assert isinstance(cron, CronRecord)
    return cron


def candidates(registry: Registry, id: str) -> list[str]:
    """Return the id, and the entry's possible ids under its function's other names."""
    parsed = ids.of(id)
    return [str(parsed._replace(name=name)) for name in registry.names(parsed.name)]


def ids_of(registry: Registry, call: Call, group: str | None, key: object) -> list[str]:
    """Return the ids that an `add` of this call may have given, with the likeliest first."""
    call, found = registry.check(call)
    kinds: list[Kind] = [found.kind] if found and found.kind != "job" else ["agent", "cron", "job"]
    result = []
    for kind in kinds:
        declared = registry.options(call.name, scheduled=kinds == ["cron"])
        merged = declared | opts.check(kind, {"group": group, "key": key}, _TO_ADD)
        part = _key(call.data, found, merged)
        result += candidates(
            registry, ids.make(registry.app, kind, merged.get("group"), call.name, part)
        )
    return result


def update(
    registry: Registry, record: AgentRecord | CronRecord, given: Mapping[str, Any], now: float
) -> Command:
    """Check the arguments of `update`, and return the command to send."""
    kind = record.kind
    if not given:
        raise InvalidError("update needs something to change, such as every= or call=")
    rest = {option: value for option, value in given.items() if option != "call"}
    checked = opts.check(kind, rest, _TO_UPDATE)
    command = Command.of("update", now)
    command.changes = for_runs(dict.fromkeys(rest) | checked)
    delay = checked.get("delay")
    if "call" in given:
        call, found = registry.check(given["call"])
        if found and (found.kind == "agent") != (kind == "agent"):
            raise InvalidError(
                f"{call.name} is {NOUNS[found.kind]}, so {NOUNS[kind]} cannot run it"
            )
        if call.awaited:
            raise InvalidError("update takes no call that waits for a message; return one instead")
        ids.check_length(call.name, "name", "it")
        _refuse_other_identity(registry, record, call.data)
        command.call, command.declared = call.data, found.options if found else None
        if kind == "agent":
            command.placement = placement_for_new_function(registry, record.call, call.data)
        delay = call.wait if delay is None else delay
    command.at = checked.get("at", None if delay is None else now + delay)
    return command


def _refuse_other_identity(
    registry: Registry, record: AgentRecord | CronRecord, new: CallData
) -> None:
    """Refuse a new call that changes the arguments which identify the entry.

    The entry could no longer be found by its call, and `add` would make a second one. An agent that
    has changed those arguments itself keeps its state in them, so it is exempt.
    """
    id, found = ids.of(record.id), registry.find(new.name)
    if not {id.name, record.call.name} <= set(registry.names(new.name)):
        return
    options = registry.options(new.name, scheduled=bool(found and found.kind == "cron"))
    options = options if record.key_by is None else {"key_by": record.key_by}
    if found is None and not options:
        return  # Without the code, we cannot know which arguments identify it.
    try:
        is_identified_by_its_call = _key(record.call, found, options) == id.key
    except InvalidError:  # Its stored call no longer fits the function, and is being repaired.
        return
    if not is_identified_by_its_call or _key(new, found, options) == id.key:
        return
    names = options.get("key_by") or (found.signature.required if found else [])
    raise InvalidError(
        f"call= changes an argument that identifies {record.id} ({', '.join(names) or 'any'}); "
        "remove it and add the new call, or add such entries with key="
    )


def plan_many(
    registry: Registry, calls: Iterable[Call], given: Mapping[str, Any], now: Callable[[], float]
) -> Iterator[tuple[int, list[Record]]]:
    """Plan many calls, and yield their records a few at a time, each time with the number of calls.

    If reading or checking a call fails, the records so far are yielded before the error is raised.
    """
    packs: dict[str, JobRecord] = {}
    records: list[Record] = []
    count = size = sent = 0
    most = FIRST_PACK_JOBS
    delay = None
    has_own_headers = any(registry.on_add_arguments.values())
    try:
        for call in calls:
            call, _ = registry.check(call)
            if count == most or size + call.size > PACK_BYTES:
                yield count, _one_for_each_key(records)
                sent += sum(len(pack.items) for pack in packs.values())
                most = min(max(sent, FIRST_PACK_JOBS), PACK_JOBS)
                packs, records, count, size = {}, [], 0, 0
            data = call.data
            # The calls of one name have the same group, queue, priority and options.
            if call.wait is None and not call.awaited and (pack := packs.get(data.name)):
                if has_own_headers:
                    own = pack.own_headers[len(pack.items)] = registry.headers_for(call, pack.group)
                    size += len(to_json(own)) + 8
                pack.items.append((len(pack.items), data.args, data.kwargs))
                if delay is not None:
                    # The delay counts from the pack's last job, so that no job runs early.
                    pack.at = now() + delay
            else:
                record = plan(registry, call, given, now())
                records.append(record)
                if call.wait is None and isinstance(record, JobRecord) and ids.root_of(record.root):
                    packs[data.name] = record
                    delay = None if given.get("delay") is None else seconds(given["delay"])
            count, size = count + 1, size + call.size + 8
    except Exception:
        yield count, _one_for_each_key(records)
        raise
    yield count, _one_for_each_key(records)


def _one_for_each_key(records: list[Record]) -> list[Record]:
    """Keep one job for each key, or join its appended ones. That leaves few records with one id."""
    kept: dict[object, list[Record]] = {}
    for place, record in enumerate(records):
        if not isinstance(record, JobRecord):
            kept[place] = [record]
        elif isinstance(record, Replacement) or record.root not in kept:
            kept[record.root] = [record]
        elif record.is_appended:
            kept[record.root].append(record)
    joined: list[Record] = []
    for same in kept.values():
        joined += in_stretches(cast("list[JobRecord]", same)) if same[1:] else same
    return joined
