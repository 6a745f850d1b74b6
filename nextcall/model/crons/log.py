"""What each firing of a cron job passes on to the next, so that skipped ones can be counted.

The worker knows of the firings that it skips itself. Those that the server drops show only as a
gap between two firings, and in the schedule's counters.
"""

from dataclasses import dataclass, field, replace

# The reasons for a skipped firing, as users see them.
OVERLAPPED = "the previous run was still going"
MISSED = "it was missed"
HELD_UP = "it was missed, while the queue was paused or had no free worker"
SUPERSEDED = "a later firing stands for it"
PAUSED = "it was paused or removed, or the reason was not kept"
OVERFLOWED = "over 1,000 firings were waiting"

# `status` reports a cron job after this many skipped firings in a row, or after this many runs in a
# row that each followed a skipped firing.
SKIPS_TO_REPORT = 3

# For each reason, the number of firings that the server has dropped for it.
Drops = dict[str, int]


@dataclass(slots=True)
class FiringLog:
    """One firing, together with the schedule's counts up to it."""

    # The time that this firing was for, when a worker began it, and when it ended.
    at: float = 0
    began_at: float = 0
    ended_at: float = 0
    # Why the firing was skipped, if it was.
    reason: str | None = None
    # The firings that the server dropped just before this one, and the time of the first of them.
    gap: Drops = field(default_factory=dict)
    gap_at: float = 0
    # The remaining fields cover the schedule's whole life. `scheduled_at` is the time of its latest
    # firing that did not come from `run_now`.
    scheduled_at: float | None = None
    # None if some firing kept no log, because only the server then knows the count.
    runs: int | None = 0
    skipped_by_workers: int = 0
    dropped: Drops = field(default_factory=dict)
    skipped_in_a_row: int = 0
    runs_after_a_skip: int = 0

    @property
    def skipped(self) -> int:
        return self.skipped_by_workers + sum(self.dropped.values())

    def dropped_since(self, totals: Drops) -> Drops:
        """Return the part of the server's counts that no firing has logged yet."""
        more = {reason: count - self.dropped.get(reason, 0) for reason, count in totals.items()}
        return {reason: count for reason, count in more.items() if count > 0}

    def explain(self, drops: Drops, times: list[float]) -> Drops:
        """Correct the reasons of the firings that were dropped at `times`.

        The server counts a firing as overlapped even if the one before it was only waiting for a
        worker. We report those as held up.
        """
        overlapped = drops.get(OVERLAPPED, 0)
        held_up = min(overlapped, sum(at < self.began_at for at in times))
        explained = {HELD_UP: held_up, **drops, OVERLAPPED: overlapped - held_up}
        return {reason: count for reason, count in explained.items() if count}

    def keeps_skipping(self, dropped_since: Drops) -> bool:
        """Whether so many firings have been skipped lately that `status` should report it."""
        in_a_row = self.skipped_in_a_row + _count_reportable(dropped_since)
        return max(in_a_row, self.runs_after_a_skip + bool(in_a_row)) >= SKIPS_TO_REPORT

    def begin_next(self, at: float, gap_times: list[float], totals: Drops) -> "FiringLog":
        """Start the next firing's log. `gap_times` are the times of the firings that never came."""
        gap, room = {}, len(gap_times)
        for reason, count in self.dropped_since(totals).items():
            if room:  # Any further ones were dropped after this firing, and belong to the next gap.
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
            skipped_in_a_row=self.skipped_in_a_row + _count_reportable(gap),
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


def _count_reportable(drops: Drops) -> int:
    """Count the dropped firings that `status` should report.

    Those that were held up are left out. That trouble ends once a worker comes, and until then
    `status` reports the cron job as overdue.
    """
    return sum(count for reason, count in drops.items() if reason != HELD_UP)
