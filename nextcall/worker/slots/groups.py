"""The line in which one group's tasks wait for their group's limit or rate, in one worker.

Only the first of them waits in the worker. The others are put back, to make room for other groups.
"""

import asyncio
import time
from dataclasses import dataclass, field

from nextcall.worker.slots.rate import RateLimiter

# The tasks that were put back return at most this far apart.
_LONGEST_GAP = 5.0


@dataclass
class GroupLine:
    limit: int | None
    rate: RateLimiter | None
    # The first task holds this.
    first: asyncio.Lock = field(default_factory=asyncio.Lock)
    used_at: float = 0
    # How long the group's latest turn took.
    _turn_seconds: float = 0.5
    _last_return: float = 0

    def note_turn_ended(self, began: float) -> None:
        self.used_at = time.monotonic()
        self._turn_seconds = self.used_at - began

    def wait_before_return(self, back_off: float) -> float:
        """Return how long a task that is put back should stay away, which is at most its back-off.

        If all went by their back-offs, all might be away when the group may run again. So some
        return one after another, twice as fast as the group can serve them.
        """
        by_limit = self._turn_seconds / self.limit if self.limit else 0
        gap = min(max(by_limit, self.rate.interval if self.rate else 0) / 2, _LONGEST_GAP)
        now = time.monotonic()
        wait = max(self._last_return - now, 0) + gap
        if wait < back_off:
            self._last_return = now + wait
        return min(wait, back_off)
