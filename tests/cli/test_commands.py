"""The commands, their output and their errors."""

import signal
from types import SimpleNamespace

import pytest
from rich.text import Text

from nextcall.cli import output
from nextcall.model.outcomes import Progress
from tests.support import ROOT
from tests.waiting import until

JOBS = "cli/command_jobs.py"


def test_every_verb_by_id_name_call_or_filter(service):
    service.use(JOBS)
    id = service.cli("add", "sync('a')", "--group", "g", "--every", "2h").stdout.strip()
    service.cli("pause", "sync")
    service.cli("add", "sync(shop='b')", "--at", "2099-01-01T00:00Z")
    until(lambda: len(service.json("list")) == 2)
    assert "2 entries" in service.refused("resume", "sync")
    assert "Would resume 1 entry" in service.cli("resume", "--name", "sync", "--dry-run").stdout
    service.cli("update", id, "--call", "sync('a', 7)", "--clear", "every")
    service.cli("run-now", "sync", "--group", "g")
    service.drain()
    shown = service.json("--app", "service.py", "show", id)
    assert (shown["state"], shown["schedule"], shown["runs"]) == ("paused", "1h", 1)
    assert shown["call"] == {"name": "sync", "args": [], "kwargs": {"shop": "a", "cursor": 8}}
    assert "Removed 1 entry" in service.cli("remove", "sync('b')").stdout
    assert "sync(shop='a', cursor=8)" in service.cli("list").stdout


def test_a_key_goes_with_a_call_or_a_name(service):
    s = service.use(JOBS)
    agent, job = s.app.add(s.sync("a"), key="k"), s.app.add(s.shout("hey"), key="k", group="g")
    s.app.add(s.shout("hey"), key="other", group="g")
    assert "--group and --key" in service.refused("show", "shout('hey')")
    assert service.json("show", "shout('hey')", "--key", "k", "--group", "g")["id"] == job
    service.cli("update", "sync", "--key", "k", "--every", "3h")
    service.cli("remove", "shout", "--key", "k", "--group", "g")
    assert (s.app.get(agent).schedule, s.app.get(job)) == ("3h", None)


def test_follow_shows_progress_survives_ctrl_c_and_picks_up_again(service):
    s = service.use(JOBS)
    service.worker()
    words = ("-m", "nextcall", "add", "reindex(after_id=0)", "--follow")
    for _ in range(2):
        following = service.spawn(*words, forked=True)
        until(lambda following=following: "5 of 10: [/var/rows]" in following.log())
        if len(service.processes) == 2:
            following.send_signal(signal.SIGINT)
            assert following.wait(30) == 0 and "goes on" in following.log()
    service.open()
    assert following.wait(60) == 0
    assert s.app.get(s.reindex()).runs == 11


def test_each_add_that_follows_a_job_with_no_key_adds_one(service):
    s = service.use(JOBS)
    for _ in range(2):
        service.spawn("-m", "nextcall", "add", "shout('hey')", "--follow", forked=True)
    until(lambda: len(s.app.list(kind="job")) == 2)


@pytest.mark.parametrize(
    ("done", "total", "shown"),
    [(0.4, 1.0, "0.4 of 1"), (100 / 3, None, "33.33"), (1_500_000, 2e6, "1,500,000 of 2,000,000")],
)
def test_progress_is_shown_with_its_fraction(done, total, shown):
    assert output.progress(SimpleNamespace(progress=Progress(done, total))) == shown


