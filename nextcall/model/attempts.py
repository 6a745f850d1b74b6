"""Our own count of a job's attempts. Temporal's count also includes deploys and waits."""

from dataclasses import dataclass, replace

from nextcall.model.entries import Trouble, describe_losses
from nextcall.model.limits import MOST_LOSSES, SUSPICIOUS_LOSSES
from nextcall.model.options import Settings
from nextcall.model.outcomes import Outcome, backoff, wait_unspent

_LONGEST_WAIT_AFTER_A_LOSS = 60.0


@dataclass(slots=True)
class Attempts:
    spent: int = 0
    # How many times in a row it was put back without a run of its own.
    waits: int = 0
    # How many times in a row the whole worker that held it was lost.
    losses: int = 0
    # It may have hung or crashed a job process, so it gets a process to itself.
    isolated: bool = False
    retry_at: float | None = None
    first_run: float | None = None
    last_run: float | None = None
    error: str | None = None
    trouble: Trouble | None = None

    @property
    def needs_isolation(self) -> bool:
        return self.isolated or self.losses >= SUSPICIOUS_LOSSES

    def put_back(self, outcome: Outcome, now: float, chance: float) -> "Attempts":
        """The count after an outcome that is not the job's own. Nothing is spent."""
        return replace(
            self,
            waits=self.waits + 1,
            isolated=self.isolated or outcome.isolate,
            retry_at=now + wait_unspent(outcome, 0, self.waits, chance),
            error=outcome.error or self.error,
            trouble="unknown" if outcome.ending == "unknown" else self.trouble,
        )

    def after_failure(
        self, outcome: Outcome, settings: Settings, now: float, chance: float
    ) -> "Attempts":
        """The count after the job failed or asked for a retry. With no `retry_at`, it is dead."""
        started = now - outcome.seconds
        new = Attempts(
            spent=self.spent,
            isolated=self.isolated or outcome.isolate,
            first_run=self.first_run or started,
            last_run=started,
            error=outcome.error or self.error,
            trouble=self.trouble,
        )
        wait = backoff(settings.backoff, self.spent + 1, settings.max_backoff) * (1 - chance / 4)
        if outcome.ending == "retry":
            new.retry_at = now + wait_unspent(outcome, wait, 0, chance)
            return new
        new.spent, new.trouble = self.spent + 1, "failing"
        if outcome.ending == "failed" and new.spent < settings.attempts:
            new.retry_at = now + wait
        return new

    def after_losses(self, count: int, now: float, chance: float) -> "Attempts":
        """The count after `count` more lost workers. With no `retry_at`, the job is dead.

        No attempt is spent, because a machine or the network may have been at fault.
        """
        losses = self.losses + count
        if losses >= MOST_LOSSES:
            error = describe_losses(losses)
            return replace(self, losses=losses, retry_at=None, error=error, trouble="failing")
        if losses < SUSPICIOUS_LOSSES:
            return replace(self, losses=losses, retry_at=now)
        longest = min(2.0 ** (losses - SUSPICIOUS_LOSSES), _LONGEST_WAIT_AFTER_A_LOSS)
        return replace(self, losses=losses, retry_at=now + longest * (1 - chance / 2))
