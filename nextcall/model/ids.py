"""Ids and task queue names. An id is `app/kind/group/name/key`, so a prefix finds it."""

import hashlib
import json
import re
import secrets
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

from nextcall.base.errors import InvalidError
from nextcall.base.limits import ID_BYTES, SERVER_ID_BYTES

# Every id has one of these kinds. A dead job has an id of its own.
KINDS = ("agent", "cron", "job", "dead")
# This stands for an absent group or key.
NONE = "-"

# A key that we made begins with one of these, and `escape` makes sure that a user's key never does.
# This one is followed by a digest of the call's arguments.
DIGEST = "@"
# This one marks a job with no key that joins no other add's pack: one with a delay, one that `run`
# waits for, a batch, or a batch's `then`.
DELAYED = "+"
# This one marks any other job with no key. It may be packed with others as it is added.
PLAIN = ":"

# This takes the place of the function's name in a pack whose jobs differ in group, name or options.
MIXED = "nextcall.mixed"

_LONGEST_KEY = 64

_PACK = re.compile(r"/[:+][0-9a-f]+-[0-9a-f]{12}(/[0-9a-f]{8})?$")
_PACKED_JOB = re.compile(r"(.*/[:+][0-9a-f]+)(?:\.\d+)?")


class Id(NamedTuple):
    app: str
    kind: str
    group: str | None
    name: str
    key: str

    @property
    def is_keyed_job(self) -> bool:
        """Whether it is a job's id that comes from its key, and so may be used again."""
        return self.kind == "job" and not self.key.startswith((PLAIN, DELAYED))

    @property
    def is_reusable(self) -> bool:
        """Whether adding the same call again would give this id again."""
        return self.kind in ("agent", "cron") or self.is_keyed_job

    def __str__(self) -> str:
        return f"{prefix(self.app, self.kind)}{escape(self.group)}/{escape(self.name)}/{self.key}"


@lru_cache(maxsize=1024)
def escape(part: str | None) -> str:
    """Escape every quote, backslash, slash and space, so that an id is safe in a query."""
    if part is None:
        return NONE
    if part == NONE:
        return "%2D"
    return re.sub(r"^:|[^\w.:-]", lambda found: quote(found[0], safe=""), part)


def prefix(app: str, kind: str, group: str | None = None) -> str:
    return f"{escape(app)}/{kind}/" + ("" if group is None else f"{escape(group)}/")


def mixed_prefix(app: str, kind: str) -> str:
    """Return the prefix of the packs that may hold jobs of any group."""
    return f"{prefix(app, kind)}{NONE}/{MIXED}/"


def make(app: str, kind: str, group: str | None, name: str, key: str) -> str:
    """Build an id to look an entry up by. The id of a new entry must also pass `check_length`."""
    text = str(Id(app, kind, group, name, key))
    # Format 1 limited characters and not bytes, so an id of more bytes may be stored already.
    if len(text) > ID_BYTES:
        check_length(text)
    return text


def is_too_long(text: str) -> bool:
    return len(text.encode()) > ID_BYTES


def check_length(text: str, what: str = "id", shorten: str = "the group, name or key") -> None:
    if is_too_long(text):
        raise InvalidError(
            f"the {what} {text[:60]}… takes {len(text.encode())} bytes, and the limit is "
            f"{ID_BYTES}; shorten {shorten}"
        )


def of_dead(id: str, run_id: str) -> str:
    """Return the id of the dead job that this run of a job leaves."""
    was = of(id)
    dead = was._replace(kind="dead", key=f"{was.key}/{digest(run_id)[:8]}")
    if len(id.encode()) <= SERVER_ID_BYTES < len(str(dead).encode()):
        # Format 1 allowed ids so long that the server would refuse them with a suffix, so we
        # shorten this one.
        dead = dead._replace(key=digest([id, run_id])[:8])
        while len(str(dead).encode()) > SERVER_ID_BYTES:
            part = "group" if dead.group else "name"
            dead = dead._replace(**{part: getattr(dead, part)[:-1]})
    return str(dead)


def before_death(id: str) -> str:
    """Return the id that a keyed job had before it died. A living entry's id stays as it is."""
    if (dead := of(id)).kind != "dead":
        return id
    return str(dead._replace(kind="job", key=dead.key.partition("/")[0]))


def of_resumed_cron_run(cron_id: str, dead_id: str) -> str:
    """Return the id of the queued job that a dead cron run becomes when it is resumed."""
    return str(of(cron_id)._replace(kind="job", key=DELAYED + digest(dead_id)))


@lru_cache(maxsize=4096)
def parse(text: str) -> Id | None:
    parts = text.split("/", 4)
    if len(parts) < 5 or parts[1] not in KINDS:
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


def has_name(id: str, names: Sequence[str]) -> bool:
    """Whether it is one of our ids, and may hold one of these names. With none, any will do."""
    parsed = parse(id)
    return parsed is not None and (not names or parsed.name in (*names, MIXED))


def app_of(id: str) -> str:
    """Return the app of any id, including those that `own_queue` makes."""
    return unquote(id.partition("/")[0])


def is_pack(id: str) -> bool:
    """Whether a pack, or a pack of dead jobs, is stored under this id."""
    return _PACK.search(id) is not None


def dead_pack_of(id: str) -> str | None:
    """If this is the id of a dead job in a pack, return the id of that pack."""
    pack, _, place = id.rpartition(".")
    return pack if place.isdigit() and is_pack(pack) and of(pack).kind == "dead" else None


def root_of(id: str) -> str | None:
    """Return a job's id without its place in a pack, or None if no pack can hold it."""
    match = _PACKED_JOB.fullmatch(id)
    return match[1] if match and of(id).kind == "job" else None


def prefixes_of_holders(root: str) -> tuple[str, ...]:
    """Return the prefixes of all records that may hold a job with this root, alive or dead."""
    own = of(root)
    packs = {own, own._replace(name=MIXED), own._replace(name=MIXED, group=None)}
    return tuple(str(pack._replace(kind=kind)) for pack in packs for kind in ("job", "dead"))


def user_key(key: str) -> str:
    return escape(key) if len(escape(key)) <= _LONGEST_KEY else DIGEST + digest(key)


def pause_key(group: str) -> str:
    """Return the text under which a group's pause is stored, which may take 64 bytes."""
    if len(group.encode()) <= 64:
        return group
    return f"{group.encode()[:40].decode(errors='ignore')}…{digest(group)}"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def token() -> str:
    return secrets.token_hex(8)


def task_queue(app: str, queue: str) -> str:
    return f"{escape(app)}/{escape(queue)}"


def own_queue(app: str, purpose: str) -> str:
    """Return the name of one of our own task queues. No user's queue can collide with it."""
    return f"{escape(app)}/@{purpose}"


def unpolled_queue(app: str) -> str:
    """Return the task queue for activities and workflows that are never meant to run.

    We store those as locks and as markers, such as the one that says a dead job was removed.
    """
    return own_queue(app, "marks")
