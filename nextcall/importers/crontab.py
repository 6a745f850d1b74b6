"""A crontab, a user's or the system's."""

import getpass
import pwd
import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from shutil import which
from typing import Any

from nextcall.importers.preview import CronRow, Hints, Preview
from nextcall.model import crontimes, ids
from nextcall.model.errors import InvalidError
from nextcall.targets.secrets import literal

_VARIABLE = re.compile(r"([A-Za-z_]\w*)\s*=\s*(.*)")
_JOB = re.compile(r"(@\w+|[\d*]\S*(?:[ \t]+\S+){4})[ \t]+(\S.*)")
_TIMES = re.compile(r"(?:@[a-zA-Z]+|(?:[\d*][\d*,/-]*[ \t]+){2}[\d*lL]\S*)[ \t]+\S")
_ACCOUNTS = {"root", "www-data", "bitrix", "apache", "nginx", "nobody", "postgres", "mysql"}
# Programs and shell words that this machine may lack, and that are nobody's account name.
_PROGRAMS = re.compile(
    r"cd|export|source|exec|if|for|while|umask|ulimit|command|time|set|nice|ionice|flock|sudo|"
    r"(php|python|ruby|perl|node|java)[\d.]*|curl|wget|docker|rsync|certbot|wp|bundle|npm|mysql"
)


def looks_like(text: str) -> bool:
    lines = [line for _, line in _lines(text[:100_000])]
    return any(map(_TIMES.match, lines)) or all(map(_VARIABLE.fullmatch, lines))


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            yield number, line.strip()


def read(text: str, path: Path, hints: Hints) -> Preview:
    preview = Preview()
    system = hints.crontab == "system" if hints.crontab else _is_system(text, path)
    variables: dict[str, str] = {}
    seen: dict[str, int] = {}
    for number, line in _lines(text):
        if match := _VARIABLE.fullmatch(line):
            quoted = re.fullmatch(r"""(["'])(.*)\1""", match[2])
            variables[match[1]] = quoted[2] if quoted else match[2]
            continue
        runs = _JOB.fullmatch(line) and not line.lower().startswith("@reboot")
        tz = variables.get("CRON_TZ") or (hints.zone("the machine that ran it") if runs else "UTC")
        try:
            row = _row(line, variables, tz, hints, system=system)
            if seen.setdefault(row.name, number) != number:
                raise InvalidError(f"it repeats line {seen[row.name]}")
            preview.entries.append(row)
        except InvalidError as error:
            preview.skip(f"line {number}", error)
    if variables.get("MAILTO"):
        preview.notes.append("Output is not mailed: it goes to the log, and failures to `status`.")
    return preview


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
    # An unescaped % ends the command, and the rest, with % for line ends, is its input.
    command, *input = (part.replace("\\%", "%") for part in re.split(r"(?<!\\)%", rest))
    if not command.strip():
        raise InvalidError("it has no command")
    table = like_cron(command.strip())
    table["directory"] = literal(variables.get("HOME", "~"))
    if input:
        table["input"] = literal("\n".join(input).removesuffix("\n") + "\n")
    if "SHELL" in variables:
        table["shell"] = variables["SHELL"]
    kept = {
        k: literal(v) for k, v in variables.items() if k not in ("MAILTO", "MAILFROM", "CRON_TZ")
    }
    if kept:
        table["environment"] = kept
    zone = crontimes.zone(tz).key
    name = f"{_slug(command)}-{ids.digest([expression, zone, rest, kept])[:6]}"
    return CronRow(name=name, group=hints.group, cron=expression, tz=zone, table=table)


def like_cron(command: str | list[str]) -> dict[str, Any]:
    """Cron neither retries nor times out, and a job that was written for it may rely on that."""
    return {"command": command, "attempts": 1, "timeout": "7d"}


def _slug(command: str) -> str:
    """From the program's name alone: an alias travels through Temporal, and arguments must not."""
    try:
        words = shlex.split(re.sub(r"^cd \S+ *(&&|;) *", "", command.strip())[:1000])
    except ValueError:
        words = []
    program = next((word for word in words if "=" not in word), "")
    return re.sub(r"[^a-z0-9]+", "-", Path(program).stem.lower()).strip("-")[:30] or "job"


def _is_system(text: str, path: Path) -> bool:
    if str(path.resolve()) == "/etc/crontab" or path.resolve().parent.name == "cron.d":
        return True
    jobs = [match[2].split() for _, line in _lines(text) if (match := _JOB.fullmatch(line))]
    jobs = [words for words in jobs if len(words) > 1]
    firsts = {words[0] for words in jobs}
    if not all(re.fullmatch(r"[A-Za-z_][\w.-]*", word) for word in firsts):
        return False
    accounts = firsts & {*_ACCOUNTS, *(user.pw_name for user in pwd.getpwall())}
    if not all(map(_is_program, accounts)):
        return True
    doubtful = accounts | {word for word in firsts if not _is_program(word)}
    unsure = [words[0] for words in jobs if words[0] in doubtful and _is_program(words[1])]
    if unsure and doubtful == firsts:
        raise InvalidError(
            f"{unsure[0]!r} could be a user or a program; pass --crontab system or user"
        )
    return False


@lru_cache(maxsize=1024)
def _is_program(word: str) -> bool:
    return bool(re.match(r"[/~$(]|\./|\w+=", word) or _PROGRAMS.fullmatch(word) or which(word))
