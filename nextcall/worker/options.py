"""What an operator tells a worker."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class WorkerOptions:
    # The queues to serve. None named means all that the app declares.
    queues: Sequence[str]
    # How many runs go at once on each queue, over all job processes.
    concurrency: int
    processes: int
    # In bytes, for each job process.
    max_memory: int | None
    grace: float
    time_limit: float | None
    drain: bool
    # The address on which to serve Prometheus figures.
    metrics: str | None
