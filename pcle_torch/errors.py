"""The one exception for a user's mistake."""


class InputError(ValueError):
    """Bad input. The message names the file, row or key, the cause and the remedy.

    Commands print the message and exit with status 2.
    """
