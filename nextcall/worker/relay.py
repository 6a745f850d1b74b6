"""The thread that sends what a web process left in the outbox."""

import threading
import time

from nextcall.base.log import log
from nextcall.outbox.protocols import Relayed
from nextcall.worker.state import WorkerState

_INTERVAL = 2.0


class Relay:
    def __init__(self, outbox: Relayed, worker: WorkerState) -> None:
        self.has_made_a_pass = False
        self._outbox = outbox
        self._worker = worker
        threading.Thread(target=self._serve, name="nextcall-relay", daemon=True).start()

    def _serve(self) -> None:
        # A new row is normally sent by its own commit, so the relay skips it. The first pass sends
        # every row, because a `--drain` worker may exit before a second pass.
        older_than = 0.0
        while not self._worker.is_stopping:
            try:
                self._outbox.relay(older_than)
                older_than = _INTERVAL
            except Exception as error:
                log.warning("cannot relay the outbox: %s", error)
            if not self.has_made_a_pass:
                self._worker.stay_for(1)
                self.has_made_a_pass = True
            time.sleep(_INTERVAL)
