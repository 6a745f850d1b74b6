"""Boots a Bitrix site in a new PHP process, and has `runner.php` carry out one request."""

import json
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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

    def request_line(self, request: Message) -> str:
        return json.dumps({"root": self.root, "site": self.site_id, **request}) + "\n"

    def ask(
        self,
        request: Message,
        *,
        pass_fds: Sequence[int] = (),
        while_waiting: Callable[[], None] | None = None,
    ) -> Message:
        """Return the runner's answer. Whatever went wrong in PHP is raised as a `TargetError`."""
        # The answer comes in a file, since agents print and `die()` exits with 0.
        with tempfile.TemporaryDirectory(prefix="nextcall-") as folder:
            path = Path(folder, "answer.json")
            status, output = execute(
                self.command,
                self.root,
                os.environ,
                self.request_line({**request, "answer": str(path)}),
                pass_fds=pass_fds,
                while_waiting=while_waiting,
            )
            answer: Message = json.loads(path.read_bytes()) if path.exists() else {}
        if "error" in answer:
            raise TargetError(answer["error"])
        if not answer:
            said = excerpt(output, Secrets()) or "no output"
            raise TargetError(f"PHP stopped before it had finished ({ending(status)}): {said}")
        return answer
