"""A command as a job."""

import os
import re
import select
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nextcall.log import log
from nextcall.processes import tethered
from nextcall.targets import webasyst
from nextcall.targets.secrets import Secrets, TargetError

_TAIL = 16 * 1024


def execute(
    arguments: Sequence[str], directory: str, environment: Mapping[str, str], input: str
) -> tuple[int, str]:
    """The exit status and the end of the output. If the run is interrupted, the group is killed."""
    output = b""
    with tempfile.TemporaryFile() as stdin:
        stdin.write(input.encode())
        stdin.seek(0)
        streams: dict[str, Any] = {
            "stdin": stdin,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        try:
            with tethered(arguments, cwd=directory, env=environment, **streams) as process:
                assert process.stdout
                readable = select.poll()
                readable.register(process.stdout)
                # Short waits let a timeout in. What it put in the background may hold the pipe.
                exited = 0
                while exited < 20:
                    exited += process.poll() is not None
                    chunk = os.read(process.stdout.fileno(), 65536) if readable.poll(50) else None
                    output = (output + (chunk or b""))[-_TAIL:]
                    if exited and not chunk:
                        break
                    if chunk == b"":
                        readable.unregister(process.stdout)
        except OSError as error:
            what = "directory" if error.filename == directory else "program"
            raise TargetError(f"cannot use the command's {what}: {error.strerror}") from None
    return process.returncode, output.decode(errors="replace")


@dataclass(frozen=True)
class CommandTarget:
    alias: str
    command: str | list[str]
    directory: str
    shell: str = "/bin/sh"
    environment: dict[str, str] = field(default_factory=dict)
    input: str = ""

    def run(self) -> None:
        secrets = Secrets()
        own = {name: secrets.expand(value) for name, value in self.environment.items()}
        environment = os.environ | own
        if isinstance(self.command, str):
            # The shell expands its own variables, so that a value can never become code.
            arguments = [self.shell, "-c", self.command]
            # A shell quotes the line that it cannot read.
            secrets.hide(line.strip() for line in self.command.splitlines())
            named = re.findall(r"\$\{?([A-Za-z_]\w*)", self.command)
            secrets.hide(environment[name] for name in named if name in environment)
        else:
            arguments = [secrets.expand(word) for word in self.command]
        secrets.hide(value for name, value in environment.items() if _SECRET.search(name))
        directory = os.path.expanduser(secrets.expand(self.directory))
        status, output = execute(arguments, directory, environment, secrets.expand(self.input))
        if status:
            raise TargetError(f"{ending(status)}: {secrets.tail(output) or 'no output'}")
        if webasyst.is_command(" ".join(arguments)) and (
            why := webasyst.failure(output, expect_end=True)
        ):
            raise TargetError(secrets.tail(why))
        if output.strip():
            log.info("%s printed: %s", self.alias, secrets.tail(output))


_SECRET = re.compile(r"SECRET|TOKEN|PASS|CREDENTIAL|_KEY$|_PWD$", re.IGNORECASE)


def ending(status: int) -> str:
    return f"killed by signal {-status}" if status < 0 else f"exit status {status}"
