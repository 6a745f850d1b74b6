"""Reading a b_agent table, a cron.php and a crontab."""

import csv
import getpass
import html
import io
import tomllib
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextcall import InvalidError
from nextcall.importers import formats
from nextcall.importers.preview import Hints
from nextcall.targets.bitrix.rules import RowFilter

HEADER = "ID MODULE_ID SORT NAME ACTIVE NEXT_EXEC AGENT_INTERVAL IS_PERIOD USER_ID".split()  # noqa: SIM905
ROWS = [
    [
        "1",
        "main",
        "100",
        "\\Shop\\news::run(array (\n\t'dir' => 'C:\\\\tmp',\n));",
        "Y",
        "2099-06-04 03:10:00",
        "86400",
        "N",
        "NULL",
    ],
    ["2", "", "200", "report('Отчёт; \"a\", <b>');", "N", "2099-06-24 00:00:00", "0", "Y", "7"],
    [
        "3",
        "shop",
        "100",
        "Import::agent(5)->execute();",
        "Y",
        "2099-06-04 00:00:00",
        "60",
        "N",
        "NULL",
    ],
]
ENGLISH = "ID|Module|Sorting|Agent function|Active|Next run|Interval|Run mode|Login"
RUSSIAN = (
    "ID|Модуль|Сортировка|Функция агента|Активность|Следующий запуск|Интервал|Периодичность|Логин"
)


def mysql(rows=ROWS, header=HEADER):
    escapes = str.maketrans({"\\": "\\\\", "\n": "\\n", "\t": "\\t"})
    return "".join("\t".join(c.translate(escapes) for c in row) + "\n" for row in [header, *rows])


def as_csv(separator, rows=ROWS):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([HEADER, *rows])
    return text.getvalue()


def admin(titles, words, date):
    yes, no, exact, regular = words.split("|")
    rows = [titles.split("|")]
    for id, module, sort, name, active, at, every, period, user in ROWS:
        shown = [yes if active == "Y" else no, f"{datetime.fromisoformat(at):{date}}", every]
        shown += [
            exact if period == "Y" else regular,
            "SYSTEM" if user == "NULL" else "[7] Ann (ann)",
        ]
        rows.append([id, module or "\xa0", sort, name, *shown])
    cells = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in rows)
    return (
        f"\n<html><body><table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table></body></html>"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "windows-1251"])
@pytest.mark.parametrize(
    "text",
    [
        mysql(),
        mysql().replace("\n", "\r\n"),
        as_csv(","),
        as_csv("\t"),
        as_csv(";", [line.split("\t") for line in mysql().splitlines()[1:]]),
        as_csv(",").replace("86400", "8.64E+04").replace("2099-06-04 03:10:00", "72840.13194444"),
        "Agents of our shop\n\n" + as_csv(";").replace("NEXT_EXEC", "Next Exec") + ";;;\n\n",
        admin(ENGLISH, "Yes|No|Exact time|Regular intervals", "%m/%d/%Y %I:%M:%S %p"),
        admin(RUSSIAN, "Да|Нет|Точно|Интервал", "%d.%m.%Y %H:%M:%S"),
    ],
    ids=[
        "mysql",
        "crlf",
        "commas",
        "tabs",
        "saved again",
        "spreadsheet",
        "title",
        "english",
        "russian",
    ],
)
def test_every_export_gives_the_same_agents(read, text, encoding):
    preview = read(text, encoding)
    first, second = preview.entries
    assert (first.name, first.args, first.group) == (
        "Shop\\news::run",
        [{"dir": "C:\\tmp"}],
        "main",
    )
    assert (first.next_run, first.every) == (datetime(2099, 6, 4, 0, 10, tzinfo=UTC), 86400)
    assert (first.paused, first.catch_up, first.priority, first.user) == (False, False, 3, None)
    assert (second.args, second.group, second.every) == (['Отчёт; "a", <b>'], None, 60)
    assert (second.paused, second.catch_up, second.priority, second.user) == (True, True, 2, 7)
    (skipped,) = preview.skipped
    assert "ID 3" in skipped.where and "not one call" in skipped.why
    assert preview.sql.endswith("\nDELETE FROM b_agent WHERE ID IN (1, 2);")


def row(**cells):
    return list((dict(zip(HEADER, ROWS[0], strict=True)) | {"NAME": "f();"} | cells).values())


