"""The one error that is the user's to fix."""


class InputError(Exception):
    """Bad input. The message names the place and the cure, and the command line exits 2 with it."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)
