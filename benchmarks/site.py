"""Measures of a site that adds one job for each request. Each gives its figures by name."""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from statistics import median

from benchmarks.bad_days import JOBS, beside_an_agent, flaky_rate
from benchmarks.measures import Figures
from benchmarks.rig import Rig, rig
from benchmarks.systems.shop import PASSWORD, USER
from tests.servers.ports import free_port
from tests.servers.postgres import Postgres

ORMS = ("sqlalchemy", "django")
_PROCESSES = 4
_REQUESTS = 8000
_OUTBOX = "nextcall_sqlalchemy_outbox"


@contextmanager
def _database(orm: str) -> Iterator[tuple[Postgres, dict[str, str]]]:
    """The site's own PostgreSQL, with its default settings, and the variables that lead to it."""
    with closing(Postgres(USER, PASSWORD, [])) as database:
        database.create()
        database.start()
        database.execute("CREATE TABLE orders (id bigserial PRIMARY KEY, tenant text)")
        yield database, {"BENCH_ORM": orm, "BENCH_POSTGRES": str(database.port)}


def _serve(one: Rig, name: str) -> Figures:
    printed = one.produce_together(_PROCESSES, "site", _REQUESTS // _PROCESSES)
    began = min(times[0] for times in printed)
    rate = _REQUESTS / (max(one.runs(_REQUESTS)) - began)
    return {name: rate, f"{name} request": 1000 * median(times[1] for times in printed)}


def site() -> Figures:
    figures: Figures = {}
    for orm in ORMS:
        with _database(orm) as (_, shop), beside_an_agent(orm, figures, **shop) as one:
            one.produce("create outbox", 0)
            figures |= _serve(one, orm)
    return figures


def site_peers() -> Figures:
    figures: Figures = {}
    for orm in ORMS:
        with _database(orm) as (_, shop), rig("celery", variables=shop) as one:
            figures |= _serve(one, f"celery {orm}")
    return figures


def site_outage() -> Figures:
    """Half of the requests find Temporal down, and half find it stalled.

    Their rows go to a schema that the workers do not read, and are then moved to the one they do.
    """
    figures: Figures = {}
    with (
        _database("sqlalchemy") as (database, shop),
        beside_an_agent("catching up", figures, **shop) as one,
        socket.create_server(("127.0.0.1", 0)) as silent,
    ):
        one.produce("create outbox", 0)
        database.execute(
            f"CREATE SCHEMA held CREATE TABLE {_OUTBOX} (LIKE public.{_OUTBOX} INCLUDING ALL)"
        )
        for outage, port in (("down", free_port()), ("stalled", silent.getsockname()[1])):
            cut_off = {
                "TEMPORAL_ADDRESS": f"127.0.0.1:{port}",
                "PGOPTIONS": "-c search_path=held,public",
            }
            printed = one.produce_together(_PROCESSES, "site", JOBS // 2 // _PROCESSES, **cut_off)
            figures[f"request while {outage}"] = 1000 * median(times[1] for times in printed)
        began = time.time()
        database.execute(f"INSERT INTO {_OUTBOX} SELECT * FROM held.{_OUTBOX}")
        figures["to catch up"] = max(one.runs(JOBS)) - began
    return figures


def site_latency() -> Figures:
    """From the start of a request until its job starts, on an idle system."""
    with _database("sqlalchemy") as (_, shop), rig("nextcall", variables=shop) as one:
        one.produce("create outbox", 0)
        sent = one.produce("site ping", 40)[:40]
        waits = (ran - at for at, ran in zip(sent, one.runs(40), strict=True))
        return {"site latency": 1000 * median(waits)}


def site_threads() -> Figures:
    """No database. The backlog is how long the last job ran after the last add had returned."""
    figures: Figures = {}
    with rig("nextcall") as one:
        figures["site one thread"] = one.rate("one", 600)
    with beside_an_agent("threads add", figures) as one:
        printed = one.produce_together(_PROCESSES, "site threads", 4000 // _PROCESSES)
        last_run = max(one.runs(4000))
        figures["site threads"] = 4000 / (last_run - min(times[0] for times in printed))
        figures["site threads backlog"] = max(0, last_run - max(times[1] for times in printed))
    return figures


def groups() -> Figures:
    figures: Figures = {}
    for how in ("async", "grouped"):
        with beside_an_agent(how, figures) as one:
            figures[f"{how} beside an agent"] = one.rate(how, 30_000)
    for how in ("flaky tenant", "flaky tenants"):
        with beside_an_agent(how, figures) as one:
            figures[how] = flaky_rate(one, how)
    return figures


ALL: list[Callable[[], Figures]] = [
    site,
    site_peers,
    site_outage,
    site_latency,
    site_threads,
    groups,
]
