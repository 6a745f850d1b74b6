"""Ids and task queue names. An id is `app/kind/group/name/key`, so a prefix finds it."""

import hashlib
import json
import os
import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

from nextcall.model.errors import InvalidError
from nextcall.model.limits import ID_CHARS

NONE = "-"

# How a key that we made begins. `escape` leaves none of these at the start of a user's key.
DIGEST = "@"
DELAYED = "+"
UNTRACKED = ":"

_LONGEST_KEY = 64


class Id(NamedTuple):
    app: str
    kind: str
    group: str | None
    name: str
    key: str

    @property
    def untracked(self) -> bool:
        return self.kind == "job" and self.key.startswith(UNTRACKED)

    def __str__(self) -> str:
        return f"{prefix(self.app, self.kind)}{escape(self.group)}/{escape(self.name)}/{self.key}"


@lru_cache(maxsize=1024)
def escape(part: str | None) -> str:
    """Leave no quote, backslash, slash or space, so that an id is safe in a query."""
    if part is None:
        return NONE
    if part == NONE:
        return "%2D"
    return re.sub(r"^:|[^\w.:-]", lambda found: quote(found[0], safe=""), part)


def prefix(app: str, kind: str, group: str | None = None) -> str:
    return f"{escape(app)}/{kind}/" + ("" if group is None else f"{escape(group)}/")


def make(app: str, kind: str, group: str | None, name: str, key: str) -> str:
    text = str(Id(app, kind, group, name, key))
    if len(text) > ID_CHARS or len(text.encode()) > 4 * ID_CHARS:
        raise InvalidError(
            f"the id {text[:60]}… has {len(text)} characters, and the limit is {ID_CHARS}; "
            "shorten the group or the name"
        )
    return text


def parse(text: str) -> Id | None:
    parts = text.split("/", 4)
    if len(parts) < 5 or parts[1] not in ("agent", "cron", "job", "dead"):
        return None
    if len(text) > 255 or re.search(r"[^\w.:%~@+/-]", text):
        return None
    app, kind, group, name, key = parts
    return Id(unquote(app), kind, None if group == NONE else unquote(group), unquote(name), key)


def of(text: str) -> Id:
    """Parse an id that we made."""
    parsed = parse(text)
    assert parsed, text
    return parsed


def user_key(key: str) -> str:
    return escape(key) if len(escape(key)) <= _LONGEST_KEY else DIGEST + digest(key)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def token() -> str:
    return os.urandom(8).hex()


def task_queue(app: str, queue: str) -> str:
    return f"{escape(app)}/{escape(queue)}"


def own_queue(app: str, purpose: str) -> str:
    """A task queue of nextcall's own, which no user's queue name can collide with."""
    return f"{escape(app)}/@{purpose}"
