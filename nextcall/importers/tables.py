"""Reads rows of text from an HTML table, `mysql --batch` output or CSV."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice

from bs4 import BeautifulSoup, Tag, XMLParsedAsHTMLWarning

from nextcall.base.errors import InvalidError

# A row is its place in the file, and its cells.
Row = tuple[str, list[str]]

_MYSQL = {"n": "\n", "t": "\t", "0": "\0", "\\": "\\"}
_TITLE_LINES = 30
# The parser's time grows with the square of the number of tags that are never closed.
_MOST_UNCLOSED_TAGS = 5000


def read(text: str, is_header: Callable[[list[str]], bool]) -> Iterator[Row]:
    """Return the header and the rows below it, or nothing if no line near the top is a header."""
    if text.lstrip().startswith("<"):
        cells = _html_rows(text)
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


def _html_rows(text: str) -> list[list[str]]:
    opened, closed = (Counter(re.findall(tag, text.lower())) for tag in (r"<(\w+)", r"</(\w+)"))
    if (opened - closed).total() > _MOST_UNCLOSED_TAGS:
        raise InvalidError(f"has over {_MOST_UNCLOSED_TAGS:,} unclosed HTML tags; save it as CSV")
    with warnings.catch_warnings(action="ignore", category=XMLParsedAsHTMLWarning):
        page = BeautifulSoup(text, "html.parser")
    rows: list[list[str]] = []
    # We go through the nodes in the order of the text, because this parser nests a cell inside an
    # earlier one that has no end tag.
    for node in page.descendants:
        if isinstance(node, Tag) and node.name == "tr":
            rows.append([])
        elif isinstance(node, Tag) and node.name in ("td", "th") and rows:
            rows[-1].append("".join(_pieces(node)))
    return rows


def _pieces(cell: Tag) -> Iterator[str]:
    """Yield a cell's text, up to the next cell."""
    for node in cell.descendants:
        if not isinstance(node, Tag):
            yield node.get_text()
        elif node.name == "br":
            yield "\n"
        elif node.name in ("tr", "td", "th"):
            return


def _below(line: str, rest: str, number: int, separator: str, header: list[str]) -> Iterator[Row]:
    yield f"line {number}", header
    # mysql writes each backslash as two, and puts no cell in quotes.
    may_be_escaped = not re.search(r"(?<!\\)(?:\\\\)*\\(?![nt0\\])", rest)
    is_csv = separator != "\t" or '"' in line or re.search(r'(?:^|\t)"', rest, re.M)
    if may_be_escaped and not is_csv:
        lines = re.split(r"\r\n|\n" if "\n" in rest else "\r", rest)
        rows: Iterator[tuple[int, list[str]]] = enumerate((one.split("\t") for one in lines), 1)
    else:
        rows = _csv(rest, separator, number)
    # A spreadsheet that saves mysql's output as CSV keeps the escapes. We can tell that from a
    # namespace such as `Vendor\\Shop::run(`, where PHP allows only one backslash.
    is_escaped = may_be_escaped and (not is_csv or re.search(r"\\\\\w+(?:::\w+)?\(", rest))
    for at, cells in rows:
        yield f"line {number + at}", list(map(_unescape, cells)) if is_escaped else cells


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
