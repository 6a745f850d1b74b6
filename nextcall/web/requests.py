"""The jobs that one request holds back until its response is sent."""

from collections.abc import Iterator
from contextlib import contextmanager

from nextcall.app import App
from nextcall.declaring.registry import Registry
from nextcall.facade.verbs import collecting
from nextcall.model.jobs.record import JobRecord
from nextcall.web.pool import pool_of

# Any other `ConnectionError`, such as a refusal, comes from a service behind the site. So may
# these, but their type cannot tell us.
_HANG_UPS = (BrokenPipeError, ConnectionAbortedError, ConnectionResetError)


class HeldJobs:
    """Collects one request's jobs, and passes them to the pool when the request ends."""

    def __init__(self, app: App) -> None:
        self.app = app
        self.jobs: list[JobRecord] = []
        self.failed = False
        self._open = True
        self._outer = collecting.get()

    def collect(self, registry: Registry, job: JobRecord) -> bool:
        if registry is not self.app.registry:
            return bool(self._outer and self._outer(registry, job))
        # An asyncio task may outlive its request. Its job then goes to the queue.
        if self._open:
            self.jobs.append(job)
        return self._open

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Collect the `after_response` jobs of the block. If it raises, the request has failed."""
        token = collecting.set(self.collect)
        try:
            yield
        except BaseException as error:
            # A client that hangs up does not undo what the request has done.
            self.failed |= isinstance(error, Exception) and not isinstance(error, _HANG_UPS)
            raise
        finally:
            collecting.reset(token)

    def finish(self) -> None:
        """Hand the jobs to the pool, unless the request failed. A second call does nothing."""
        jobs, self.jobs, self._open = self.jobs, [], False
        if jobs and not self.failed:
            submit = self.app.aio.take_response_jobs or pool_of(self.app).submit
            submit(jobs)
