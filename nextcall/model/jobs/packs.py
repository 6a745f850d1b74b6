"""How a worker sizes its work on a pack: how many jobs run at once, and which it hands on.

A pack's jobs go to job processes in *chunks*. The jobs of one chunk run one after another, in one
of the queue's slots. The jobs that a pack does not keep are stored again, as smaller *parts*.

On a limited queue only a few jobs run each time, and storing all the others again each time would
take quadratic space. So there a pack hands on a small part, and goes back with the rest.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from math import ceil, inf
from typing import TypeVar

_T = TypeVar("_T")

# A pack keeps the jobs that it can start in about this time, so that other workers share the rest.
SLICE = 0.25
# A pack starts no job after this time, so that `remove` takes effect within a second.
LONGEST = 0.6
# A pack is split into this many parts at most.
MOST_PARTS = 32
# A chunk holds this many jobs at most.
CHUNK_JOBS = 1000

# Jobs that are quicker than this are bound by the interpreter, and more threads only slow them.
_QUICK = 0.001
# A chunk should take about this long, which makes the cost of sending it small.
_CHUNK = 0.02

# On a limited queue, a pack hands on a part this often, and each is this many times as large as the
# one before. So a job is stored again at most a logarithmic number of times.
_BETWEEN_PARTS = 1.0
_GROWTH = 2
# The first runs of a name also pay for imports and caches, so they get this long to speed up.
_WARM_UP = 0.1

# The pace is the median of this many runs.
_SAMPLES = 32
# A trial with one thread is made at most this often, and takes this long to show in the runs.
_BETWEEN_TRIALS = 2.0
_TRIAL_TAKES_EFFECT = 0.06


@dataclass
class Pace:
    """How long the jobs of one name have been taking in this worker."""

    seconds: float | None = None
    _latest: deque[float] = field(default_factory=lambda: deque(maxlen=_SAMPLES))
    _last_trial: float = -inf

    def is_warming_up(self, elapsed: float) -> bool:
        """Whether it is too early to split a pack that has been running for `elapsed`."""
        return len(self._latest) < _SAMPLES and elapsed < _WARM_UP

    def fit_in_a_chunk(self, jobs: int) -> bool:
        return self.seconds is not None and jobs * max(self.seconds, _QUICK / 10) <= _CHUNK

    def record(self, durations: Sequence[float], now: float) -> None:
        """Update the pace to the median of the latest runs.

        Quick jobs look slow while many threads compete for the interpreter. So if any run was
        quick, we now and then assume that all are, and measure again with one thread.
        """
        if not durations or now < self._last_trial + _TRIAL_TAKES_EFFECT:
            return
        self._latest.extend(durations[-_SAMPLES:])
        ordered = sorted(self._latest)
        self.seconds = ordered[len(ordered) // 2]
        if ordered[0] < _QUICK <= self.seconds and now > self._last_trial + _BETWEEN_TRIALS:
            self.seconds, self._last_trial = ordered[0], now
            self._latest.extend([self.seconds] * _SAMPLES)


@dataclass(frozen=True)
class Sizing:
    """The sizing rules, for one pack at one moment."""

    # How long one job takes, or None until one has ended.
    pace: float | None
    # The worker and the queue's limits allow this many runs at once.
    slots: int
    processes: int
    # The queue allows this many starts a second.
    rate: float = inf

    @property
    def is_quick(self) -> bool:
        return self.pace is not None and self.pace < _QUICK

    @property
    def is_rate_bound(self) -> bool:
        """Whether the queue's rate allows fewer starts than the slots could take."""
        return self.rate < self.slots / max(self.pace or 0, _QUICK / 100)

    @property
    def longest(self) -> float:
        """For how long the pack may start jobs.

        It gets longer under a rate, because it shares the starts with other workers' packs.
        """
        return 2 * LONGEST if self.is_rate_bound else LONGEST

    @property
    def slow_after(self) -> float:
        """A job that has run for this long is holding up its chunk."""
        return _CHUNK / 8 if self.pace is None else 2 * _CHUNK

    def next_look(self, elapsed: float) -> float:
        """Return how soon to check on the pack again.

        That is very soon while the pace is unknown, and seldom once only slow jobs are left.
        """
        if self.pace is None and elapsed < _CHUNK:
            return _CHUNK / 4
        return _CHUNK if elapsed < 1 else 5 * _CHUNK

    def chunks_at_once(self, held_up: int) -> int:
        """Return how many chunks should run at once, while slow jobs hold up `held_up` of them."""
        if self.pace is None:
            return self.slots if held_up else 1
        return min(self.slots, self.processes + 2 * held_up) if self.is_quick else self.slots

    def chunk_size(self, waiting: int, at_once: int) -> int:
        """Return how many of the waiting jobs go into the next chunk."""
        if self.pace is None:
            return 1
        in_time = int(_CHUNK / max(self.pace, _CHUNK / CHUNK_JOBS))
        return max(1, min(in_time, ceil(waiting / at_once)))

    def demand(self, waiting: int, running: int, elapsed: float) -> int:
        """Return how many slots the pack counts as taking.

        The worker polls only while some are free.
        """
        if self.is_rate_bound and waiting:
            # The starts that this worker has reserved are wasted if the next pack comes late.
            is_nearly_over = waiting < self.rate * SLICE or elapsed > self.longest - SLICE
            return ceil(self.slots / 2) if is_nearly_over else self.slots
        ends_soon = self.pace is not None and self.pace < SLICE / 2 and elapsed < 1
        if not ends_soon:
            return max(1, min(waiting + running, self.slots))
        # The next pack should have arrived by the time that the running jobs end. Packs of quick
        # jobs would only take turns at the interpreter, so we poll once the last chunk has begun.
        if self.is_quick:
            return self.slots if waiting else self.slots // 2 + 1
        return max(1, min(waiting, self.slots))

    def jobs_to_keep(self, waiting: int, elapsed: float) -> int:
        """Return how many of the waiting jobs stay in this worker."""
        if elapsed > (SLICE if self.pace is None else self.longest):
            return 0
        if self.pace is None or self.is_quick or waiting <= 1.5 * self._per_slice:
            return waiting
        return int(self._per_slice * max(0, 1 - elapsed / SLICE))

    def is_part_due(self, elapsed: float, parts_so_far: int) -> bool:
        """On a limited queue, the first part must be there by the time that the pack goes back."""
        return elapsed > self.longest - SLICE + parts_so_far * _BETWEEN_PARTS

    def next_part(self, waiting: int, started: int, elapsed: float, earlier_parts: int) -> int:
        """Return the size of the next part on a limited queue, or 0 if all can start in time."""
        if waiting <= started * (self.longest - elapsed) / elapsed:
            return 0
        growth: int = _GROWTH ** min(earlier_parts, 12)
        return min(waiting, 2 * max(started, 1) * growth)

    def part_sizes(self, jobs: int, *, is_limited: bool) -> list[int]:
        """Return the sizes of the parts for the jobs that are handed on.

        `is_limited` says that the queue's limits, and not this worker, hold the jobs back.
        """
        if self.is_quick or is_limited:
            # More parts would cost more writes, and would finish no sooner.
            return [jobs]
        if self.pace is None or self.pace >= SLICE:
            return shrinking_sizes(jobs, most=1, least=1)
        least = max(self.slots, self._per_slice // 3)
        return shrinking_sizes(jobs, most=self._per_slice, least=least)

    @property
    def _per_slice(self) -> int:
        """How many jobs this worker gets through in one slice."""
        return int(self.slots * SLICE / max(self.pace or SLICE, _QUICK))


def shrinking_sizes(jobs: int, *, most: int, least: int) -> list[int]:
    """Return sizes that add up to `jobs`.

    They shrink towards the end, so that workers finish together.
    """
    least = max(least, ceil(jobs / MOST_PARTS))
    sizes = []
    while jobs:
        sizes.append(min(jobs, max(least, min(most, jobs // 3))))
        jobs -= sizes[-1]
    return sizes


def divide(items: list[_T], sizes: Sequence[int]) -> list[list[_T]]:
    return [items[end - size : end] for size, end in zip(sizes, accumulate(sizes), strict=True)]
