"""The exceptions that commands turn into a message."""

from collections.abc import Sequence


class InputError(ValueError):
    """Bad input. The message names the file, row or key, the cause and the remedy.

    It is a `ValueError`. Commands print the message and exit with status 2.
    """


class TooLittleError(InputError):
    """The training cases are too few for a method. `most` is the largest size that they hold."""

    def __init__(self, cause: str, remedy: str = "", most: int = 0) -> None:
        super().__init__(f"{cause}. {remedy}" if remedy else cause)
        self.cause, self.most = cause, most


def listing(items: Sequence[str], separator: str = "\n", most: int = 10) -> str:
    """The first few items of a message, and how many more there are."""
    rest = [f"and {len(items) - most} more"] if len(items) > most else []
    return separator.join([*items[:most], *rest])


class TeamError(RuntimeError):
    """One of a job's processes died. Commands print the message and exit with status 1."""
