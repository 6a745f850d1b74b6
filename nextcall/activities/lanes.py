"""The threads of one queue. They pull runs themselves, since a hop for each job is slow."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from nextcall.activities.run import Run


@dataclass(eq=False)
class Work:
    """The runs of one activity."""

    waiting: deque[Run]
    # Called from a lane when nothing is left to wait for.
    on_idle: Callable[[], object]
    # An agent's next step, if it is due at once. Called on the lane that ran the last.
    then: Callable[[Run], Run | None] | None = None
    # How many may run at once.
    width: int = 0
    running: set[Run] = field(default_factory=set)
    done: list[Run] = field(default_factory=list)


class Lanes:
    def __init__(self, size: int, name: str) -> None:
        self.size = size
        self._name = name
        self._works: deque[Work] = deque()
        self._lock = threading.Lock()
        self._wake = threading.Condition(self._lock)
        self._threads = 0
        self._idle = 0

    def offer(self, work: Work, width: int) -> None:
        """Let up to `width` of its runs go at once."""
        with self._lock:
            work.width = width
            if work not in self._works:
                self._works.appendleft(work)
            wanted = min(len(work.waiting), width - len(work.running))
            woken = max(0, min(wanted, self._idle))
            self._idle -= woken
            self._wake.notify(woken)
            new = max(0, min(wanted - woken, self.size - self._threads))
            self._threads += new
        for _ in range(new):
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def withdraw(self, work: Work, keep: int = 0) -> list[Run]:
        """Take back the runs that have not begun, but for the first `keep`."""
        with self._lock:
            return [work.waiting.pop() for _ in range(len(work.waiting) - keep)][::-1]

    def snapshot(self, work: Work) -> tuple[list[Run], int]:
        """Its runs in progress, and how many wait."""
        with self._lock:
            return list(work.running), len(work.waiting)

    def collect(self, work: Work) -> list[Run]:
        with self._lock:
            done, work.done = work.done, []
        return done

    def close(self, work: Work) -> None:
        with self._lock:
            if work in self._works:
                self._works.remove(work)

    def _serve(self) -> None:
        with self._lock:
            work, run = self._take()
        while True:
            run.execute()
            following = work.then(run) if work.then else None
            with self._lock:
                work.running.remove(run)
                work.done.append(run)
                if following:
                    work.done.clear()
                    work.waiting.append(following)
                if not work.running and not work.waiting:
                    work.on_idle()
                work, run = self._take()

    def _take(self) -> tuple[Work, Run]:
        """The activities take turns, so a pack does not keep a lone job waiting."""
        while True:
            for _ in range(len(self._works)):
                work = self._works[0]
                self._works.rotate(-1)
                if work.waiting and len(work.running) < work.width:
                    run = work.waiting.popleft()
                    work.running.add(run)
                    return work, run
            self._idle += 1
            self._wake.wait()
