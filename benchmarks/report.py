"""The table of targets, and the chart."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from benchmarks.bad_days import CRON_JOBS, JOBS, LOW_RATES, RATE
from benchmarks.console import PAGES
from benchmarks.measures import PEERS, Figures
from benchmarks.site import ORMS


def _celery(f: Figures) -> float:
    return max(f["celery"], f["celery threads"])


def _ratio(ours: float, theirs: float, unit: str = "/s") -> tuple[float, str]:
    digits = 0 if min(ours, theirs) >= 50 else 1
    return ours / theirs, f"{ours:,.{digits}f}{unit} against {theirs:,.{digits}f}{unit}"


def _fastest_peer(f: Figures, how: str) -> float:
    return max(f[f"{peer} {how}"] for peer in PEERS)


def _latest_agent(f: Figures) -> float:
    return max(f[f"late while {how}"] for how in ("flaky", "delayed", "rated", "dying"))


def _listing_as_many_agents(f: Figures) -> float:
    """Listing takes the same time for each agent, and adding this many would take minutes."""
    return f["list 10000"] * (CRON_JOBS + JOBS) / 10_000


def _against(ours: str, theirs: str, unit: str = "/s") -> Callable[[Figures], tuple[float, str]]:
    return lambda f: _ratio(f[ours], f[theirs], unit)


def _figure(name: str) -> Callable[[Figures], tuple[float, str]]:
    return lambda f: (f[name], "")


def _latest_agent_beside_the_site(f: Figures) -> float:
    loads = (*ORMS, "catching up", "threads add", "grouped", "flaky tenants")
    return max(f[f"late while {how}"] for how in loads)


# The work, what it is compared with, the bound, and the ratio with the figures behind it.
_ROWS: list[tuple[str, str, str, Callable[[Figures], tuple[float, str]]]] = [
    *(
        (f"The site, with {orm}", "× Celery", ">= 1", _against(orm, f"celery {orm}"))
        for orm in ORMS
    ),
    *(
        (
            f"A request, with {orm}",
            "× Celery",
            "<= 1",
            _against(f"{orm} request", f"celery {orm} request", " ms"),
        )
        for orm in ORMS
    ),
    *(
        (
            f"A request, while Temporal is {outage}",
            "× Celery",
            "<= 1",
            _against(f"request while {outage}", "celery sqlalchemy request", " ms"),
        )
        for outage in ("down", "stalled")
    ),
    ("20,000 rows that an outage left", " s", "<= 15", _figure("to catch up")),
    ("From a request to its job's start, when idle", " ms", "", _figure("site latency")),
    (
        "No database: 4 processes of 4 threads",
        "× one thread",
        ">= 2.5",
        _against("site threads", "site one thread"),
    ),
    ("Its backlog at the end", " s", "<= 1", _figure("site threads backlog")),
    (
        "200 async producers, with a group for each job",
        "× no groups",
        ">= 0.7",
        _against("grouped beside an agent", "async beside an agent"),
    ),
    (
        "20,000 jobs of 1,000 tenants that all fail once",
        "× one tenant",
        ">= 0.5",
        _against("flaky tenants", "flaky tenant"),
    ),
    (
        "A 1 s agent on another queue, during each of these",
        " s late at most",
        "<= 1",
        lambda f: (_latest_agent_beside_the_site(f), ""),
    ),
    *(
        (f"A busy queue at `rate={rate}/s`", "× the rate", ">= 0.9", _figure(f"share of {rate}/s"))
        for rate in LOW_RATES
    ),
    (
        "The bytes stored for each of 1,000 jobs under `limit=1`",
        "× those for each of 100",
        "<= 1.5",  # That is log 1,000 over log 100.
        _against("stored for each of 1000", "stored for each of 100", " B"),
    ),
    (
        "50,000 jobs by `add_many`",
        "× the fastest peer",
        ">= 7",
        lambda f: _ratio(f["bulk"], max(f[peer] for peer in PEERS)),
    ),
    (
        "20,000 jobs that all fail once, less the back-off",
        "× the fastest peer",
        ">= 1",
        lambda f: _ratio(f["flaky"], _fastest_peer(f, "flaky")),
    ),
    (
        "20,000 delayed jobs, from when they are due",
        "× the fastest peer",
        ">= 3",
        lambda f: _ratio(f["delayed"], _fastest_peer(f, "delayed")),
    ),
    ("20,000 jobs at `rate=1000/s`", "× the rate", ">= 0.9", lambda f: _ratio(f["rated"], RATE)),
    ("Its busiest second", "× the rate", "<= 1", lambda f: _ratio(f["busiest second"], RATE)),
    (
        "20,000 jobs that die",
        "× the time of as many that succeed",
        "<= 20",
        lambda f: _ratio(f["to die"], f["to succeed"], " s"),
    ),
    (
        "`resume` of them all, until the last has run",
        "× the time of as many that succeed",
        "<= 20",
        lambda f: _ratio(f["to resume"], f["to succeed"], " s"),
    ),
    (
        "A 1 s agent on another queue, during each of these",
        " s late at most",
        "<= 5",
        lambda f: (_latest_agent(f), ""),
    ),
    (
        "`status`, with 1,000 cron jobs and 20,000 jobs retrying",
        "× listing as many sleeping agents",
        "<= 3",
        lambda f: _ratio(f["crowded status"], _listing_as_many_agents(f), " s"),
    ),
    (
        "`list`, with the same",
        "× listing as many sleeping agents",
        "<= 3",
        lambda f: _ratio(f["crowded list all"], _listing_as_many_agents(f), " s"),
    ),
    ("64 HTTP clients, for 50 tenants", "× a bare activity", ">= 5", _against("api", "api bare")),
    (
        "The console's slowest page, with 20,000 dead jobs and 1,000 agents",
        " s",
        "<= 2",
        lambda f: (max(f[f"page of {page}"] for page in PAGES), ""),
    ),
    ("Keyed jobs by `add_many`", "/s", "", lambda f: (f["keyed"], "")),
    (
        "10,000 jobs of three steps",
        "× 30,000 plain jobs",
        ">= 0.4",
        _against("three steps", "no steps"),
    ),
    (
        "Appended jobs over 50 keys, one producer",
        "× a bare activity",
        ">= 0.5",
        _against("50 keys", "bare beside keys"),
    ),
    (
        "The same, 200 async producers",
        "× a bare activity",
        ">= 0.5",
        _against("50 keys, async", "bare beside keys"),
    ),
    ("10,000 jobs appended to one key", "/s", "", _figure("one key")),
    ("200 async producers", "× Celery", ">= 3", lambda f: _ratio(f["async"], _celery(f))),
    ("16 threads", "× Celery", ">= 0.7", lambda f: _ratio(f["threads"], _celery(f))),
    (
        "One sequential producer",
        "× a bare activity",
        ">= 0.9",
        lambda f: _ratio(f["one"], f["bare one"]),
    ),
    (
        "2,000 jobs of 50 ms, `--concurrency 32`",
        "× the ideal rate",
        ">= 0.85",
        lambda f: _ratio(f["waiting"], 2 * 32 / 0.05),
    ),
    (
        "CPU-bound jobs, `--processes 2`",
        "× one process",
        ">= 1.7",
        lambda f: _ratio(f["2 processes"], f["1 process"]),
    ),
    (
        "From `add` to start, when idle",
        "× a bare activity",
        "<= 1.5",
        lambda f: _ratio(f["latency"], f["bare latency"], " ms"),
    ),
    (
        "From `run` to its result",
        "× a bare activity",
        "<= 2",
        lambda f: _ratio(f["result"], f["bare result"], " ms"),
    ),
    (
        "50,000 jobs in a batch, until `then` has run",
        "× `add_many`",
        ">= 0.7",
        lambda f: _ratio(f["batch"], f["no batch"]),
    ),
    (
        "200 agents at `every=1s`",
        "× a hand-written workflow",
        ">= 2.5",
        lambda f: _ratio(f["agents"], f["bare agents"]),
    ),
    (
        "Steps of one `every=0` agent",
        "× an activity for each",
        ">= 100",
        lambda f: _ratio(f["steps"], f["bare steps"]),
    ),
    (
        "A `limit` that does not bind",
        "× no limit",
        ">= 0.8",
        lambda f: _ratio(f["limited"], f["bulk"]),
    ),
    (
        "Adding 10,000 agents",
        "× adding 1,000",
        "<= 12",
        lambda f: _ratio(f["add 10000"], f["add 1000"], " s"),
    ),
    (
        "Listing 10,000 agents",
        "× listing 1,000",
        "<= 12",
        lambda f: _ratio(f["list 10000"], f["list 1000"], " s"),
    ),
    ("A worker with 10,000 asleep", " MB", "<= 300", lambda f: (f["idle memory"], "")),
    ("The same, idle", "% of a core", "<= 1", lambda f: (f["idle cpu"], "")),
    ("A 1 s agent while they are added", " s late at most", "<= 5", lambda f: (f["late"], "")),
    (
        "A million jobs: the producer's memory",
        "× that of the first fifth",
        "<= 1.1",
        lambda f: _ratio(f["producer peak"], f["producer early"], " MB"),
    ),
    (
        "A million jobs: a worker's memory",
        "× that of the first fifth",
        "<= 1.1",
        lambda f: _ratio(f["worker peak"], f["worker early"], " MB"),
    ),
]


def table(figures: Figures) -> Iterator[str]:
    yield "| Work | Measured | Figures | Target | Met |"
    yield "|---|---|---|---|---|"
    for work, unit, target, measure in _ROWS:
        with suppress(KeyError):  # Only some were measured.
            value, detail = measure(figures)
            yield f"| {work} | {value:.3g}{unit} | {detail} | {_check_status(value, target)} |"


def _check_status(value: float, target: str) -> str:
    """The last two cells of a row. A figure with no target is only reported."""
    if not target:
        return " | "
    sign, bound = target.split()
    met = value >= float(bound) if sign == ">=" else value <= float(bound)
    return f"{'at least' if sign == '>=' else 'at most'} {bound} | {'yes' if met else 'NO'}"


def chart(figures: Figures) -> str:
    bars = {
        "nextcall, add_many": figures["bulk"],
        "nextcall, 200 async producers": figures["async"],
        "nextcall, 16 threads": figures["threads"],
        "nextcall, one producer": figures["one"],
        "Huey": figures["huey"],
        "Dramatiq": figures["dramatiq"],
        "Celery": _celery(figures),
        "A bare activity for each job": figures["bare one"],
    }
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="720" height="280" font-family="sans-serif" '
        'font-size="13"><rect width="720" height="280" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">Jobs a second, first send to last run</text>',
    ]
    for place, (name, rate) in enumerate(sorted(bars.items(), key=lambda bar: -bar[1])):
        y, width = 42 + 29 * place, max(1, round(420 * rate / max(bars.values())))
        colour = "#2563eb" if name.startswith("nextcall") else "#9ca3af"
        parts.append(
            f'<text x="220" y="{y + 15}" text-anchor="end">{name}</text>'
            f'<rect x="228" y="{y}" width="{width}" height="21" fill="{colour}"/>'
            f'<text x="{234 + width}" y="{y + 15}">{rate:,.0f}</text>'
        )
    return "\n".join([*parts, "</svg>\n"])
