"""Errors that are the user's to fix."""

import sys
import traceback


class InputError(Exception):
    """Bad input. The message names the place and the cure, and the command line exits 2 with it."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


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
