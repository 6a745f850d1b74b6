"""The worker's health endpoint.

It is served by a thread of its own, so that it can tell when the supervisor's loop is stuck.
"""

import threading
import time
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from nextcall.base.errors import InvalidError

# The loop turns several times a second, and Temporal is asked something every second.
_SILENCE = 10.0


@dataclass(frozen=True)
class Health:
    """The worker's condition at the last turn of its loop. Times are by the monotonic clock."""

    at: float
    server_answered_at: float = 0
    is_polling: bool = False
    has_job_process: bool = False
    is_stopping: bool = False

    def why_not_live(self, now: float) -> str | None:
        """Return what is wrong, if only a restart can mend it."""
        if now > self.at + _SILENCE:
            return f"the supervisor's loop has been stuck for {now - self.at:.0f} s"
        return None

    def why_not_ready(self, now: float) -> str | None:
        """Return why the worker takes no work at present."""
        if why := self.why_not_live(now):
            return why
        if self.is_stopping:
            return "the worker is stopping"
        if now > self.server_answered_at + _SILENCE:
            return "Temporal does not answer"
        if not self.has_job_process:
            return "no job process is ready"
        return None if self.is_polling else "the worker is starting"


class HealthServer(ThreadingHTTPServer):
    """Answers `/live` and `/ready` from `health`, which the supervisor keeps up to date."""

    def __init__(self, address: str) -> None:
        self.health = Health(time.monotonic())
        host, _, port = address.rpartition(":")
        try:
            super().__init__((host or "127.0.0.1", int(port)), _Handler)
        except (OSError, ValueError, OverflowError) as error:
            raise InvalidError(
                f"cannot serve --health on {address!r}: {error}; "
                "write a free address like 127.0.0.1:9465"
            ) from None
        threading.Thread(target=self.serve_forever, name="nextcall-health", daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: HealthServer
    # A client that sends nothing must not keep its thread.
    timeout = 5

    def do_GET(self) -> None:
        health = self.server.health
        check = {"/live": health.why_not_live, "/ready": health.why_not_ready}.get(self.path)
        if check is None:
            self._answer(HTTPStatus.NOT_FOUND, "ask for /live or /ready")
        elif why := check(time.monotonic()):
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, why)
        else:
            self._answer(HTTPStatus.OK, "ok")

    def _answer(self, status: HTTPStatus, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(f"{text}\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        """Probes come every few seconds, and would fill the log."""
