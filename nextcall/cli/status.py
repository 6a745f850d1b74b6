"""`nextcall status`."""

from dataclasses import asdict, astuple

from nextcall.cli import output
from nextcall.cli.loading import AppOption, JsonOption, load_app


def status(*, app: AppOption = None, as_json: JsonOption = False) -> int:
    """Show each queue, and all that is not running as it should. Exits 1 if there is any."""
    from nextcall.model.times import spell

    found = load_app(app).status()
    if as_json:
        output.print_json({"healthy": found.healthy, **asdict(found)})
        return int(not found.healthy)
    rows = ((q.name, len(q.workers), q.backlog, spell(q.oldest_wait)) for q in found.queues)
    output.print_table(("queue", "workers", "backlog", "oldest wait"), rows)
    print()
    if found.problems:
        output.print_table(("problem", "id", "why"), map(astuple, found.problems))
    else:
        print("Healthy.")
    return int(not found.healthy)


COMMANDS = (status,)
