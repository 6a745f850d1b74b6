"""`nextcall call`: one run, here, with no server."""

import threading
import time

from nextcall.activities.hosting import hosting
from nextcall.activities.run import Run
from nextcall.log import log
from nextcall.model import ids
from nextcall.model.calls import Call
from nextcall.model.current import Current
from nextcall.model.declarations import Registry
from nextcall.model.errors import InvalidError
from nextcall.model.options import Settings
from nextcall.model.outcomes import Outcome


def run_once(registry: Registry, lifespan: object, call: Call, group: str | None) -> Outcome:
    schedule = registry.schedules.get(call.name)
    scheduled = schedule is not None and not call.args and not call.kwargs
    call, found = registry.check(Call.of(schedule.call) if schedule and scheduled else call)
    if found is None:
        raise InvalidError(f"the app {registry.app!r} declares no {call.name!r}")
    settings = Settings.of(registry.options(found.name, scheduled=scheduled))
    id = ids.make(registry.app, found.kind, group, found.name, ids.NONE)
    with hosting(registry, lifespan) as host:
        current = Current(id, 1, time.time(), ids.token())
        run = Run(host, call.data, current, settings.timeout, agent=found.kind == "agent")
        thread = threading.Thread(target=run.execute, daemon=True)
        thread.start()
        while thread.is_alive():
            thread.join(0.05)
            if run.watch():
                thread.join(2)
                if thread.is_alive() and run.verdict:
                    log.error("%s %s", found.name, run.verdict.error)
                    return run.verdict
        return run.outcome
