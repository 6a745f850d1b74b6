"""Webasyst exits 0 and answers 200 when a cron job fails, so its output has to be read."""

import re

_END = "CRON long action end"


def is_command(command: str) -> bool:
    """Unless its output is sent elsewhere, which leaves nothing to read."""
    return bool(re.search(r"cli\.php['\"]? +--cron [^>|]*$", command))


def is_url(url: str) -> bool:
    return "api.php/cron/" in url


def failure(output: str, *, expect_end: bool) -> str | None:
    if output.rstrip().endswith(_END):
        return None
    if errors := re.findall(r"^ERROR \w*:.*", output, re.MULTILINE):
        return str(errors[-1])
    if _END not in output and (expect_end or "CRON long action start" in output):
        return f"Webasyst's job stopped before its end: {output[-300:]}"
    return None
