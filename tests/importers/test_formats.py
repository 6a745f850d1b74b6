"""A file of any format is read, or refused with a reason."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextcall import InvalidError
from nextcall.importers import formats
from nextcall.importers.preview import Hints
from tests.importers.samples import CRON_PHP, CRONTAB, ENGLISH, HEADER, admin, as_csv, mysql, row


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
        ("0 3 * * * deployer bin/rails runner X", {}, "--crontab"),
        ("0 3 * * * deployer /srv/a.sh\n0 4 * * * env /srv/b.sh", {}, "'deployer'.*--crontab"),
        ("0 3 * * * root /srv/a.sh\n0 4 * * * /srv/b.sh", {}, "'root'.*--crontab"),
        ("0 3 * * * /srv/büro.sh", {"encoding": "latin-1"}, "not UTF-8.*line 1"),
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


def test_a_file_over_2_mb_is_refused(tmp_path):
    with (tmp_path / "file").open("wb") as file:
        file.truncate(2_000_001)
    with pytest.raises(InvalidError, match="over 2 MB"):
        formats.read(tmp_path / "file", Hints())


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
