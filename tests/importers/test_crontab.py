"""An imported crontab line behaves as it did under cron."""

import getpass

import pytest
import tomlkit

from nextcall import App, Call
from nextcall.importers import cron_tables
from tests.support import until


@pytest.fixture
def run(read, tmp_path):
    """Imports one command and runs it once. Gives the run, and the dead jobs that it left."""

    def run(command, variables=""):
        document = tomlkit.document()
        preview = read(f"HOME={tmp_path}\n{variables}\n0 0 1 1 * {command}\n")
        (alias,) = cron_tables.merge(document, preview, ())
        (tmp_path / "jobs.toml").write_text(tomlkit.dumps(document))
        app = App("ops")
        app.load(tmp_path / "jobs.toml")
        with app.testing(raise_errors=False) as t:
            app.run_now(Call(alias))
            t.advance("1h")
            (only,) = t.runs
            return only, app.list(state="dead")

    return run


def test_a_job_gets_crons_variables_and_none_of_the_workers(run, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "s3cr3t")

    def seen(variables):
        run("/usr/bin/env > out", variables)
        pairs = (line.split("=", 1) for line in (tmp_path / "out").read_text().splitlines())
        return {name: value for name, value in pairs if name not in ("PWD", "SHLVL", "_")}

    basic = {"HOME": str(tmp_path), "LOGNAME": getpass.getuser(), "SHELL": "/bin/sh"}
    assert seen("") == basic | {"PATH": "/usr/bin:/bin"}
    assert seen("PATH=/opt/bin:$PATH\nA = 'b '") == basic | {"PATH": "/opt/bin:$PATH", "A": "b "}


@pytest.mark.parametrize(
    ("line", "command", "input"),
    [
        (r"echo a\\b \n \%", r"echo a\b \n %", None),
        (r"echo \\\\ \\\%", r"echo \\ \%", None),
        (r"cat \\%fed", "cat \\", "fed\n"),
        (r"cat%a\\b\%%c%", "cat", "a\\\\b%\nc\n"),
        ("cat%", "cat", None),
    ],
)
def test_backslashes_and_percent_signs_mean_what_they_do_to_cron(read, line, command, input):
    (entry,) = read(f"0 0 * * * {line}").entries
    assert (entry.table["command"], entry.table.get("input")) == (command, input)


def test_a_job_in_the_background_goes_on_and_may_print(run, tmp_path):
    waits = "until [ -e gate ]; do sleep 0.05; done"
    ran, _ = run(f"({waits}; seq 100000 && echo done > out) &")
    assert ran.outcome == "ok"
    (tmp_path / "gate").touch()
    until(lambda: (tmp_path / "out").exists())


def test_a_non_zero_exit_is_recorded_and_leaves_no_dead_job(run):
    ran, dead = run("echo quiet | grep -v quiet")
    assert (ran.outcome, ran.result, dead) == ("ok", "exit status 1: no output", [])
    ran, dead = run("kill -9 $$")
    assert (ran.outcome, len(dead)) == ("failed", 1)


def test_the_preview_notes_where_crons_differ(read):
    times = ("0 22-6 * * *", "0 1 * * Mon-Sun", "0 1 * nov-feb *", "0 1-5 * jan-mar sun-7")
    preview = read("CRON_TZ=Asia/Tokyo\n" + "".join(f"{one} /bin/true\n" for one in times))
    zone, hours, weekdays, months, _ = preview.notes
    assert zone.startswith("line 1") and "Debian" in zone
    assert hours.startswith("line 2: 22-6") and weekdays.startswith("line 3: mon-sun")
    assert months.startswith("line 4: nov-feb")
