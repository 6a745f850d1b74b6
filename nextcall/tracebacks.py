"""A user's exception as text. Nothing here raises, whatever that exception does."""

import os
import traceback
from types import TracebackType

from nextcall.model.limits import ERROR_CHARS
from nextcall.model.text import lines, one_line

_RUN_PATH = os.path.join(os.path.dirname(__file__), "running", "")


def describe(error: BaseException) -> str:
    """Its type and message, on one line."""
    try:
        message = str(error)
    except BaseException:
        message = "(its message cannot be read)"
    text = " ".join(f"{type(error).__name__}: {message}".split())
    return one_line(text.removesuffix(":"), ERROR_CHARS)


def users_frames(error: BaseException) -> TracebackType | None:
    """Its traceback from the user's own function on, without the frames that called that."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_RUN_PATH):
        frames = frames.tb_next
    return frames


def format_traceback(error: BaseException) -> str:
    """What Python would print for it, escaped so that a terminal obeys none of it."""
    try:
        return lines("".join(traceback.format_exception(type(error), error, users_frames(error))))
    except BaseException:
        return f"{describe(error)}\n"
