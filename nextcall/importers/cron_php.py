"""A Webasyst app's `lib/config/cron.php`."""

import re
import shlex
from typing import TYPE_CHECKING, Any

from nextcall.importers.crontab import like_cron
from nextcall.importers.preview import CronRow, Hints, Preview
from nextcall.model import crontimes
from nextcall.model.calls import check_name
from nextcall.model.errors import InvalidError
from nextcall.targets import php
from nextcall.targets.secrets import literal

if TYPE_CHECKING:
    from tree_sitter import Node

_ROOT = re.compile(r"""wa\([^()]*\)->getConfig\(\)->(getPath\(['"]root['"]\)|getRootPath\(\))""")


def read(text: str, hints: Hints) -> Preview:
    if not hints.root or not hints.group:
        raise InvalidError("pass --root with the site's folder, and --group with the app's id")
    tz, root = hints.zone("the site"), hints.root.rstrip("/")
    returned = [php.parts(node) for node in php.statements(text) if node.type == "return_statement"]
    if not returned or [node.type for node in returned[0]] != ["array_creation_expression"]:
        raise InvalidError("does not return an array literal, as a cron.php does")
    preview = Preview()
    rows: dict[str, CronRow] = {}
    for key, item in php.pairs(returned[0][0]):
        where = f"line {(key or item).start_point[0] + 1}"
        try:
            if key is None:
                raise InvalidError("it has no alias")
            alias = check_name(str(php.value(key)), "its alias")
            where += f" ({alias})"
            expression, table = _job(alias, item, root, hints)
            crontimes.parse(expression)
        except InvalidError as error:
            preview.skip(where, error)
            continue
        if alias in rows:
            preview.skip(f"the earlier {alias}", f"{where} replaces it, as in PHP")
        rows[alias] = CronRow(name=alias, group=hints.group, cron=expression, tz=tz, table=table)
        fields = expression.split()
        if len(fields) == 5 and not fields[2].startswith("*") and not fields[4].startswith("*"):
            preview.notes.append(
                f"{alias}: {expression!r} restricts both day fields. It will run when either "
                "matches, as in cron, while Webasyst's own check needs both."
            )
    preview.entries += rows.values()
    return preview


def _job(alias: str, item: "Node", root: str, hints: Hints) -> tuple[str, dict[str, Any]]:
    if item.type != "array_creation_expression":
        # The root goes in after the line is read, quoted, so that it stays one word.
        line = _value(item, "\0")
        match = isinstance(line, str) and re.fullmatch(
            r"(@\w+|[\d*]\S*(?:\s+\S+){4})\s+(\S.*)", line.strip()
        )
        if not match:
            raise InvalidError("it has no schedule: its value is not a crontab line")
        command = match[2].replace("\\%", "%").replace("\0", shlex.quote(root))
        return " ".join(match[1].split()), like_cron(command)
    # Webasyst reads the action and its params from the file itself, so only these two matter here.
    fields = {php.value(key): node for key, node in php.pairs(item) if key and "string" in key.type}
    expression, timeout = (
        _value(fields[name], root) if name in fields else None for name in ("expression", "timeout")
    )
    if not isinstance(expression, str) or not expression.strip():
        raise InvalidError("it has no expression, so Webasyst ignores it too")
    words = [hints.php, f"{root}/cli.php", "--cron", str(hints.group), alias]
    table: dict[str, Any] = {"command": [literal(word) for word in words]}
    if isinstance(timeout, int) and timeout > 600:
        table["timeout"] = timeout
    return " ".join(expression.split()), table


def _value(node: "Node", root: str) -> Any:
    """Literals, and the few expressions with which these files build a command."""

    def other(node: "Node", depth: int) -> Any:
        source, inside = "".join(php.text(node).split()), php.parts(node)
        if node.type == "parenthesized_expression":
            return php.value(inside[0], other, depth + 1)
        if php.text(node.child_by_field_name("operator")) == ".":
            return "".join(str(php.value(side, other, depth + 1)) for side in inside)
        if source == "DIRECTORY_SEPARATOR" or _ROOT.fullmatch(source):
            return "/" if source == "DIRECTORY_SEPARATOR" else root
        if php.text(node.child_by_field_name("function")) == "sprintf":
            form, *rest = [
                str(php.value(one, other, depth + 1)) for one in php.arguments(node)
            ] or [""]
            if re.findall(r"%.?", form) == ["%s"] * len(rest):
                return form % tuple(rest)
        return php.refuse(node)

    return php.value(node, other)
