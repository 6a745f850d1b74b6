"""The `nextcall` logger."""

import logging

log = logging.getLogger("nextcall")
