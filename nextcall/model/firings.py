"""What each firing of a cron job passes on to the next, so that skipped ones can be counted.

The worker knows of the firings that it skips itself. Those that the server drops show only as a
gap between two firings, and in the schedule's counters.
"""

from dataclasses import dataclass, field, replace

OVERLAPPED = "the previous run was still going"
MISSED = "it was missed"
HELD_UP = "it was missed, while the queue was paused or had no free worker"
OVERFLOWED = "over 1,000 firings were waiting"

# `status` reports this many skipped firings in a row, or this many runs that each followed one.
AGAIN_AND_AGAIN = 3

# How many firings the server has dropped, by reason.
Drops = dict[str, int]


@dataclass(slots=True)
class FiringLog:
    # The time that this firing was for, when a worker began with it, and when it ended.
    at: float = 0
    began_at: float = 0
    ended_at: float = 0
    # Why it did not run, if it was skipped.
    reason: str | None = None
    # The server's drops just before this firing, and the time of the first of those.
    gap: Drops = field(default_factory=dict)
    gap_at: float = 0
    # The rest is about the schedule so far. `scheduled_at` leaves out runs by `run_now`.
    scheduled_at: float | None = None
    # None if some firing kept no log, so that only the server knows.
    runs: int | None = 0
    skipped_by_workers: int = 0
    dropped: Drops = field(default_factory=dict)
    skipped_in_a_row: int = 0
    runs_after_a_skip: int = 0

    @property
    def skipped(self) -> int:
        return self.skipped_by_workers + sum(self.dropped.values())

    def dropped_since(self, totals: Drops) -> Drops:
        """The part of the server's counts that no firing has logged yet."""
        more = {reason: count - self.dropped.get(reason, 0) for reason, count in totals.items()}
        return {reason: count for reason, count in more.items() if count > 0}

    def explain(self, drops: Drops, times: list[float]) -> Drops:
        """Drops since this firing, given their times. The server counts two reasons as overlap."""
        overlapped = drops.get(OVERLAPPED, 0)
        held_up = min(overlapped, sum(at < self.began_at for at in times))
        explained = {HELD_UP: held_up, **drops, OVERLAPPED: overlapped - held_up}
        return {reason: count for reason, count in explained.items() if count}

    def keeps_skipping(self, dropped_since: Drops) -> bool:
        in_a_row = self.skipped_in_a_row + _worrying(dropped_since)
        return max(in_a_row, self.runs_after_a_skip + bool(in_a_row)) >= AGAIN_AND_AGAIN

    def begin_next(self, at: float, gap_times: list[float], totals: Drops) -> "FiringLog":
        """The log of the next firing. `gap_times` are those of the firings that never came."""
        gap, room = {}, len(gap_times)
        for reason, count in self.dropped_since(totals).items():
            if room:  # Any others were dropped behind this firing, and belong to the next gap.
                gap[reason] = min(count, room)
                room -= gap[reason]
        dropped = self.dropped | {why: self.dropped.get(why, 0) + n for why, n in gap.items()}
        gap = self.explain(gap, gap_times)
        return replace(
            self,
            at=at,
            reason=None,
            gap=gap,
            gap_at=gap_times[0] if gap else 0,
            dropped=dropped,
            skipped_in_a_row=self.skipped_in_a_row + _worrying(gap),
        )

    def after_skip(self, reason: str, now: float) -> "FiringLog":
        return replace(
            self,
            began_at=now,
            ended_at=now,
            reason=reason,
            skipped_by_workers=self.skipped_by_workers + 1,
            skipped_in_a_row=self.skipped_in_a_row + 1,
        )

    def after_run(self, began: float, now: float) -> "FiringLog":
        return replace(
            self,
            began_at=began,
            ended_at=now,
            runs=None if self.runs is None else self.runs + 1,
            runs_after_a_skip=self.runs_after_a_skip + 1 if self.skipped_in_a_row else 0,
            skipped_in_a_row=0,
        )


def _worrying(drops: Drops) -> int:
    """What was held up is over once a worker has come, and `status` said "overdue" until then."""
    return sum(count for reason, count in drops.items() if reason != HELD_UP)
