"""What an operator tells a worker."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class WorkerOptions:
    # The queues to serve. If it is empty, the worker serves all that the app declares.
    queues: Sequence[str]
    # This many runs go at once on each queue, over all job processes.
    concurrency: int
    processes: int
    # In bytes, for each job process.
    max_memory: int | None
    grace: float
    time_limit: float | None
    drain: bool
    # Prometheus metrics are served on this address.
    metrics: str | None
    # The health endpoint is served on this one.
    health: str | None
