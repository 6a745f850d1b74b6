"""A sample of each format that can be imported, and ways to write a `b_agent` table."""

import csv
import html
import io
from datetime import datetime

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


def row(**cells):
    return list((dict(zip(HEADER, ROWS[0], strict=True)) | {"NAME": "f();"} | cells).values())
