"""Logs and progress: on standard error, and in each run's folder."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from rich.console import Console

from pcle_torch.cli.terminal import printable
from pcle_torch.progress import show_progress

_OURS = logging.getLogger("pcle_torch")


class _Lines(logging.Handler):
    """Prints log records above the progress bars."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        self.console.out(prefix + printable(record.getMessage()), highlight=False)


@contextmanager
def reporting(*, quiet: bool = False, bars: bool = True) -> Iterator[None]:
    """Show the package's logs and progress on standard error."""
    console = Console(stderr=True, quiet=quiet, force_terminal=None if bars else False)
    with restoring(), show_progress(console):
        _OURS.addHandler(_Lines(console))
        _OURS.setLevel(logging.INFO)
        _OURS.propagate = False
        yield


def verbose_loggers(verbose: bool | str | Sequence[str]) -> list[logging.Logger]:
    """Those that `hydra.verbose` names."""
    if isinstance(verbose, bool):
        return [_OURS] if verbose else []
    return [logging.getLogger(x) for x in ([verbose] if isinstance(verbose, str) else verbose)]


@contextmanager
def recording(file: Path | None, verbose: Sequence[logging.Logger]) -> Iterator[None]:
    """Log to a file as well or, with None, to the handlers that `hydra/job_logging` has set up.

    Of the `verbose` loggers, every record is shown.
    """
    with restoring(), closing(_file_handler(file)) as handler:
        _OURS.addHandler(handler)
        _OURS.propagate = file is None
        for logger in verbose:
            logger.setLevel(logging.DEBUG)
            if logger.name.partition(".")[0] != _OURS.name:
                logger.handlers = list(_OURS.handlers)
                logger.propagate = _OURS.propagate
        yield


@contextmanager
def restoring() -> Iterator[None]:
    """Put every logger back as it was, whatever Hydra or we make of it."""

    def state(logger: logging.Logger) -> tuple[int, list[logging.Handler], bool, bool]:
        return logger.level, list(logger.handlers), logger.propagate, logger.disabled

    known = [logging.root, *logging.root.manager.loggerDict.values()]
    before = {logger: state(logger) for logger in known if isinstance(logger, logging.Logger)}
    try:
        yield
    finally:
        for logger, was in before.items():
            if state(logger) != was:
                level, logger.handlers, logger.propagate, logger.disabled = was
                logger.setLevel(level)


class _File(logging.FileHandler):
    """A log that cannot be written says so once, and the work goes on."""

    failed = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.failed:
            super().emit(record)

    def handleError(self, record: logging.LogRecord) -> None:
        self.failed, cause = True, sys.exception()
        _OURS.warning("%s cannot be written (%s).", self.baseFilename, cause)

    def close(self) -> None:
        with suppress(OSError):  # each line was flushed, so this was said
            super().close()


def _file_handler(file: Path | None) -> logging.Handler:
    if file is None:
        return logging.NullHandler()
    handler = _File(file, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("[%(asctime)s][%(name)s][%(levelname)s] - %(message)s"))
    return handler
