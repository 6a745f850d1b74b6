"""The commands that add and change entries."""

import sys
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from nextcall.base.clock import clock
from nextcall.base.errors import InvalidError, NotFoundError
from nextcall.base.text import count, one_line
from nextcall.cli import output
from nextcall.cli.loading import AppOption, DryRun, JsonOption, load_app, parse_call, parse_time
from nextcall.cli.targets import (
    Filters,
    Group,
    Key,
    MaybeTarget,
    Target,
    given_filters,
    resolve,
    resolve_in_group,
)

if TYPE_CHECKING:
    from nextcall.app import App
    from nextcall.model.commands import Verb
    from nextcall.model.records import Record


@Parameter(name="*", group="When and how")
@dataclass(frozen=True)
class Timing:
    every: str | None = None
    """An agent's interval, such as 90s, 15m or 7d."""
    catch_up: Annotated[bool | None, Parameter(negative="--no-catch-up")] = None
    """Keep a fixed cadence, and make up every missed run."""
    cron: str | None = None
    """A cron expression."""
    tz: str | None = None
    """The cron expression's time zone."""
    missed: Literal["once", "skip", "all"] | None = None
    """What becomes of the firings that an outage missed."""
    overlap: Literal["skip", "queue", "allow"] | None = None
    """What becomes of a firing while the last run goes on."""
    at: str | None = None
    """When to run next, such as 2027-03-01T09:00+01:00."""
    delay: str | None = None
    """How long to wait before the next run."""
    jitter: str | None = None
    """The most that is added to each wait, at random."""
    timeout: str | None = None
    """How long a run may take."""
    isolated: Annotated[bool | None, Parameter(negative="--no-isolated")] = None
    """Give each run a process to itself."""
    attempts: int | None = None
    """How many failures make a job dead."""
    backoff: str | None = None
    """The wait after a job's first failure. It doubles."""
    max_backoff: str | None = None
    """The longest that this wait gets."""


def _given(options: Timing | None) -> Any:
    given = {k: v for k, v in (asdict(options) if options else {}).items() if v is not None}
    return given | ({"at": parse_time(given["at"], "--at")} if "at" in given else {})


