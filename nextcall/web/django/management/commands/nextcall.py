import argparse
import sys
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError, CommandParser

from nextcall import cli


class Command(BaseCommand):
    help = "Run any nextcall command, with this project's app."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("words", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Pass every argument to nextcall, except the two that Django has acted on already."""
        own = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        own.add_argument("--settings")
        own.add_argument("--pythonpath")
        sys.exit(self._run(own.parse_known_args(argv[2:])[1]))

    def handle(self, *args: Any, **options: Any) -> None:
        if status := self._run(options["words"]):
            raise CommandError("the nextcall command failed", returncode=status)

    def _run(self, words: list[str]) -> int:
        app = ":".join(getattr(settings, "NEXTCALL_APP", "").replace(":", ".").rsplit(".", 1))
        return cli.run([*words, f"--app={app}"] if words and words[0][:1] != "-" else words)
