"""`nextcall next` and `nextcall sync`."""

from typing import Annotated

from cyclopts import Parameter

from nextcall.base.errors import InvalidError
from nextcall.cli import output
from nextcall.cli.loading import AppOption, DryRun, JsonOption, load_app, parse_time


def next_(
    expression: str,
    /,
    *,
    tz: str = "UTC",
    after: str | None = None,
    count: int = 5,
    app: Annotated[str | None, Parameter(show=False)] = None,
    as_json: JsonOption = False,
) -> None:
    """Print the next times of a cron expression.

    Parameters
    ----------
    expression
        Such as '30 2 * * *'.
    tz
        Its time zone.
    after
        The time to start from, if not now.
    count
        How many.
    """
    from datetime import UTC, datetime
    from itertools import islice

    from nextcall.base import times
    from nextcall.model.crons import crontimes

    if not 0 < count <= 100_000:
        raise InvalidError("--count must be from 1 to 100,000")
    start = parse_time(after, "--after", tz) or datetime.now(UTC)
    times.instant(start, "--after")
    found = islice(crontimes.next_times(expression, tz, start), count)
    local = [at.astimezone(crontimes.zone(tz)).isoformat() for at in found]
    if as_json:
        output.print_json(local)
    else:
        print(*local, sep="\n")


def sync(
    *,
    prune: Annotated[bool, Parameter(help="Delete those that are no longer declared.")] = False,
    dry_run: DryRun = False,
    app: AppOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make the stored schedules match the declared ones."""
    changes = load_app(app).sync(prune=prune, dry_run=dry_run)
    done = {} if dry_run else {"add": "added", "change": "changed", "prune": "pruned"}
    words = {"add": "would add", "change": "would change", "prune": "would prune"} | done
    if as_json:
        output.print_json(changes)
    elif changes:
        rows = (
            (words.get(c.action, "would prune, with --prune"), c.id, c.schedule) for c in changes
        )
        output.print_table(("", "", ""), rows)
    else:
        print("The schedules match their declarations.")


COMMANDS = (next_, sync)
