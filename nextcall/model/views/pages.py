"""The order in which `list` returns entries, and one page of them."""

from collections.abc import Iterable
from dataclasses import dataclass

from nextcall.base.errors import InvalidError
from nextcall.base.text import one_line
from nextcall.model import ids
from nextcall.model.options import whole
from nextcall.model.views.entries import Entry

_LONGEST_PAGE = 1_000_000


@dataclass(frozen=True)
class Page:
    limit: int | None
    # The entry with this id need not exist any more.
    after: str | None

    @classmethod
    def of(cls, limit: object, after: object) -> "Page":
        if after is not None and not (isinstance(after, str) and ids.parse(after)):
            shown = one_line(after, 100) if isinstance(after, str) else type(after).__name__
            raise InvalidError(f"after= takes the id of the last entry that you got, not {shown!r}")
        return cls(None if limit is None else whole(1, _LONGEST_PAGE)(limit, "limit"), after)

    def of_entries(self, entries: Iterable[Entry]) -> list[Entry]:
        # A job is found twice if its pack has stored it in a part, but has not yet recorded that.
        by_order = {_order(entry.id): entry for entry in entries}
        start = _order(self.after or "")
        return [by_order[key] for key in sorted(by_order) if key > start][: self.limit]


def _order(id: str) -> tuple[str, int, str]:
    """Jobs that were added together come in the order of their places."""
    root, _, place = id.rpartition(".")
    is_place = place.isascii() and place.isdigit()
    return (root, int(place), id) if is_place else (id, -1, id)
