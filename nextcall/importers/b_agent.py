"""Reads an export of Bitrix's table of agents."""

import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import partial

import dateutil.parser

from nextcall.base import times
from nextcall.base.errors import InvalidError
from nextcall.calls.call import Call, check_name
from nextcall.importers import b_agent_sql, tables
from nextcall.importers.preview import AgentRow, Hints, Preview
from nextcall.model import ids
from nextcall.model.crons import crontimes
from nextcall.targets import php
from nextcall.targets.bitrix import rules

MOST_ROWS = 10_000

_QUERY = (
    "run: mysql --default-character-set=utf8mb4 --batch -e 'SELECT * FROM b_agent' DATABASE "
    "> agents.tsv"
)

# Each column's titles on the admin page.
_TITLES = {
    "ID": (),
    "MODULE_ID": ("module", "модуль"),
    "NAME": ("agent function", "функция агента"),
    "ACTIVE": ("активность",),
    "NEXT_EXEC": ("next run", "следующий запуск"),
    "AGENT_INTERVAL": ("interval", "интервал"),
    "IS_PERIOD": ("run mode", "recurring", "periodic", "периодичность", "периодический"),
    "SORT": ("sorting", "сортировка"),
    "USER_ID": ("login", "[id] login", "логин", "[id] логин"),
}
_COLUMNS = {
    title: column
    for column, titles in _TITLES.items()
    for title in (column.lower().replace("_", " "), *titles)
}
_NEEDED = ("NAME", "MODULE_ID", "ACTIVE", "NEXT_EXEC", "AGENT_INTERVAL", "IS_PERIOD")
_FLAGS = dict.fromkeys(("y", "yes", "true", "1", "да", "exact time", "точно"), True)
_FLAGS |= dict.fromkeys(("n", "no", "false", "0", "нет", "regular intervals", "интервал"), False)
_NULLS = ("", "null", "\\n")

Cells = dict[str, str]
# A table has each row together with its place in the file.
Table = list[tuple[str, Cells]]


def _column(title: str) -> str | None:
    return _COLUMNS.get(" ".join(re.sub(r"[_`-]", " ", title).lower().split()))


def _is_header(cells: list[str]) -> bool:
    return len(set(map(_column, cells)) - {None}) >= 3


def has_header(text: str) -> bool:
    return any(tables.read(text[:100_000], _is_header))


def read(text: str, hints: Hints) -> Preview:
    rows = tables.read(text, _is_header)
    header = next(rows, None)
    if header is None:
        if re.search(r"^[ \t]*(INSERT INTO|CREATE TABLE)\b", text[:1_000_000], re.M | re.I):
            raise InvalidError(f"is an SQL dump, which is not read; {_QUERY}")
        raise InvalidError(f"is no crontab or cron.php, and has no b_agent header row; {_QUERY}")
    columns = [_column(title) for title in header[1]]
    if missing := [column for column in _NEEDED if column not in columns]:
        raise InvalidError(f"lacks the column {', '.join(missing)}; {_QUERY}")
    if repeated := [column for column in columns if column and columns.count(column) > 1]:
        raise InvalidError(f"has the column {repeated[0]} twice; {_QUERY}")
    tz = hints.zone("the database, or of the admin page's viewer")
    php.require_parser()
    preview, table = Preview(), []
    filled = ((where, cells) for where, cells in rows if "".join(cells).strip())
    for count, (where, cells) in enumerate(filled, 1):
        if count > MOST_ROWS:
            raise InvalidError(f"has over {MOST_ROWS:,} rows; import it in parts")
        named = {c: cell.strip() for c, cell in zip(columns, cells, strict=False) if c}
        where += f" (ID {named['ID']})" if named.get("ID") else ""
        if _is_header(cells[: len(columns)]):
            continue
        if "".join(cells[len(columns) :]).strip() or any(c not in named for c in _NEEDED):
            preview.skip(where, f"it has {len(cells)} cells, and the header has {len(columns)}")
        else:
            table.append((where, {c: "" if v.lower() in _NULLS else v for c, v in named.items()}))
    day_first = _day_first([cells["NEXT_EXEC"] for _, cells in table], hints)
    _convert(_chosen(table, preview, hints), preview, tz, day_first, hints.pace)
    return preview


def _chosen(table: Table, preview: Preview, hints: Hints) -> Table:
    """Return the rows that pass the filter, and whose text survived the export."""
    has_other_letters = not all(cells["NAME"].isascii() for _, cells in table)
    chosen = []
    for where, cells in table:
        if not hints.filter.takes(cells["MODULE_ID"], cells["NAME"]):
            preview.skip(where, "--module or --name leaves it out")
        elif "???" in cells["NAME"] and not has_other_letters:
            preview.skip(where, f"the export has turned its text into question marks; {_QUERY}")
        else:
            chosen.append((where, cells))
    return chosen


def _convert(table: Table, preview: Preview, tz: str, day_first: bool, pace: int) -> None:
    now = datetime.now(UTC).replace(microsecond=0)
    # The rows of each agent, by their place in the file.
    agents: dict[str, dict[str, AgentRow]] = defaultdict(dict)
    for where, cells in table:
        try:
            row = _row(cells, tz, day_first, pace, now)
        except InvalidError as error:
            preview.skip(where, error)
            continue
        if not php.is_terminated(cells["NAME"]):
            row.paused = True
            preview.note(
                f"{where}: {row.name} has no final `;`, so Bitrix never ran it. It counts as "
                "switched off; if the agent is imported paused and should run, resume it."
            )
        agents[ids.digest([rules.fold(row.name), row.args, row.group, row.user])][where] = row
    for rows in agents.values():
        _keep_one(rows, preview)
    taken = [row.source_id for rows in agents.values() for row in rows.values()]
    if None in taken:
        preview.note("Some rows have no ID: delete them in Bitrix yourself, or they run twice.")
    if row_ids := [row_id for row_id in taken if row_id is not None]:
        preview.sql = b_agent_sql.move_out(row_ids)
        preview.sql_back = b_agent_sql.move_back(row_ids)


