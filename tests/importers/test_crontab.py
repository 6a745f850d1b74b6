"""Reading a crontab. An imported line behaves as it did under cron."""

import getpass
import os
import tomllib

import pytest
import tomlkit

from nextcall import App, Call, InvalidError
from nextcall.importers import cron_tables
from tests.importers.samples import CRONTAB
from tests.targets.tables import MIDYEAR
from tests.waiting import until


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
        with app.testing(now=MIDYEAR, raise_errors=False) as t:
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


@pytest.mark.parametrize("command", ["kill -9 $$", "sh -c 'kill -9 $$'; exit $?"])
def test_a_shell_or_its_program_that_is_killed_is_a_failure(run, command):
    ran, dead = run(command)
    assert (ran.outcome, len(dead)) == ("failed", 1)


def test_a_program_that_is_missing_or_cannot_run_is_a_failure(run, tmp_path):
    (tmp_path / "plain").touch()
    for command, status in (("./absent", 127), ("./plain", 126)):
        ran, dead = run(command)
        assert f"exit status {status}" in ran.error and len(dead) == 1


def test_the_preview_notes_mailto_and_a_percent_sign_that_cuts_a_command(read):
    lines = ("MAILTO=ops", "@daily date +%F", r"@daily date +\%F", "@daily echo 5%", 'MAILTO=""')
    mail, cut, cut_at_the_end, _ = read("\n".join(lines)).notes
    assert mail.startswith("line 1: MAILTO sends no mail")
    assert cut.startswith("line 2: an unescaped %") and cut_at_the_end.startswith("line 4")


def test_a_no_break_space_is_named(read):
    for line in ("0\xa03 * * * /srv/a.sh", "0 3 * * *\xa0/srv/a.sh", "@daily\xa0/srv/a.sh"):
        (skipped,) = read(line).skipped
        assert "no-break space" in skipped.why
    assert "line 1: column 11 has a no-break space" in read("@daily php\xa0/srv/a.php").notes[0]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("php /srv/shop/bin/console orders:export", "console-orders-export"),
        ("/srv/bin/console --env=prod -q feed:build hunter2", "console-feed-build"),
        (
            "cd /srv && /usr/bin/php8.2 -d memory_limit=1G artisan queue:prune",
            "artisan-queue-prune",
        ),
        ("nice -n 10 flock -n /tmp/a.lock php -f /www/send_mail.php hunter2", "send-mail"),
        ("sudo -u shop timeout 5m python3 manage.py clearsessions", "manage-clearsessions"),
        ("env TOKEN=hunter2 /srv/backup.sh hunter2", "backup"),
        ("php bin/console --password hunter2 sync", "console"),
        ("php bin/console > /var/log/a.log", "console"),
        ("php -r 'login(\"hunter2\");'", "php"),
        ("sh -c hunter2", "sh"),
        ("flock /tmp/a.lock -c 'login hunter2'", "flock"),
    ],
)
def test_a_line_is_named_by_what_it_runs_and_by_no_other_argument(read, command, name):
    (entry,) = read(f"0 3 * * * {command}").entries
    assert entry.name.rpartition("-")[0] == name


def test_a_line_that_is_imported_already_keeps_its_name(read):
    preview = read("* * * * * php /srv/shop/bin/console orders:export", tz="UTC")
    (entry,) = preview.entries
    document = tomlkit.parse(
        f'[cron.php-2f4436]\nexpression = "* * * * *"\ncommand = "{entry.table["command"]}"'
    )
    assert cron_tables.merge(document, preview, ()) == [entry.name] == ["php-2f4436"]


def test_the_preview_notes_where_crons_differ(read):
    times = ("0 22-6 * * *", "0 1 * * Mon-Sun", "0 1 * nov-feb *", "0 1-5 * jan-mar sun-7")
    preview = read("CRON_TZ=Asia/Tokyo\n" + "".join(f"{one} /bin/true\n" for one in times))
    zone, hours, weekdays, months, _ = preview.notes
    assert zone.startswith("line 1") and "Debian" in zone
    assert hours.startswith("line 2: 22-6") and weekdays.startswith("line 3: mon-sun")
    assert months.startswith("line 4: nov-feb")


def test_a_users_crontab(read):
    preview = read(CRONTAB)
    first, second = preview.entries
    assert (first.cron, first.tz, second.tz) == ("30 2 * * mon-fri", "Europe/Moscow", "Asia/Tokyo")
    assert first.table["command"] == 'cd /tmp && echo "$GREETING" 100% # kept'
    assert (second.table["command"], second.table["input"]) == ("cat > fed", "line one\nline two\n")
    assert [one.where for one in preview.skipped] == ["line 8", "line 9"]


