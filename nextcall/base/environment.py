"""The settings that come from environment variables."""

import os
import re

from nextcall.base.errors import InvalidError
from nextcall.base.limits import DEFAULT_LOST_AFTER

_GIVEN = os.environ.get("NEXTCALL_LOST_AFTER", str(DEFAULT_LOST_AFTER))
if not re.fullmatch(r"[1-9]\d*(\.\d*)?s?", _GIVEN):
    raise InvalidError(f"NEXTCALL_LOST_AFTER={_GIVEN!r} must be a number of seconds, from 1 up")
LOST_AFTER = float(_GIVEN.removesuffix("s"))
