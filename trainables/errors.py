"""Errors that are the user's to fix."""

import difflib
import sys
import traceback
from collections.abc import Iterable


class InputError(Exception):
    """Bad input. The message names the place and the cure, and the command line exits 2 with it."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def did_you_mean(word: object, options: Iterable[str]) -> str:
    names = list(options)
    by_spelling = {name.lower(): name for name in names}
    if close := difflib.get_close_matches(str(word).lower(), by_spelling, 1):
        return f"Did you mean {by_spelling[close[0]]}?"
    return f"The choices are: {', '.join(names)}." if 0 < len(names) <= 25 else "Check the spelling."


def user_traceback(error: BaseException) -> str:
    """The formatted traceback from the first frame of the user's code, or whole where there is none."""
    if isinstance(error, InputError):
        return str(error)
    ours, entry = {"fedsweep", "torch", *sys.stdlib_module_names}, error.__traceback__
    while entry and entry.tb_frame.f_globals.get("__name__", "").partition(".")[0] in ours:
        entry = entry.tb_next
    if not entry and not isinstance(error, SyntaxError):
        entry = error.__traceback__
    return "".join(traceback.format_exception(type(error), error, entry)).rstrip()
