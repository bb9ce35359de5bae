"""The `pcle` command. Each subcommand is the module of its name in `commands`."""

import errno
import gc
import sys
from importlib import import_module
from tempfile import gettempdir
from types import ModuleType

from pcle_torch.cli.arguments import parse
from pcle_torch.cli.logs import reporting
from pcle_torch.cli.terminal import printable
from pcle_torch.errors import InputError, TeamError
from pcle_torch.team.cluster import leads


def main(argv: list[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for a user's mistake."""
    arguments = parse(argv)
    quiet = arguments.command in ("train", "evaluate") and not leads()
    try:
        with reporting(quiet=quiet):
            _load(vars(arguments).get("module", arguments.command)).run(arguments)
    except BrokenPipeError:  # the reader of our output, such as `head`, has had enough
        return 0
    except (InputError, OSError) as error:
        if not quiet:
            print(f"error: {printable(_message(error))}", file=sys.stderr)
        return 2
    except TeamError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 1
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # by name, as torch loads slowly
            raise
        remedy = "Close other programs that use it, lower memory_mb, or set device=cpu."
        print(f"error: The device has too little free memory. {remedy}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Interrupted. Run the command again to resume from the cache.", file=sys.stderr)
        return 130
    return 0


def _message(error: Exception) -> str:
    if not isinstance(error, OSError):
        return str(error)
    place = error.filename2 or error.filename
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        place = place or f"Standard output, or the temporary folder {gettempdir()}"
        return f"{place}: cannot be written ({error.strerror}). Make room, or choose another place."
    return f"{place}: {error.strerror}." if place else str(error)


def _load(command: str) -> ModuleType:
    """Import a command, and keep the garbage collector away from what that creates.

    Its passes over torch's objects, then and at exit, would take longer than loading the kernels.
    """
    if "torch" in sys.modules:  # called from a program, whose objects are its own affair
        return import_module(f"pcle_torch.cli.commands.{command}")
    gc.disable()
    try:
        return import_module(f"pcle_torch.cli.commands.{command}")
    finally:
        gc.freeze()
        gc.enable()
