"""What all the tasks of a worker share."""

import time
from dataclasses import dataclass, field
from math import inf
from typing import Protocol

from nextcall.base.background import BackgroundTasks
from nextcall.client.pause_watcher import PauseWatcher
from nextcall.client.server import Server
from nextcall.client.store import TemporalStore
from nextcall.declaring.registry import Registry
from nextcall.worker.metrics import Metrics
from nextcall.worker.processes.pool import ProcessPool


class Supervised(Protocol):
    def supervise(self, now: float) -> None: ...


@dataclass
class WorkerState:
    registry: Registry
    store: TemporalStore
    processes: ProcessPool
    metrics: Metrics
    # The activities that this worker holds.
    tasks: set[Supervised] = field(default_factory=set)
    # These go on after their task has ended. The worker waits for them before it exits.
    background: BackgroundTasks = field(default_factory=BackgroundTasks)
    # Once the worker is stopping, this is when the grace period ends.
    stop_by: float = inf
    # With `--drain`, the worker does not count as idle before this time.
    busy_until: float = 0

    @property
    def server(self) -> Server:
        return self.store.server

    @property
    def pauses(self) -> PauseWatcher:
        return self.store.pauses

    @property
    def is_stopping(self) -> bool:
        return self.stop_by != inf

    def stay_for(self, seconds: float) -> None:
        self.busy_until = max(self.busy_until, time.monotonic() + seconds)
