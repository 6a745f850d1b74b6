"""What the jobs of a service under test use. They learn which service they are from a variable."""

import json
import os
import time
from pathlib import Path

from nextcall import App

VARIABLE = "TEST_SERVICE"


def _service():
    return json.loads(os.environ[VARIABLE])


def here():
    return Path(_service()["folder"])


def make_app(**options):
    return App(_service()["name"], address=_service()["address"], **options)


def setting(name, default=None):
    """What the test passed to `service.use` under this name."""
    return json.loads((here() / "service.json").read_text()).get(name, default)


def declare_queues(app):
    """Those in the setting `queues`, which maps each name to its options."""
    for name, options in setting("queues", {}).items():
        app.queue(name, **options)


def note(*values):
    """Add a row to the ledger, which the test reads with `service.notes`."""
    with open(here() / "ledger", "a") as ledger:
        ledger.write(json.dumps(values, default=str) + "\n")


def is_open(gate):
    return (here() / f"gate-{gate}").exists()


def hold(gate="go"):
    """Wait until the test calls `service.open`."""
    while not is_open(gate):
        time.sleep(0.02)


def first_time(what):
    """True only once for each `what`, over all the service's processes."""
    try:
        (here() / f"seen-{what}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
