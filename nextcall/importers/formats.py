"""Recognises a file's format, and hands it to its reader."""

import re
from pathlib import Path

from bs4 import UnicodeDammit

from nextcall.importers import b_agent, cron_php, crontab
from nextcall.importers.preview import Hints, Preview
from nextcall.model.errors import InvalidError

LARGEST = 50_000_000


def read(path: Path, hints: Hints) -> Preview:
    with path.open("rb") as file:
        data = file.read(LARGEST + 1)
    if len(data) > LARGEST:
        raise InvalidError("is over 50 MB; export less at a time")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise InvalidError("is a workbook or an archive; save or unpack it as CSV or text")
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1251"])
    text = decoded.unicode_markup or ""
    # Such a file would be taken for windows-1251, and all of its Russian garbled.
    if decoded.original_encoding == "windows-1251" and re.search(
        rb"(?:[\xd0\xd1][\x80-\xbf]){3}", data
    ):
        raise InvalidError("is UTF-8 with some damaged bytes; export it again")
    if not text.strip():
        raise InvalidError("is empty")
    if text.count("\0") > len(text) / 4:
        raise InvalidError("is not text, or is UTF-16 with no byte order mark; save it as UTF-8")
    if re.match(r"\s*<\?(?!xml)", text):
        return cron_php.read(text, hints)
    if crontab.looks_like(text) and not b_agent.has_header(text):
        if not (decoded.original_encoding or "").startswith("utf"):
            raise InvalidError("is a crontab that is not in UTF-8; convert it with iconv")
        return crontab.read(text, path, hints)
    return b_agent.read(text, hints)