def test_a_system_crontab_keeps_other_users_lines_out_unless_asked(read):
    text = f"0 1 * * * {getpass.getuser()} /bin/mine\n0 2 * * * www-data /bin/theirs\n"
    assert [entry.table["command"] for entry in read(text).entries] == ["/bin/mine"]
    assert "--user www-data" in read(text).skipped[0].why
    assert len(read(text, users=("www-data",)).entries) == 2


def test_a_password_stays_out_of_a_crontab_jobs_name(read):
    (entry,) = read("0 3 * * * PGPASSWORD='correct horse' pg_dump db").entries
    assert entry.name.startswith("pg-dump-")
    for value in ("$(echo hunter2)", "`echo hunter2`", "${A:- hunter2}"):
        assert read(f"0 3 * * * TOKEN={value} /srv/a.sh").entries[0].name.startswith("job-")


@pytest.mark.parametrize(
    "commands",
    [["nobody --all", "php /x.php"], ["our-tool run", "/srv/a.sh"], ["env /srv/a.sh"]],
)
def test_a_users_crontab_is_recognised(read, commands):
    entries = read("".join(f"0 3 * * * {command}\n" for command in commands)).entries
    assert [entry.table["command"] for entry in entries] == commands


def test_a_comment_may_be_in_any_encoding(read):
    (entry,) = read("# Отчёт\n0 3 * * * /srv/a.sh", "windows-1251").entries
    assert entry.table["command"] == "/srv/a.sh"


def test_a_line_that_was_edited_since_its_import_is_not_doubled(read):
    def merge(text, **hints):
        return cron_tables.merge(tomlkit.parse(before), read(text, **hints), ())

    line, document = "0 1 * * * /srv/bill.sh\n", tomlkit.document()
    (alias,) = cron_tables.merge(document, read(line), ())
    before = tomlkit.dumps(document)
    later = line.replace("1", "2")
    for text, hints in ((later, {}), (f"PATH=/opt\n{line}", {}), (line, {"tz": "UTC"})):
        with pytest.raises(InvalidError, match=f"same command as {alias}"):
            merge(text, **hints)
    assert merge(later + line)[1] == alias
    assert merge(later, group="other") != [alias]
    before = before.replace("cron.bill-", "cron.invoices-")
    assert merge(line) == [alias.replace("bill", "invoices")]


def test_a_toml_file_that_cannot_be_added_to_is_left_as_it_is(offline):
    text = 'cron.a.expression = "@daily"\ncron.a.command = "true"\ntz = "UTC"\n'
    (offline.folder / "jobs.toml").write_text(text)
    (offline.folder / "crontab").write_text("0 1 * * * /srv/a.sh\n")
    words = ("import", "crontab", "--tz", "UTC", "--apply", "--app", "jobs.toml")
    assert "[cron.NAME]" in offline.refused(*words)
    assert (offline.folder / "jobs.toml").read_text() == text


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a file away")
def test_a_toml_file_keeps_its_owner_and_its_mode(service):
    path = service.folder / "jobs.toml"
    path.write_text(f'name = "{service.name}"\n')
    os.chown(path, 33, 34)
    path.chmod(0o640)
    (service.folder / "crontab").write_text("0 0 1 1 * /bin/true\n")
    service.cli("import", "crontab", "--tz", "UTC", "--apply", "--app", "jobs.toml")
    after = path.stat()
    assert "/bin/true" in path.read_text()
    assert (after.st_uid, after.st_gid, after.st_mode & 0o777) == (33, 34, 0o640)


def test_an_applied_crontab_runs_as_cron_would_and_applying_twice_changes_nothing(service):
    service.use("no_jobs.py")
    lines = f'HOME={service.folder}\nV=${{HOME}}\n0 0 1 1 * (echo "$V"; cat) > out%fed\n'
    (service.folder / "crontab").write_text(lines)
    words = ("import", "crontab", "--tz", "UTC")
    (entry,) = service.json(*words)["entries"]
    assert not (service.folder / "nextcall.toml").exists()
    assert "Stored 1 entry" in service.cli(*words, "--apply").stdout
    written = (service.folder / "nextcall.toml").read_text()
    assert tomllib.loads(written)["app"] == "service:app"
    assert "Stored 0 entries" in service.cli(*words, "--apply").stdout
    assert (service.folder / "nextcall.toml").read_text() == written
    until(lambda: service.json("list"))
    service.cli("run-now", entry["name"])
    service.worker()
    service.entry(service.json("list")[0]["id"], runs=1, last_error=None)
    assert (service.folder / "out").read_text() == "${HOME}\nfed\n"
