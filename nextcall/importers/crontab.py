"""Reads a user's or the system's crontab."""

import getpass
import pwd
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from shutil import which
from typing import Any

from nextcall.base.errors import InvalidError
from nextcall.importers import job_names
from nextcall.importers.preview import CronRow, Hints, Preview
from nextcall.model import ids
from nextcall.model.crons import crontimes
from nextcall.targets import spaces
from nextcall.targets.secrets import literal

MOST_LINES = 2000
# Each job gets a copy of the variables above it.
_MOST_VARIABLE_CHARS = 20_000
# The shell exits with 126 if a program cannot run, and with 127 if it is missing. If a signal kills
# the program, it exits with 128 plus the signal's number.
_OK_EXIT_CODES = ["1-125", "128", "193-255"]

_VARIABLE = re.compile(r"([A-Za-z_]\w*)\s*=\s*(.*)")
_JOB = re.compile(r"(@\w+|[\d*]\S*(?:[ \t]+\S+){4})[ \t]+(\S.*)")
_TIMES = re.compile(r"(?:@[a-zA-Z]+|(?:[\d*][\d*,/-]*[ \t]+){2}[\d*lL]\S*)[ \t]+\S")
_ACCOUNTS = {"root", "www-data", "bitrix", "apache", "nginx", "nobody", "postgres", "mysql"}
# Programs and shell words that are nobody's account name, even if this machine lacks them.
_PROGRAMS = re.compile(
    r"cd|export|source|exec|if|for|while|umask|ulimit|command|time|set|nice|ionice|flock|sudo|"
    r"(php|python|ruby|perl|node|java)[\d.]*|curl|wget|docker|rsync|certbot|wp|bundle|npm|mysql"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_NUMBERS = {name: number for number, name in (*enumerate(_MONTHS, 1), *enumerate(_WEEKDAYS))}


def looks_like(text: str) -> bool:
    lines = [line for _, line in _lines(spaces.ODD_SPACE.sub(" ", text[:100_000]))]
    return any(map(_TIMES.match, lines)) or all(map(_VARIABLE.fullmatch, lines))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield number, line.strip()


def refuse_other_letters(text: str) -> None:
    """Refuse a crontab whose encoding was a guess, if that guess could have changed a command."""
    for number, line in _lines(text):
        if not line.isascii():
            raise InvalidError(
                f"is not UTF-8, so the letters in line {number} cannot be read for certain; "
                "save it as UTF-8"
            )


def read(text: str, path: Path, hints: Hints) -> Preview:
    lines = list(islice(_lines(text), MOST_LINES + 1))
    if len(lines) > MOST_LINES:
        raise InvalidError(f"has over {MOST_LINES:,} jobs and variables; import it in parts")
    preview = Preview()
    system = hints.crontab == "system" if hints.crontab else _is_system(text, path)
    variables: dict[str, str] = {}
    seen: dict[str, int] = {}
    for number, line in lines:
        if match := _VARIABLE.fullmatch(line):
            _assign(variables, match[1], match[2])
            if match[1] == "CRON_TZ" and variables["CRON_TZ"]:
                preview.note(
                    f"line {number}: the jobs below it run in CRON_TZ's zone, as under cronie. "
                    "Debian's and Ubuntu's cron ignore CRON_TZ; if yours did, delete the line."
                )
            if match[1] == "MAILTO" and variables["MAILTO"]:
                preview.note(f"line {number}: MAILTO sends no mail here; output goes to the log.")
            continue
        runs = _JOB.fullmatch(line) and not line.lower().startswith("@reboot")
        tz = variables.get("CRON_TZ") or (hints.zone("the machine that ran it") if runs else "UTC")
        try:
            row = _row(line, variables, tz, hints, system=system)
            if seen.setdefault(row.name, number) != number:
                raise InvalidError(f"it repeats line {seen[row.name]}")
        except InvalidError as error:
            preview.skip(f"line {number}", spaces.complaint(line) or error)
            continue
        preview.entries.append(row)
        for surprise in _surprises(line, row):
            preview.note(f"line {number}: {surprise}")
    if preview.entries:
        preview.note(
            "An exit status counts as a failure only if the program is missing, cannot run or is "
            "killed. To see a job's other failures in `status`, list the codes that are fine in "
            "its ok_exit_codes."
        )
    return preview


def _surprises(line: str, row: CronRow) -> Iterator[str]:
    """Yield what an imported line does that its author may not expect."""
    if backward := _backward_ranges(row.cron):
        yield (
            f"{', '.join(backward)} runs backward. Here it wraps around and fires, while crons "
            "differ, and under Debian's such a range matches nothing."
        )
    if "input" in row.table or re.search(r"(?<!\\)%$", line):
        yield (
            "an unescaped % cuts the command short, as under cron, and the rest becomes its "
            "input. If the % belongs to the command, write \\%."
        )
    if odd_space := spaces.complaint(line):
        yield f"{odd_space} if it should separate two words."


def _assign(variables: dict[str, str], name: str, text: str) -> None:
    quoted = re.fullmatch(r"""(["'])(.*)\1""", text)
    variables[name] = quoted[2] if quoted else text
    if sum(len(key) + len(value) for key, value in variables.items()) > _MOST_VARIABLE_CHARS:
        raise InvalidError(
            f"has over {_MOST_VARIABLE_CHARS:,} characters of variables; move them into a script"
        )


def _backward_ranges(expression: str) -> list[str]:
    """Return ranges such as `22-6`. `mon-sun` is one too, since Sunday's name stands for 0."""

    def number(word: str) -> int:
        return int(word) if word.isdigit() else _NUMBERS.get(word, 0)

    ranges = re.finditer(r"(\w+)-(\w+)", expression.lower())
    return [found[0] for found in ranges if number(found[1]) > number(found[2])]


def _row(line: str, variables: dict[str, str], tz: str, hints: Hints, *, system: bool) -> CronRow:
    match = _JOB.fullmatch(line)
    if not match or "\0" in line:
        raise InvalidError("it is neither a variable nor five time fields and a command")
    expression, rest = " ".join(match[1].split()), match[2]
    if expression.lower() == "@reboot":
        raise InvalidError("@reboot is no schedule; leave it in cron, or use a systemd unit")
    crontimes.parse(expression)
    if system:
        user, rest = [*rest.split(None, 1), ""][:2]
        if user not in (getpass.getuser(), *hints.users):
            raise InvalidError(
                f"it runs as {user}; pass --user {user} to run it as the worker's user"
            )
    command, input = split_command(rest)
    if not command:
        raise InvalidError("it has no command")
    table = like_cron(command) | {"inherit_environment": False, "ok_exit_codes": _OK_EXIT_CODES}
    table["directory"] = literal(variables.get("HOME", "~"))
    if input:
        table["input"] = literal(input)
    if "SHELL" in variables:
        table["shell"] = variables["SHELL"]
    kept = {
        k: literal(v) for k, v in variables.items() if k not in ("MAILTO", "MAILFROM", "CRON_TZ")
    }
    if kept:
        table["environment"] = kept
    zone = crontimes.zone(tz).key
    name = f"{job_names.of_command(command)}-{ids.digest([expression, zone, rest, kept])[:6]}"
    return CronRow(
        name=name, group=hints.group, cron=expression, tz=zone, table=table, named_by_content=True
    )


def split_command(text: str) -> tuple[str, str]:
    """Split a line into its command and its input, and undo cron's escapes."""
    # The first % that no backslash escapes ends the command. There a backslash also escapes itself.
    found = re.match(r"((?:\\.?|[^\\%])*+)%?(.*)", text, re.DOTALL)
    assert found
    command = re.sub(r"\\([\\%])", r"\1", found[1])
    input = re.sub(r"(?<!\\)%", "\n", found[2]).replace("\\%", "%")
    return command.strip(), input and input.removesuffix("\n") + "\n"


def like_cron(command: str | list[str]) -> dict[str, Any]:
    """Return a table for a command that runs as under cron.

    Cron neither retries nor times out, and a job that was written for it may rely on that.
    """
    return {"command": command, "attempts": 1, "timeout": "7d"}


def _is_system(text: str, path: Path) -> bool:
    """Whether the crontab has a user column. This raises if its lines leave that in doubt."""
    if str(path.resolve()) == "/etc/crontab" or path.resolve().parent.name == "cron.d":
        return True
    accounts = {*_ACCOUNTS, *(user.pw_name for user in pwd.getpwall())}
    jobs = [match[2].split() for _, line in _lines(text) if (match := _JOB.fullmatch(line))]
    firsts = [words[0] for words in jobs if _may_begin_with_a_user(words, accounts)]
    has_lines_without_a_user = len(firsts) < len(jobs)
    users = [word for word in firsts if word in accounts and not _is_program(word)]
    doubtful = [word for word in firsts if word in accounts or not _is_program(word)]
    if users and not has_lines_without_a_user:
        return True
    if users or (doubtful and not has_lines_without_a_user):
        word = (users or doubtful)[0]
        raise InvalidError(f"{word!r} could be a user or a program; pass --crontab system or user")
    return False


def _may_begin_with_a_user(words: list[str], accounts: set[str]) -> bool:
    """Whether the words after a line's times could be an account's name and then a command."""
    if len(words) < 2 or re.match(r"[-<>&|;#]|\d+>", words[1]):
        return False
    is_a_name = re.fullmatch(r"[A-Za-z_][\w.-]*", words[0]) and not _PROGRAMS.fullmatch(words[0])
    return words[0] in accounts or bool(is_a_name)


@lru_cache(maxsize=1024)
def _is_program(word: str) -> bool:
    return bool(_PROGRAMS.fullmatch(word) or which(word))
