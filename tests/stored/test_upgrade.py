"""A running service is upgraded from the first release, whose code comes from git's history."""

import subprocess
from collections import defaultdict
from contextlib import contextmanager
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.support import MAY_FORK, ROOT
from tests.waiting import until

FIRST_RELEASE = "0dfdd15"


@pytest.fixture(scope="module")
def old_code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first-release")
    command = ["git", "-C", ROOT, "archive", FIRST_RELEASE, "nextcall"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {FIRST_RELEASE}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture
def on_the_old_release(service, old_code):
    """The processes that start in this block run the old code."""

    @contextmanager
    def block():
        service.env = {"PYTHONPATH": f"{old_code}:{ROOT}", "RELEASE": "old"}
        service.may_fork = False  # The fork server imports modules that the old code lacks.
        yield
        service.env, service.may_fork = {}, MAY_FORK

    return block


def worked(service):
    return sorted(name for name, _ in service.notes("worked"))


def has_stepped_on(service, release, since=0):
    return any(row[-1] == release for row in service.notes("step")[since:])


@pytest.mark.long
def test_old_and_new_workers_side_by_side_lose_and_repeat_nothing(service, on_the_old_release):
    s = service.use("stored/upgrade_jobs.py")
    with on_the_old_release():
        old = service.worker()
        service.python("service.py", "before")
        service.cli("run-now", "report")
    until(lambda: len(s.app.list(state="dead")) == 20 and service.notes("report"))

    service.worker()
    with on_the_old_release():
        service.python("service.py", "during")
    s.add_every_old_kind("by the new release")
    s.app.run_now(s.report())
    until(lambda: len(s.app.list(state="dead")) == 60 and len(service.notes("report")) == 2)
    until(lambda: has_stepped_on(service, "new"))
    steps_so_far = len(service.notes("step"))
    until(lambda: has_stepped_on(service, "old", since=steps_so_far))

    service.stop(old)
    service.open("fixed")
    assert s.app.resume(state="dead") == 60
    s.app.run_now(s.report())
    added = sorted(name for names in service.notes("added") for name in names)
    until(lambda: set(worked(service)) == set(added) and not s.app.list(kind="job"))
    assert worked(service) == added
    service.entry(s.report(), runs=3, state="waiting")
    assert len({run_key for run_key, _ in service.notes("report")}) == 3

    assert not any(name.startswith("paused") for name, *_ in service.notes("step"))
    agents = [entry.id for entry in s.app.list(kind="agent")]
    assert (len(agents), s.app.resume(kind="agent")) == (6, 3)
    service.open("end")
    finished = [service.entry(id, state="finished") for id in agents]
    steps = defaultdict(list)
    for name, step, _ in service.notes("step"):
        steps[name].append(step)
    assert sorted(steps.values()) == sorted(list(range(entry.runs)) for entry in finished)


def test_an_old_worker_leaves_what_it_cannot_read_to_a_new_one(service, on_the_old_release):
    s = service.use("stored/upgrade_jobs.py")
    new = service.worker()
    s.app.add_many([s.work("flaky 1"), s.work("flaky 2")], backoff=3)
    service.noted(2, "failed")
    service.stop(new)
    service.open("fixed")
    s.app.add(s.work("expires"), expires="1d")
    s.app.add(s.work("max_backoff"), max_backoff="1d")
    s.app.add(s.work("isolated"), isolated=True)
    s.app.add(s.remind(datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/Berlin"))))
    s.app.batch([s.work("member 1"), s.work("member 2")], then=s.work("then"))
    for version in ("replaced", "newest"):
        s.app.add(s.work(version), key="document", if_exists="replace")
    s.app.add(s.work("plain"))

    with on_the_old_release():
        old = service.worker()

    def is_left_alone(entry):
        return entry.trouble == "unknown"

    jobs_of_format_2 = 8
    until(lambda: sum(map(is_left_alone, s.app.list(kind="job"))) == jobs_of_format_2)
    service.noted(1, "worked")
    service.stop(old)
    assert (service.notes("worked"), s.app.list(state="dead")) == ([["plain", "old"]], [])

    service.worker()
    until(lambda: "then" in worked(service) and not s.app.list(kind="job"))
    assert worked(service) == [
        "expires",
        "flaky 1",
        "flaky 2",
        "in Europe/Berlin",
        "isolated",
        "max_backoff",
        "member 1",
        "member 2",
        "newest",
        "plain",
        "then",
    ]
