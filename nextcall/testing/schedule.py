"""Simulates a Temporal Schedule on the virtual clock. `Firing` decides which firings run."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from nextcall.model import ids
from nextcall.model.crons.crontimes import next_times
from nextcall.model.crons.firings import Firing, FiringEnded, Step
from nextcall.model.crons.log import OVERLAPPED, Drops, FiringLog
from nextcall.model.crons.record import CronRecord
from nextcall.model.jobs.attempts import Attempts


@dataclass(eq=False)
class OpenFiring:
    """A firing that has not ended. On a server, this is its workflow."""

    firing: Firing
    run_id: str = field(default_factory=ids.token)
    attempts: Attempts = field(default_factory=Attempts)
    is_new: bool = True

    @property
    def due(self) -> float:
        return self.attempts.retry_at or self.firing.at

    def step(self, cron: CronRecord) -> Step:
        return self.firing.step(cron, has_run=self.attempts.first_run is not None)


@dataclass
class Schedule:
    cron: CronRecord
    times: Iterator[datetime] = field(default_factory=lambda: iter(()))
    next: float | None = None
    # The firings that have not ended, oldest first.
    open: list[OpenFiring] = field(default_factory=list)
    # How the last run ended.
    last: FiringEnded | None = None
    runs: int = 0
    log: FiringLog = field(default_factory=FiringLog)
    # The number of firings that `overlap="skip"` has dropped.
    overlapped: int = 0

    def fire_after(self, now: float) -> None:
        """Work out the firings anew, beginning with the first one after `now`."""
        settings = self.cron.options.settings
        self.times = next_times(settings.cron, settings.tz, datetime.fromtimestamp(now, UTC))
        self.find_next_firing()

    def find_next_firing(self) -> None:
        self.next = upcoming.timestamp() if (upcoming := next(self.times, None)) else None

    def fire(self, at: float) -> bool:
        """Start a firing. Return False if it is dropped, because the last one is still open."""
        return self._start_unless_skipped(at, self.cron.server_overlap)

    def _start_unless_skipped(self, at: float, overlap: str) -> bool:
        if self.open and overlap == "skip":
            self.overlapped += 1
            return False
        self._start(at, at)
        return True

    def trigger(self, now: float, at: float | None) -> None:
        """Start a run for `run_now`, which goes by `overlap` whatever `missed` is."""
        if at is None:
            self._start_unless_skipped(now, self.cron.options.settings.overlap)
            return
        second = self.cron.time_to_trigger(at)
        if self.cron.server_overlap == "allow" and second in (one.firing.at for one in self.open):
            raise self.cron.already_running()
        self._start(second, now)

    def _start(self, at: float, now: float) -> None:
        self.open.append(OpenFiring(Firing(cron=self.cron, at=at, started=now, busy=(0, 0))))

    @property
    def drops(self) -> Drops:
        return {OVERLAPPED: self.overlapped}

    def runnable(self) -> list[OpenFiring]:
        started = self.open if self.cron.server_overlap == "allow" else self.open[:1]
        return [one for one in started if one.step(self.cron) != "wait"]

    @property
    def next_firing(self) -> float | None:
        return self.next if self.cron.paused_at is None else None

    @property
    def due(self) -> float | None:
        firing = [] if self.next_firing is None else [self.next_firing]
        return min([*firing, *(one.due for one in self.runnable())], default=None)
