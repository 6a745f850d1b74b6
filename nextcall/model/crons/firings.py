"""One firing of a cron job: whether it runs, and how it ends.

The worker and the test clock both take these steps.
"""

from dataclasses import dataclass, replace
from typing import Literal

from nextcall.model.crons.log import MISSED, OVERLAPPED, SUPERSEDED, Drops, FiringLog
from nextcall.model.crons.record import CronRecord
from nextcall.model.jobs.attempts import Attempts
from nextcall.model.jobs.decisions import Decision, after_job
from nextcall.model.jobs.heartbeats import Ended
from nextcall.model.options import Settings
from nextcall.model.outcomes import Outcome

# A firing that starts more than this many seconds late counts as missed.
PUNCTUAL = 60.0
# If the server starts a firing later than this, we assume an outage and not a backlog.
_LONGEST_START = 3600.0

Step = Literal["run", "wait", "drop"]


@dataclass(slots=True, kw_only=True)
class FiringEnded(Ended):
    """The result of a firing's workflow, which its Schedule passes on to the next one."""

    ran: bool = True
    # The schedule's runs kept it busy between these two times.
    busy: tuple[float, float] = (0, 0)
    # The schedule's firings so far that did not run.
    skipped: int = 0
    # A firing that a worker of format 1 handled has no log.
    log: FiringLog | None = None


@dataclass(slots=True, kw_only=True)
class Firing:
    """What a cron job's workflow hands to the worker."""

    v: Literal[1] = 1
    kind: Literal["firing"] = "firing"
    cron: CronRecord
    # The time that the firing is for, and the time at which the server started its workflow.
    at: float
    started: float
    # The schedule's earlier runs kept it busy between these two times.
    busy: tuple[float, float]
    # The previous firing's log. It is empty for the first firing, and None if the previous one kept
    # no log.
    previous: FiringLog | None = None

    def reason_to_skip(self, now: float) -> str | None:
        """Return why `overlap` or `missed` drops this firing, or None if it should run.

        Call this only once, when a worker first gets the firing. `SUPERSEDED` goes by the
        firing's own expression, so the caller must check that a later firing has really come.
        """
        cron, settings = self.cron, self.cron.options.settings
        if not cron.is_firing(self.at):
            return None
        if self._overlapped and settings.overlap != "allow":
            return OVERLAPPED if settings.overlap == "skip" else None
        if settings.missed == "skip" and self._was_missed(now):
            return MISSED
        # With overlap="skip" the server has dropped the later firings, so this one stands for them.
        if settings.missed == "once" and settings.overlap != "skip":
            later = cron.times(self.at, 1)
            if later and later[0] + settings.jitter <= now:
                return SUPERSEDED
        return None

    def _was_missed(self, now: float) -> bool:
        """Whether the firing is too late to run.

        The server starts only so many firings a second, and that delay does not count. The server
        itself drops the firings that it missed while it was down.
        """
        waited_behind_another = self.previous is None or self.previous.ended_at > self.at
        if waited_behind_another or self.started - self.at > _LONGEST_START:
            return now - self.at > PUNCTUAL + self.cron.options.settings.jitter
        return now - self.started > PUNCTUAL

    @property
    def may_follow_a_gap(self) -> bool:
        """Whether the server may have dropped firings since the last one.

        Only then is it worth reading the server's counts.
        """
        return self.previous is None or bool(self._gap_times(1))

    def _begin_log(self, totals: Drops) -> FiringLog:
        """Start this firing's log."""
        previous = self.previous or FiringLog(runs=None, dropped=totals)
        gap_times = self._gap_times(sum(previous.dropped_since(totals).values()))
        log = previous.begin_next(self.at, gap_times, totals)
        if self.cron.is_firing(self.at):
            log.scheduled_at = self.at
        return log

    def _gap_times(self, most: int) -> list[float]:
        """Return up to `most` times at which the schedule was due since the previous firing."""
        last = self.previous.scheduled_at if self.previous else None
        return [at for at in self.cron.times(last, most) if at < self.at] if last and most else []

    def step(
        self, latest: CronRecord, *, has_run: bool, was_sent_before_pause: bool = False
    ) -> Step:
        """Decide what to do before an attempt. `latest` is the cron job as it is now.

        A pause drops a firing that has not run yet, and holds back the retries of one that has.
        Only a `run_now` that came after the pause gets through.
        """
        if latest.life != self.cron.life:
            return "drop"
        if latest.paused_at is None:
            return "run"
        came_after_pause = self.started >= latest.paused_at and not was_sent_before_pause
        if came_after_pause and not latest.is_firing(self.at):
            return "run"
        return "wait" if has_run else "drop"

    def after_skip(self, why: str, now: float, totals: Drops) -> FiringEnded:
        """With `may_follow_a_gap`, `totals` must be the server's counts of dropped firings."""
        log = self._begin_log(totals).after_skip(why, now)
        return FiringEnded(ran=False, busy=self.busy, log=log)

    def after_run(
        self, ended: Ended | None, began: float, now: float, totals: Drops
    ) -> FiringEnded:
        """Like `after_skip`. `ended` is None if the firing was dropped by a pause or a removal."""
        # If this firing waited behind another, the two count as one span.
        has_waited = self._overlapped or self._is_a_run_now_that_waited(began)
        busy = (self.busy[0] if has_waited else began), now
        log = self._begin_log(totals)
        if ended is None:
            return FiringEnded(ran=False, busy=busy, log=log)
        return FiringEnded(
            result=ended.result,
            dead=ended.dead,
            heartbeat=ended.heartbeat,
            busy=busy,
            log=log.after_run(began, now),
        )

    def _is_a_run_now_that_waited(self, began: float) -> bool:
        """Whether this is a `run_now` that began right after the last run.

        Its own time cannot tell, since that may be any in the past. A firing that was due between
        the two runs was missed, and must not count as overlapped.
        """
        if self.cron.is_firing(self.at) or began - self.busy[1] >= PUNCTUAL:
            return False
        return all(at > began for at in self.cron.times(self.busy[1], 1))

    @property
    def _overlapped(self) -> bool:
        return self.busy[0] < self.at <= self.busy[1]


def after_cron_run(
    cron: CronRecord,
    before: Attempts,
    outcome: Outcome,
    settings: Settings,
    now: float,
    chance: float,
) -> Decision:
    """Like `after_job`. `Retry` spends no attempt, so it needs an end of its own here."""
    decision = after_job(before, outcome, settings, now, chance)
    if outcome.ending == "retry" and cron.is_blocked_since(decision.attempts.first_run or now, now):
        why = "kept asking for a retry, and blocked its schedule"
        return Decision(
            "dead", replace(decision.attempts, retry_at=None, trouble="failing", error=why)
        )
    return decision