def add(
    call: str,
    /,
    *,
    timing: Timing | None = None,
    group: Group = None,
    key: str | None = None,
    key_by: list[str] | None = None,
    queue: str | None = None,
    priority: int | None = None,
    expires: str | None = None,
    if_exists: Literal["keep", "replace", "append"] | None = None,
    paused: bool = False,
    follow: bool = False,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> int:
    """Add an agent, a cron job or a queued job, and print its id.

    Parameters
    ----------
    call
        Such as 'reindex(after_id=0)'.
    key
        What tells it from others of its name.
    key_by
        An argument that makes the key.
    queue
        The queue that runs it.
    priority
        From 1, first, to 5.
    expires
        Drop a job that has not run this long after it was due.
    if_exists
        Whether a job gives way to the one that has its key, replaces it, or runs after it.
    paused
        Add it paused.
    follow
        Show its progress until it ends, and print its result.
    """
    from nextcall.declaring import plans

    loaded = load_app(app)
    options = _given(timing) | {"group": group, "key": key, "key_by": key_by, "queue": queue}
    options |= {"priority": priority, "paused": paused or None}
    options |= {"expires": expires, "if_exists": if_exists}
    parsed = parse_call(loaded, call)
    record = plans.plan(loaded.registry, parsed, options, clock.now(), dry_run=True)
    id = loaded.add(parsed, **options)
    if as_json:
        output.print_json({"id": id, "kind": record.kind})
    else:
        print(id, flush=True)
    print(one_line(_what_was_added(loaded, record, id), 1000), file=sys.stderr)
    if not follow:
        return 0
    from nextcall.cli.follow import follow as watch

    return watch(loaded, id)


def _what_was_added(app: "App", record: "Record", id: str) -> str:
    if record.kind == "job":
        return f"That is a queued job, which runs once on the queue {record.queue}."
    # We ask for the stored entry, since what `update` has set goes before what `add` gives.
    entry, name = app.get(id), record.call.name
    if entry is None:
        return "It has been removed since."
    if record.kind == "agent":
        return f"That is an agent, which runs every {entry.schedule}."
    made = f"That is a cron job, which runs at {entry.schedule} ({entry.tz}) until it is removed."
    declared = app.registry.schedules.get(name)
    if declared and declared.enabled and record.declared != "always":
        made += (
            " It is a second schedule, beside the declared one. For one extra run, remove it "
            f"and use `nextcall run-now {name}`."
        )
    return made


# When a verb has changed nothing, the user may have meant these.
_IF_NONE = {
    "pause": "To hold back queued jobs, pass --queue alone or --group alone.",
    "resume": "To run dead jobs again, such as a cron job's failed runs, pass --state dead.",
}


_GROUPS_JOBS = {
    "pause": "The group's queued jobs {will} wait too, and so {will} those that are added later.",
    "resume": "The group's queued jobs {will} go on. For its dead ones, add --state dead.",
}


def _verb(verb: "Verb", doc: str) -> Any:
    def command(
        target: MaybeTarget = None,
        /,
        *,
        key: Key = None,
        filters: Filters | None = None,
        dry_run: DryRun = False,
        app: AppOption = None,
        as_json: JsonOption = False,
    ) -> None:
        from nextcall.base.loops import hub
        from nextcall.model.views.entries import count_jobs

        loaded, given = load_app(app), given_filters(filters)
        done = f"Would {verb}" if dry_run else f"{verb.capitalize()}d"
        if verb != "remove" and (queue := loaded.aio.queue_meant(target, key, given)):
            queues = hub().wait(loaded.aio.set_paused(queue, verb == "pause", dry_run=dry_run))
            if as_json:
                output.print_json({"queues": queues})
            else:
                names = f": {one_line(', '.join(queues), 1000)}" if queues else ""
                print(f"{done} {count(len(queues), 'queue', 'queues')}{names}.")
            return
        if target is not None:
            target, given = resolve(loaded, target, given, key=key, to_resume=verb == "resume"), {}
        elif key is not None:
            raise InvalidError("--key goes with a call or a name")
        entries = hub().wait(loaded.aio.apply(verb, target, None, given, dry_run=dry_run))
        if target is not None and not entries and loaded.get(target) is None:
            raise NotFoundError(f"there is no entry {target}; see `nextcall list`")
        if as_json or (dry_run and entries):
            output.print_entries(entries, as_json=as_json)
        if not as_json:
            print(f"{done} {count(count_jobs(entries), 'entry', 'entries')}.")
            if verb != "remove" and given.keys() == {"group"}:
                print(_GROUPS_JOBS[verb].format(will="would" if dry_run else "will"))
            elif not entries and verb in _IF_NONE and "state" not in given:
                print(_IF_NONE[verb], file=sys.stderr)

    command.__name__, command.__doc__ = verb, doc
    return command


def run_now(
    target: Target,
    /,
    *,
    at: str | None = None,
    group: Group = None,
    key: Key = None,
    app: AppOption = None,
) -> None:
    """Run an agent or a cron job once more, now.

    Parameters
    ----------
    at
        The time that the run is for, such as 2027-03-02T03:00. For a cron job, it may leave out the
        zone.
    """
    loaded = load_app(app)
    id = resolve_in_group(loaded, target, group, key)
    entry = loaded.get(id) if at else None
    loaded.run_now(id, at=parse_time(at, "--at", entry.tz if entry else None))
    print(f"Asked {id} to run.")


def send(
    target: Target,
    name: str,
    data: str = "null",
    /,
    *,
    group: Group = None,
    key: Key = None,
    app: AppOption = None,
) -> None:
    """Send a message to a job with a key, or to an agent.

    Parameters
    ----------
    name
        The message's name, such as paid.
    data
        Its data as JSON, such as '{"cents": 900}'.
    """
    from nextcall.calls.values import parse_json

    value = parse_json(data, "the data")
    loaded = load_app(app)
    loaded.send(id := resolve_in_group(loaded, target, group, key), name, value)
    print(f"Sent {name} to {id}.")


def update(
    target: Target,
    /,
    *,
    call: Annotated[str | None, Parameter(help="The call to run next.")] = None,
    timing: Timing | None = None,
    clear: Annotated[list[str] | None, Parameter(help="An option whose override to drop.")] = None,
    group: Group = None,
    key: Key = None,
    app: AppOption = None,
) -> None:
    """Change an agent's or a cron job's call, time or options."""
    loaded = load_app(app)
    changes = dict.fromkeys(name.replace("-", "_") for name in clear or ()) | _given(timing)
    changes |= {"call": parse_call(loaded, call)} if call else {}
    loaded.update(id := resolve_in_group(loaded, target, group, key), **changes)
    print(f"Updated {id}.")


COMMANDS = (
    add,
    _verb("remove", "Remove one entry, or all that match the filters."),
    _verb("pause", "Pause agents or cron jobs, or with --queue or --group alone all its work."),
    _verb("resume", "Undo a pause, or run dead jobs again."),
    run_now,
    send,
    update,
)
