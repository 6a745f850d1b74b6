"""Follows docs/tutorial.md from top to bottom, and expects the output that the page shows.

The `python` blocks make up shop.py, a `console` block holds commands and their output, and a
`text` block is a part of the worker's log. The `sh` block, which installs nextcall, is not run.
"""

import re
import shlex
import signal

from tests.servers.ports import free_port
from tests.support import ROOT
from tests.waiting import until

PAGE = ROOT / "docs" / "tutorial.md"

# Times, durations and the random parts of ids.
VARYING = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|\d+\.\d+s|\b[0-9a-f]{16}\b")


def normalized(text):
    return " ".join(VARYING.sub("*", text).split())


def appears_in(output, shown):
    """The page writes `...` for what it leaves out."""
    rest = normalized(output)
    for part in map(normalized, shown.split("...")):
        if part not in rest:
            return False
        rest = rest[rest.index(part) + len(part) :]
    return True


class Reader:
    """Does what the page says, in a folder with no app and no Temporal configured."""

    def __init__(self, service):
        self.service, self.dev = service, None
        service.spec, service.env = None, {"TEMPORAL_ADDRESS": "", "COLUMNS": "200"}

    def wait_for_log(self, shown):
        until(lambda: appears_in(self.dev.log(), shown) or self.dev.poll() is not None)
        assert self.dev.poll() is None, self.dev.log()

    def type(self, command, shown):
        match words := shlex.split(command):
            case ["echo", text, ">", name]:
                (self.service.folder / name).write_text(text + "\n")
            case ["nextcall", "dev", *_]:
                ports = ["--port", self.service.server.port, "--ui-port", free_port()]
                self.dev = self.service.spawn("-u", "-m", *words, *ports)
                self.wait_for_log(shown)
            case ["nextcall", "list" | "show", *_]:
                # These read Temporal's index, which is a moment behind.
                until(lambda: appears_in(self.output_of(words, status=None), shown))
            case _:
                if words[0] == "pytest":
                    self.stop_server()
                output = self.output_of(words, status=0)
                assert appears_in(output, shown), output

    def stop_server(self):
        self.dev.send_signal(signal.SIGINT)
        assert self.dev.wait(60) == 0, self.dev.log()

    def output_of(self, words, status):
        done = self.service.python("-m", *words, status=status, forked=words[0] == "nextcall")
        print(f"$ {shlex.join(words)}\n{done.stdout}{done.stderr}")
        return done.stdout + done.stderr


def test_the_tutorial_works_as_written(alone):
    reader, typed = Reader(alone), 0
    page = PAGE.read_text()
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    # All the code is saved at once, because each later save would cost a restart of the worker.
    code = [block for language, block in blocks if language == "python"]
    (alone.folder / "shop.py").write_text("\n\n".join(code))
    for language, block in blocks:
        if language == "text":
            reader.wait_for_log(block)
        elif language == "console":
            for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                command, _, shown = step.partition("\n")
                reader.type(command, shown)
                typed += 1
    assert typed == page.count("\n$ ") > 0
