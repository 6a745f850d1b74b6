"""A Bitrix site's PHP agents as nextcall agents."""

import json
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nextcall.model import ids
from nextcall.model.calls import Call
from nextcall.model.current import current
from nextcall.model.declarations import Declaration, Declared, Registry
from nextcall.model.errors import InvalidError
from nextcall.model.options import Options
from nextcall.model.outcomes import Fatal
from nextcall.targets.commands import ending, execute
from nextcall.targets.secrets import Secrets, TargetError

_RUNNER = Path(__file__).with_name("runner.php")


def fold(name: str) -> str:
    """PHP's names ignore ASCII case and a leading backslash."""
    return name.lstrip("\\").encode().lower().decode()


@dataclass
class Site:
    registry: Registry
    root: str
    php: list[str]
    # Names, or beginnings of names with a `*` after them.
    agents: list[str]
    site_id: str | None
    options: Options
    _known: dict[str, Declared] = field(default_factory=dict)

    def find(self, name: str) -> Declared | None:
        """A Python agent under the name takes over from the PHP one."""
        folded = fold(name)
        for spelt, declared in self.registry.functions.items():
            if declared.kind == "agent" and fold(spelt) == folded:
                return declared
        if folded not in self._known:
            for allowed in self.agents:
                if fold(allowed) == folded:
                    return self._declare(allowed.lstrip("\\"))
            if any(a.endswith("*") and folded.startswith(fold(a[:-1])) for a in self.agents):
                return self._declare(name.lstrip("\\"))
        return self._known.get(folded)

    def _declare(self, name: str) -> Declared:
        def php_agent(*args: Any) -> Call | None:
            return self._run(name, args)

        php_agent.__module__ = __name__
        declared = Declaration("agent", php_agent, {"name": name, **self.options})
        return self._known.setdefault(fold(name), declared)

    def _run(self, name: str, args: tuple[Any, ...]) -> Call | None:
        run = current()
        interval = round(run.interval)
        # The answer comes in a file, since agents print and `die()` exits with 0.
        with tempfile.TemporaryDirectory(prefix="nextcall-") as folder:
            path = Path(folder, "answer.json")
            request = {
                "root": self.root,
                "site": self.site_id,
                "module": ids.of(run.id).group if run.id else None,
                "name": name,
                "args": args,
                "interval": interval,
                "answer": str(path),
            }
            command = [*self.php, "-d", "short_open_tag=1", str(_RUNNER)]
            status, output = execute(command, self.root, os.environ, json.dumps(request))
            answer = json.loads(path.read_bytes()) if path.exists() else {}
        if "error" in answer:
            raise TargetError(answer["error"])
        if "next" not in answer:
            said = Secrets().tail(output) or "no output"
            raise TargetError(f"PHP stopped before the agent returned ({ending(status)}): {said}")
        if answer["next"] == "":
            return None
        following = self._parse(answer["next"])
        # Bitrix's 0 means "at the next page hit", which must not become a busy loop.
        if answer["period"] != interval or run.interval < 1:
            return following.after(max(1, answer["period"]))
        return following

    def _parse(self, text: str) -> Call:
        from nextcall.targets import php

        try:
            data = php.parse_call(text)
        except InvalidError as error:
            raise Fatal(f"the agent returned text that cannot be run: {error}") from None
        found = self.find(data.name)
        if found is None:
            raise Fatal(f"the agent returned a call of {data.name}, which [bitrix] agents lacks")
        return Call(found.name, *data.args)