def _keep_one(rows: dict[str, AgentRow], preview: Preview) -> None:
    """Import the one of an agent's rows that Bitrix runs most often, and skip the others."""
    kept = min(rows, key=lambda where: (rows[where].paused, rows[where].every))
    preview.entries.append(rows[kept])
    for where in rows:
        if where != kept:
            preview.skip(where, f"it is the same agent as {kept}")


def _row(cells: Cells, tz: str, day_first: bool, pace: int, now: datetime) -> AgentRow:
    call = php.parse_call(cells["NAME"])
    Call(call.name, *call.args).take()  # Raises if the arguments could not be stored.
    group = check_name(cells["MODULE_ID"], "MODULE_ID") if cells["MODULE_ID"] else None
    ids.make("app", "agent", group, call.name, "k" * 40)  # Raises if the id would be too long.
    interval = _number(cells, "AGENT_INTERVAL", 0)
    user = re.match(r"\[?(\d{1,18})\b", cells.get("USER_ID", ""))
    was_due = _time(cells["NEXT_EXEC"], tz, day_first)
    return AgentRow(
        name=call.name,
        args=call.args,
        group=group,
        paused=not _flag(cells, "ACTIVE"),
        every=int(times.seconds(rules.paced(interval, pace), "AGENT_INTERVAL")),
        catch_up=_flag(cells, "IS_PERIOD"),
        next_run=max(now, was_due or now),
        was_due=was_due,
        priority=rules.priority(_number(cells, "SORT", 100)),
        user=int(user[1]) or None if user else None,
        source_id=_number(cells, "ID", 0) or None,
    )


def _flag(cells: Cells, column: str) -> bool:
    flag = _FLAGS.get(cells[column].lower())
    if flag is None:
        raise InvalidError(f"{column} is {cells[column]!r}, which is neither Y nor N")
    return flag


def _number(cells: Cells, column: str, default: int) -> int:
    """Parse a whole number.

    A separator before three digits groups thousands, and `.0` is padding.
    """
    text = cells.get(column, "")
    if re.fullmatch(r"\d(\.\d{1,15})?E\+?0?\d", text, re.I):
        text = f"{float(text):.2f}"
    match = re.fullmatch(r"([+-]?(?:\d{1,3}(?:[\s,.']\d{3}){1,5}|\d{1,18}))(?:[.,]00?)?", text)
    if text and not match:
        raise InvalidError(f"{column} is {text!r}, which is not a whole number")
    return int(re.sub(r"[^\d-]", "", match[1])) if match else default


def _day_first(values: list[str], hints: Hints) -> bool:
    """Whether dates with slashes or dashes have the day first. Those with dots always do."""
    found = [m for value in values if (m := re.match(r"(\d\d?)[/-](\d\d?)[/-]\d", value))]
    day_first, month_first = (any(int(m[part]) > 12 for m in found) for part in (1, 2))
    if hints.dates or day_first != month_first:
        return hints.dates == "dmy" if hints.dates else day_first
    for match in found:
        if int(match[1]) != int(match[2]):
            raise InvalidError(
                f"NEXT_EXEC {match.string!r} could have the day or the month first; "
                "pass --dates dmy or --dates mdy"
            )
    return True


def _time(text: str, tz: str, day_first: bool) -> datetime | None:
    if not text or text.startswith("0000-00-00"):
        return None
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):  # A spreadsheet's count of days.
        count = timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
        text = f"{datetime(1899, 12, 30, tzinfo=UTC) + count:%Y-%m-%d %H:%M:%S}"
    year_first = bool(re.match(r"\d{4}", text))
    day_first = not year_first and (day_first or bool(re.match(r"\d\d?\.", text)))
    # dateutil would read "GMT+3" as POSIX does, which is three hours behind.
    plain = re.sub(r"(?:GMT|UTC)(?=[+-]\d)", "", text[:60])
    parse = partial(
        dateutil.parser.parse,
        dayfirst=day_first,
        yearfirst=year_first,
        tzinfos=partial(_zone, tz),
    )
    try:
        # Two defaults that differ show whether the text has a whole date of its own.
        defaults = (datetime(2000, 1, 1), datetime(2004, 3, 3))  # noqa: DTZ001
        one, other = (parse(plain, default=default) for default in defaults)
        if one == other:
            at = one.astimezone(UTC)
            return at if at.year < 2169 else at.replace(year=2168)
    except InvalidError:
        raise
    except (ValueError, OverflowError):
        pass
    raise InvalidError(f"NEXT_EXEC is {text!r}, which is not a date")


def _zone(tz: str, abbreviation: str | None, offset: int | None) -> tzinfo:
    """Return the zone of a time, from `--tz` and from what the time's own text says."""
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    zone, year = crontimes.zone(tz), datetime.now(UTC).year
    own = {datetime(year, month, 1, tzinfo=zone).tzname() for month in (1, 7)}
    if abbreviation and abbreviation not in own:
        raise InvalidError(f"NEXT_EXEC is in the zone {abbreviation}, and --tz says {tz}")
    return zone