def test_an_overdue_row_starts_now_and_a_bad_one_is_listed(read):
    rows = [
        row(NEXT_EXEC="2015-01-01 00:00:00", IS_PERIOD="Y"),
        row(ID="2"),
        row(NAME="g();", NEXT_EXEC="10:30"),
        row(NAME="g();", ACTIVE="?"),
        row(NAME="g();", ID="1); DROP TABLE b_user; --"),
        row()[:4],
    ]
    preview = read(mysql(rows))
    (entry,) = preview.entries
    assert abs(entry.next_run - datetime.now(UTC)) < timedelta(minutes=5)
    reasons = " ".join(one.why for one in preview.skipped)
    assert len(preview.skipped) == 5 and "DROP" not in preview.sql
    assert all(word in reasons for word in ("same agent", "not a date", "neither", "4 cells"))


@pytest.mark.parametrize(
    ("text", "hints", "said"),
    [
        ("-- dump\nINSERT INTO `b_agent` VALUES (1,'main');", {}, "SQL dump.*=utf8mb4 .*SELECT"),
        (mysql().partition("\n")[2], {}, "no b_agent header.*SELECT"),
        (mysql([], HEADER[:-2]), {}, "lacks the column IS_PERIOD.*SELECT"),
        (mysql(), {"tz": None}, "--tz"),
        (mysql([row(NEXT_EXEC="04/06/2099 10:00")]), {}, "--dates"),
        ("0 3 * * * /bin/true", {"tz": None}, "--tz"),
        ("0 3 * * * deployer /bin/true", {}, "--crontab"),
        ("0 3 * * * deployer cd /app && ./run", {}, "--crontab"),
        ("0 3 * * * mysql /usr/local/bin/backup", {}, "--crontab"),
        ("x\n" + "\n" * 500_000 + "y", {}, "no b_agent header"),
        ("<?php return [];", {}, "--root"),
        ("<?php return [", {"root": "/site", "group": "shop"}, "not valid PHP"),
        ("", {}, "empty"),
        ('# Ours.\n{"format": "nextcall-export", "version": 1}\n', {}, "a nextcall export"),
        ("0 3 * * * /bin/true\n" * 2001, {}, "over 2,000 jobs"),
        ("0 3 * * * /bin/true\n" + "#" * 500_000, {}, "over 500 kB"),
        (f"A={'a' * 20_000}\n0 3 * * * /bin/true", {}, "characters of variables"),
        (mysql([row()] * 10_001), {}, "over 10,000 rows"),
        ("<table>" + "<tr>" * 5000, {}, "unclosed HTML tags"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_says_what_to_do(read, text, hints, said):
    with pytest.raises(InvalidError, match=said):
        read(text, **hints)


def test_a_filter_limits_the_rows_that_are_imported_and_deleted(read):
    names = {"1": ("shop", "A::b();"), "2": ("shop", "C::d();"), "3": ("", "\\a::e();")}
    text = mysql([row(ID=id, MODULE_ID=module, NAME=name) for id, (module, name) in names.items()])
    for modules, patterns, taken in (
        (["shop"], None, "1, 2"),
        (["main"], None, "3"),
        (None, ["A::*"], "1, 3"),
        (["shop"], ["a::B", "a::e"], "1"),
    ):
        preview = read(text, filter=RowFilter(modules, patterns))
        assert preview.sql.endswith(f"IN ({taken});")
        assert len(preview.entries) + len(preview.skipped) == 3


def test_a_row_that_bitrix_never_ran_is_noted_and_paused(read):
    preview = read(mysql([row(NAME="f()")]))
    assert preview.entries[0].paused and "no final `;`" in preview.notes[0]


def test_a_row_whose_text_the_export_lost_is_skipped(read):
    lost = row(NAME="f('????? ??');")
    preview = read(mysql([lost]))
    assert (preview.entries, preview.sql) == ([], None) and "utf8mb4" in preview.skipped[0].why
    assert len(read(mysql([lost, row(NAME="f('Привет');")])).entries) == 2


def test_an_html_table_may_leave_out_end_tags_and_have_markup_in_its_cells(read):
    cells = row(NAME="<b>f</b>('a<br>b');<!-- why -->")
    page = "".join("<tr><td>" + "<td>".join(one) for one in (HEADER, cells))
    assert read(f"<table>{page}</table>").entries[0].args == ["a\nb"]


def test_a_password_stays_out_of_a_crontab_jobs_name(read):
    (entry,) = read("0 3 * * * PGPASSWORD='correct horse' pg_dump db").entries
    assert entry.name.startswith("pg-dump-")


def test_a_file_over_2_mb_is_refused(tmp_path):
    with (tmp_path / "file").open("wb") as file:
        file.truncate(2_000_001)
    with pytest.raises(InvalidError, match="over 2 MB"):
        formats.read(tmp_path / "file", Hints())


CRON_PHP = """<?
return array(
    'sync' => ['expression' => '*/5 * * * *', 'name' => _w('Sync'), 'params' => ['n' => time()]],
    'both' => ['expression' => '0 0 13 * 5', 'timeout' => 3600],
    'off' => ['action' => 'worker'],
    'old' => '1 2 * * * php '.wa()->getConfig()->getPath('root')
        .DIRECTORY_SEPARATOR.'cli.php shop old',
    'older' => sprintf('@daily php %s/cli.php shop older', wa('shop')->getConfig()->getRootPath()),
    'bare' => 'php cli.php shop bare',
    'computed' => ['expression' => getenv('WHEN')],
);
"""


def test_a_cron_php_in_both_its_forms(read):
    preview = read(CRON_PHP, root="/my site/", group="shop")
    assert {entry.name: (entry.cron, entry.table["command"]) for entry in preview.entries} == {
        "sync": ("*/5 * * * *", ["php", "/my site/cli.php", "--cron", "shop", "sync"]),
        "both": ("0 0 13 * 5", ["php", "/my site/cli.php", "--cron", "shop", "both"]),
        "old": ("1 2 * * *", "php '/my site'/cli.php shop old"),
        "older": ("@daily", "php '/my site'/cli.php shop older"),
    }
    assert [one.where for one in preview.skipped] == [
        "line 5 (off)",
        "line 9 (bare)",
        "line 10 (computed)",
    ]
    days, old_form, _ = preview.notes
    assert days.startswith("both:") and "cannot see a failure of shop/old, shop/older" in old_form


CRONTAB = r"""
# m h dom mon dow command
MAILTO=""
GREETING = "hello ${HOME}"
30 2 * * mon-fri  cd /tmp && echo "$GREETING" 100\% # kept
CRON_TZ=Asia/Tokyo
@daily	cat > fed%line one%line two
@reboot /bin/true
61 * * * * /bin/true
"""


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


def test_an_applied_crontab_runs_as_cron_would_and_applying_twice_changes_nothing(service):
    service.write()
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
    service.cli("run-now", entry["name"])
    service.worker()
    service.entry(service.json("list")[0]["id"], runs=1, last_error=None)
    assert (service.folder / "out").read_text() == "${HOME}\nfed\n"


def test_an_overdue_periodic_agent_runs_once_and_keeps_its_time_of_day(service):
    service.write("@app.agent(every=1)\ndef f() -> Call: return f()")
    overdue = row(NEXT_EXEC="2015-01-01 03:10:00", IS_PERIOD="Y")
    (service.folder / "agents.tsv").write_text(mysql([overdue]))
    service.cli("import", "agents.tsv", "--tz", "UTC", "--root", ".", "--apply")
    service.drain()
    (entry,) = service.json("list")
    assert (entry["runs"], entry["next_run"][10:]) == (1, "T03:10:00Z")


SAMPLES = [mysql(), as_csv(";"), admin(ENGLISH, "Yes|No|Y|N", "%d.%m.%Y"), CRON_PHP, CRONTAB]
EDITS = st.tuples(
    st.floats(0, 1), st.integers(0, 12), st.text("\t\n\r\0;,\"'\\<>%=[]() 09@*é²", max_size=4)
)


@settings(max_examples=1500)
@given(st.sampled_from(SAMPLES), st.lists(EDITS, max_size=5))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, text, edits):
    for place, cut, put in edits:
        at = int(place * len(text))
        text = text[:at] + put + text[at + cut :]
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_text(text)
    with suppress(InvalidError):
        preview = formats.read(path, Hints(tz="UTC", root="/site", group="shop"))
        assert all(one.where and one.why for one in preview.skipped)
