"""Boots a Bitrix site in a new PHP process, and has `runner.php` carry out one request."""

import json
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nextcall.base.log import log
from nextcall.declaring.current import current
from nextcall.targets.commands import ending, excerpt, execute
from nextcall.targets.secrets import Secrets, TargetError

_RUNNER = Path(__file__).with_name("runner.php")

Message = dict[str, Any]


@dataclass(frozen=True)
class Site:
    root: str
    php: list[str]
    site_id: str | None

    @property
    def command(self) -> list[str]:
        return [*self.php, "-d", "short_open_tag=1", str(_RUNNER)]

    def addressed(self, request: Message) -> Message:
        return {"root": self.root, "site": self.site_id, **request}

    def ask(
        self,
        request: Message,
        *,
        pass_fds: Sequence[int] = (),
        while_waiting: Callable[[], None] | None = None,
    ) -> Message:
        """Return the runner's result. Whatever kept PHP from giving one is a `TargetError`.

        A request that runs an agent has its `name`.
        """
        # The answer comes in a file, since agents print and `die()` exits with 0.
        with tempfile.TemporaryDirectory(prefix="nextcall-") as folder:
            path = Path(folder, "answer.json")
            status, output = execute(
                self.command,
                self.root,
                os.environ,
                json.dumps(self.addressed({**request, "answer": str(path)})),
                pass_fds=pass_fds,
                while_waiting=while_waiting,
            )
            answer: Message = json.loads(path.read_bytes()) if path.exists() else {}
        secrets = Secrets()
        secrets.hide_by_name(os.environ)
        error = answer.get("error", "")
        if not error and (status or "result" not in answer):
            said = excerpt(output, secrets) or "no output"
            error = f"PHP stopped before it had finished ({ending(status)}): {said}"
        elif "name" in request and output.strip():
            log.info("%s printed: %s", request["name"], secrets.tail(output))
        if "result" not in answer:
            raise TargetError(secrets.masked(error))
        if "name" in request and error:
            # Bitrix would not repeat the agent for this, so neither do we.
            why = f"it succeeded, but its background jobs may be lost: {secrets.head(error)}"
            current().late_error = why
        return dict(answer["result"])
