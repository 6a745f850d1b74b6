"""The commands that run jobs."""

import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from nextcall.cli import output
from nextcall.cli.loading import DEV_APP, AppOption, find_spec, load_app, parse_call, start_logging
from nextcall.model.errors import InvalidError
from nextcall.model.text import hint

if TYPE_CHECKING:
    from nextcall.app import App
    from nextcall.worker import Options


@Parameter(name="*", group="Worker")
@dataclass(frozen=True)
class Serving:
    concurrency: int = 16
    """How many runs go at once, on each queue."""
    grace: str = "20s"
    """How long runs may go on after SIGTERM, before they are handed back."""
    time_limit: str | None = None
    """Stop after this long, such as 55s."""
    drain: bool = False
    """Stop when nothing is due."""
    metrics: str | None = None
    """Serve Prometheus figures on this address, such as 127.0.0.1:9464."""


def _options(app: "App", queues: tuple[str, ...], given: Serving | None) -> "Options":
    from nextcall.model.options import whole
    from nextcall.model.times import seconds
    from nextcall.worker import Options

    given, known = given or Serving(), app.registry.queue_names()
    for queue in set(queues) - set(known):
        raise InvalidError(f"the app declares no queue {queue!r}{hint(queue, known)}")
    return Options(
        queues,
        whole(1, 10_000)(given.concurrency, "--concurrency"),
        seconds(given.grace, "--grace"),
        None if given.time_limit is None else seconds(given.time_limit, "--time-limit"),
        given.drain,
        given.metrics,
    )


def dev(
    *,
    port: int = 7233,
    ui_port: int | None = None,
    temporal: str | None = None,
    no_worker: bool = False,
    serving: Serving | None = None,
    app: AppOption = None,
) -> None:
    """Run an embedded Temporal, its UI and a worker. The data stays in .nextcall/.

    Parameters
    ----------
    port
        Temporal's port, on loopback.
    ui_port
        The UI's port, if not 1000 above Temporal's.
    temporal
        The `temporal` program, if not the one on PATH.
    no_worker
        Run only the server, as for an export or an import.
    """
    from nextcall import embedded, worker
    from nextcall.client.server import DEV_ADDRESS

    loaded = load_app(app)
    options = _options(loaded, (), serving)
    start_logging()
    server, ui_port = loaded.temporal().server, ui_port or port + 1000
    server.use_embedded(port)
    namespace = server.namespace or "default"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    folder = DEV_ADDRESS.parent
    with embedded.serving(folder, port, ui_port, program=temporal, namespace=namespace) as process:
        DEV_APP.write_text(find_spec(app) or "")
        DEV_ADDRESS.write_text(f"127.0.0.1:{port}")
        try:
            print(f"Temporal is on 127.0.0.1:{port}, and its UI at http://127.0.0.1:{ui_port}")
            with suppress(KeyboardInterrupt):
                process.wait() if no_worker else worker.run(loaded, options)
        finally:
            DEV_ADDRESS.unlink(missing_ok=True)


def worker(
    *queues: Annotated[str, Parameter(help="The queues to serve, if not all that are declared.")],
    serving: Serving | None = None,
    app: AppOption = None,
) -> None:
    """Run jobs until SIGTERM."""
    from nextcall.worker import run

    loaded = load_app(app)
    start_logging()
    run(loaded, _options(loaded, queues, serving))


def call(
    call: Annotated[str, Parameter(help="A name, an alias or a call such as 'report(\"eu\")'.")],
    /,
    *,
    group: Annotated[str | None, Parameter(help="A PHP agent's module.")] = None,
    app: AppOption = None,
) -> int:
    """Run one job now, in this process, with no server. Exits 1 unless it succeeds."""
    from nextcall.activities.once import run_once

    loaded = load_app(app)
    parsed = parse_call(loaded, call)
    start_logging()
    outcome = run_once(loaded.registry, loaded.lifespan, parsed, group)
    if outcome.next:
        print(outcome.next)
    elif outcome.result is not None:
        output.print_json(outcome.result)
    return int(outcome.ending != "ok")


COMMANDS = (dev, worker, call)
