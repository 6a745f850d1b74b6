"""Rows of text out of an HTML table, `mysql --batch` output or CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from html.parser import HTMLParser
from itertools import islice

from nextcall.model.errors import InvalidError

# Its place in the file, and its cells.
Row = tuple[str, list[str]]

_MYSQL = {"n": "\n", "t": "\t", "0": "\0", "\\": "\\"}
_TITLE_LINES = 30


class _Table(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.rows: list[list[list[str]]] = []
        self._cell: list[str] = []

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th") and self.rows:
            self._cell = []
            self.rows[-1].append(self._cell)
        elif tag == "br":
            self._cell.append("\n")

    def handle_endtag(self, tag: str) -> None:
        if tag in ("td", "th"):
            self._cell = []

    def handle_data(self, data: str) -> None:
        self._cell.append(data)


def read(text: str, is_header: Callable[[list[str]], bool]) -> Iterator[Row]:
    """The header and the rows below it, or nothing if no line near the top is a header."""
    if text.lstrip().startswith("<"):
        table = _Table()
        table.feed(text)
        cells = [["".join(cell) for cell in row] for row in table.rows]
        start = next(
            (n for n, row in enumerate(cells[:_TITLE_LINES]) if is_header(row)), len(cells)
        )
        return ((f"row {n}", row) for n, row in enumerate(cells[start:], start + 1))
    lines = io.StringIO(text, newline="")
    for number, line in enumerate(islice(lines, _TITLE_LINES), 1):
        for separator in "\t;,|":
            header = [cell.strip().strip('"') for cell in line[:5000].split(separator)]
            if is_header(header):
                return _below(line, lines.read(), number, separator, header)
    return iter(())


def _below(line: str, rest: str, number: int, separator: str, header: list[str]) -> Iterator[Row]:
    yield f"line {number}", header
    # mysql doubles every backslash, and quotes nothing. A spreadsheet that saves its output again
    # quotes cells and keeps the doubling, which then shows in the namespaces.
    doubled = not re.search(r"(?<!\\)(?:\\\\)*\\(?![nt0\\])", rest)
    quoted = separator != "\t" or '"' in line or re.search(r'(?:^|\t)"', rest, re.M)
    if doubled and not quoted:
        lines = re.split(r"\r\n|\n" if "\n" in rest else "\r", rest)
        rows: Iterator[tuple[int, list[str]]] = enumerate((one.split("\t") for one in lines), 1)
    else:
        rows = _csv(rest, separator, number)
    escaped = doubled and (not quoted or re.search(r"\\\\\w+(?:::\w+)?\(", rest))
    for at, cells in rows:
        yield f"line {number + at}", list(map(_unescape, cells)) if escaped else cells


def _unescape(cell: str) -> str:
    return re.sub(r"\\([nt0\\])", lambda found: _MYSQL[found[1]], cell)


def _csv(text: str, separator: str, above: int) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidError(f"line {above + line} is not valid CSV: {error}") from None
