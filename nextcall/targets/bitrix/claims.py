"""Keeps our claim on a row for as long as its run goes on, and no longer.

The PHP process that runs the agent claims the row, and releases it with the result. It can do
nothing while the agent runs, or once it was killed. So we renew the claim from here, and a second
PHP process, the guard, releases the row after a failure. The guard boots the site only then.

The guard reads lines from a pipe, which the running process and we both hold open. That process
writes `claimed TIME`, and `settled` once it has a result. We write `renewed TIME`, and `ended`. If
we are killed, the pipe closes once the run has died too, which counts as `ended`.
"""

import os
import subprocess
import threading
import time
from contextlib import suppress
from typing import Self

from nextcall.base.log import log
from nextcall.base.processes import start_apart
from nextcall.targets.bitrix.site import Site
from nextcall.targets.secrets import TargetError

# In seconds. A claim lasts as long as one of Bitrix's own.
CLAIM_FOR = 600
RENEW_EVERY = 60
_PATIENCE = 30


class Claim:
    """Our claim on one row of `b_agent`, as a context manager around the row's run."""

    def __init__(self, site: Site, row: int) -> None:
        self._site = site
        self._row = row
        self._renewed_at = self._tried_at = time.monotonic()

    def __enter__(self) -> Self:
        try:
            # The guard must outlive the run's programs, and a worker that is killed.
            self._guard = start_apart(
                self._site.command,
                cwd=self._site.root,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        except OSError as error:
            raise TargetError(f"cannot use {error.filename}: {error.strerror}") from None
        self._tell_guard(self._site.request_line({"action": "guard", "row": self._row}))
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._tell_guard("ended\n")
        assert self._guard.stdin
        self._guard.stdin.close()
        reaper = threading.Thread(target=self._guard.wait, daemon=True)
        reaper.start()
        # The retry should find the row free. But a run that was interrupted must end at once.
        if isinstance(error, Exception):
            reaper.join(5)

    @property
    def pipe(self) -> int:
        """The file descriptor that the agent's PHP process inherits."""
        assert self._guard.stdin
        return self._guard.stdin.fileno()

    def _tell_guard(self, line: str) -> None:
        # A guard that has read `settled` is gone.
        with suppress(BrokenPipeError):
            os.write(self.pipe, line.encode())

    def keep(self) -> None:
        """Renew the claim if it is time to.

        Call this often during the run. If renewing keeps failing, it raises before the claim would
        lapse.
        """
        if time.monotonic() < self._tried_at + RENEW_EVERY:
            return
        self._tried_at = time.monotonic()
        try:
            request = {"action": "renew", "row": self._row, "seconds": CLAIM_FOR}
            answer = self._site.ask(request, while_waiting=self._check_patience)
        except TargetError as error:
            why = f"cannot renew the claim on row {self._row} of b_agent: {error}"
            if time.monotonic() > self._renewed_at + CLAIM_FOR - 2 * RENEW_EVERY:
                raise TargetError(
                    f"the run was ended before Bitrix could repeat it: {why}"
                ) from None
            log.warning("%s", why)
            return
        self._renewed_at = self._tried_at
        self._tell_guard(f"renewed {answer['until']}\n")

    def _check_patience(self) -> None:
        if time.monotonic() > self._tried_at + _PATIENCE:
            raise TargetError(f"the site did not answer in {_PATIENCE} s")