@pytest.mark.parametrize("width", [20, 30, 40, 50, 80])
def test_a_table_fits_a_narrow_terminal(width, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", str(width))
    rows = [("a long name " * 2, "2027-03-01 09:00:00 UTC", f"id/{n}") for n in range(2)]
    output.print_table(("name", "next run", "id"), rows, below=1, narrow=("next run",))
    lines = capsys.readouterr().out.splitlines()
    assert [place for place, line in enumerate(lines) if "id/" in line] == [2, 4]
    assert max(Text.from_ansi(line).cell_len for line in lines) <= width


def test_users_text_stays_text_in_the_terminal_and_the_log(service):
    s = service.use(JOBS)
    s.app.add(s.shout("[red]x[/blue]\x1b[2J\nINFO forged"), group="[/b]")
    log = service.drain().log()
    until(lambda: s.app.list(state="dead"))
    shown = service.cli("list", "--state", "dead").stdout + service.cli("show", "shout").stdout
    assert "[red]x[/blue]" in shown
    assert "\x1b" not in shown + log and "\nINFO forged" not in log


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["add", "sync(1)"], "sync(shop=)"),
        (["add", "snyc('a')"], "did you mean 'sync'"),
        (["add", "sync(open('x'))"], "literal"),
        (["add", "sync('a')", "--every", "15"], "no unit"),
        (["add", "sync('a')", "--at", "2027-01-01 09:00"], "no time zone"),
        (["add", "sync('a')", "--evry", "1h"], "--evry"),
        (["remove"], "filters"),
        (["remove", "--name", "sync", "--key", "k"], "--key goes with"),
        (["worker", "mial"], "no queue 'mial'"),
        (["list", "--app", "absent:app"], "cannot import absent"),
        (["list", "--app", "service:nope"], "no App named"),
        (["list", "--app", "absent.toml"], "absent.toml: No such file"),
        (["next", "0 0 30 2 *"], "never fires"),
        (["import", "absent.csv"], "absent.csv: No such file"),
        (["frobnicate"], "frobnicate"),
    ],
)
def test_a_mistake_gets_one_line_and_exit_status_2(alone, words, said):
    alone.use(JOBS)
    assert said in alone.refused(*words)


def test_no_server_is_exit_status_1_and_next_needs_none(alone):
    alone.use(JOBS)
    assert "check that it is running" in alone.refused("list", status=1)
    words = ["next", "30 2 * * *", "--tz", "Europe/Berlin", "--after", "2027-03-28", "--count", "2"]
    assert alone.json(*words) == ["2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"]


def test_help_and_the_facade_load_only_what_they_need(service):
    def loaded(code):
        names = service.python("-c", f"{code}\nimport sys; print(*sys.modules)").stdout.split()
        return {name.removeprefix("nextcall.") for name in names}

    assert not {"temporalio", "pydantic"} & loaded("from nextcall.cli import run; run(['--help'])")
    service.use(JOBS)
    heavy = {
        "worker",
        "cli",
        "running",
        "activities",
        "workflows",
        "web",
        "cyclopts",
        "rich",
        "django",
    }
    assert not heavy & loaded("from service import *; app.add(sync('a'))")
    assert "--drain" in service.python(ROOT / "worker.py", "--help").stdout


def test_add_says_what_it_made_and_that_a_schedule_is_a_second_one(service):
    service.use(JOBS, with_cron=True)
    assert "an agent, which runs every 1h" in service.cli("add", "sync('a')").stderr
    service.cli("update", "sync('a')", "--every", "3h")
    assert "runs every 3h" in service.cli("add", "sync('a')", "--every", "2h").stderr
    said = service.cli("add", "weekly()", "--key", "rerun").stderr
    assert "until it is removed" in said and "a second schedule" in said and "run-now" in said


def test_a_verb_that_fails_while_the_app_is_imported_is_named_as_the_cause(offline):
    said = offline.refused("list", "--app", "tests.cli.eager_app:app")
    assert "uses a verb such as add while it is imported" in said


def test_an_app_that_cannot_be_imported_is_reported_with_its_line(offline):
    (offline.folder / "bad.py").write_text("import nextcall\n\nnextcall.App('')\n")
    assert offline.refused("list", "--app", "bad:app").endswith("bad.py, line 3)")


def test_no_command_shows_an_entrys_headers(service):
    s = service.use("testing/service_jobs.py")
    token = s.request_id.set("for-code-only")
    id = s.app.add(s.load(3))
    s.request_id.reset(token)
    service.drain()
    assert service.entry(id, state="dead").headers == {"request": "for-code-only"}
    until(lambda: s.app.list(state="dead"))
    commands = [("show", id), ("runs", id), ("list", "--state", "dead"), ("status",)]
    for command in [*commands, ("remove", id, "--dry-run")]:
        for form in ((), ("--json",)):
            printed = service.cli(*command, *form, status=None).stdout
            assert printed and "for-code-only" not in printed, command


def test_send_refuses_a_number_that_a_float_would_round(offline):
    assert "as a string" in offline.refused("send", "checkout", "paid", "12345678901234567.89")
