"""Worker processes that never outlive their parent, and whose death ends the parent's job.

A worker runs this module, not the user's script, so that script needs no `__main__` guard.
"""

import _thread
import logging
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import FrameType
from typing import Self

from pcle_torch.errors import InputError, TeamError

Part = Callable[[int, Path, Callable[[], None]], object]
"""Takes its rank, a private folder that all share, and a call to say that it is ready."""

POLL_SECONDS = 0.05
_START = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve()"


class _Lost(BaseException):
    """Unwinds the parent's work past any handler of ordinary errors."""


class Workers:
    """Runs `part` as ranks 1 to `size` − 1, while the caller is rank 0."""

    def __init__(self, size: int, part: Part) -> None:
        self._size, self._part = size, part
        self._processes: dict[int, subprocess.Popen[bytes]] = {}
        self._over, self._lost = threading.Event(), threading.Event()
        self._cause, self._interruptible = "", False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pcle-")))
            (self.folder / "part").write_bytes(pickle.dumps(self._part))
            for rank in range(1, self._size):
                words = [sys.executable, "-c", _START, str(rank), str(self.folder), *sys.path]
                # In a session of its own, Ctrl+C reaches the parent alone.
                self._processes[rank] = stack.enter_context(
                    subprocess.Popen(
                        words,
                        stdin=subprocess.PIPE,
                        stdout=subprocess.DEVNULL,
                        start_new_session=True,
                        env=os.environ | {"TMPDIR": str(self.folder)},  # it cannot tidy up itself
                    )
                )
            stack.callback(self._kill)
            self._handler = signal.getsignal(signal.SIGINT)
            if threading.current_thread() is threading.main_thread() and self._handler is not None:
                signal.signal(signal.SIGINT, self._interrupt)
                stack.callback(signal.signal, signal.SIGINT, self._handler)
                self._interruptible = True
            watcher = threading.Thread(target=self._watch, daemon=True)
            watcher.start()
            stack.callback(watcher.join)
            stack.callback(self._over.set)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._interruptible = False
        with self._cleanup:
            if isinstance(error, RuntimeError):  # a broken connection shows before the death does
                self._lost.wait(2)
        if error is not None and self._lost.is_set():
            raise TeamError(self._cause) from None

    def await_all(self) -> None:
        """Wait until every worker is ready."""
        while not all((self.folder / f"ready{rank}").exists() for rank in self._processes):
            if self._lost.wait(POLL_SECONDS):
                raise _Lost

    def _watch(self) -> None:
        while not self._over.wait(POLL_SECONDS):
            if ended := [(code, rank) for rank, p in self._processes.items() if (code := p.poll())]:
                self._cause = self._explain(*min(ended))  # a kill, before the failures it caused
                self._lost.set()
                self._kill()
                if self._interruptible:
                    _thread.interrupt_main()
                return

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if self._lost.is_set():
            if self._interruptible:
                self._interruptible = False
                raise _Lost
        elif callable(self._handler):
            self._handler(number, frame)
        elif self._handler == signal.SIG_DFL:
            raise KeyboardInterrupt

    def _explain(self, code: int, rank: int) -> str:
        report = self.folder / f"failure{rank}"
        if code < 0:
            hint = ", perhaps for lack of memory" * (code == -signal.SIGKILL)
            how = f"was killed by signal {-code}{hint}"
        else:
            how = f"failed ({report.read_text('utf-8') if report.exists() else f'status {code}'})"
        return f"Worker {rank} {how}. Run the command again to resume from the cache."

    def _kill(self) -> None:
        for process in self._processes.values():
            process.kill()


def serve() -> None:
    """A worker's life. It ends when the parent kills it, or dies."""
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])

    def follow_parent() -> None:
        os.read(0, 1)  # nothing is ever sent: this returns when the pipe closes
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    follower = threading.Thread(target=follow_parent)
    follower.start()
    logging.disable()
    try:
        pickle.loads((folder / "part").read_bytes())(rank, folder, (folder / f"ready{rank}").touch)
    except InputError:
        pass  # the parent has it too
    except BaseException as error:
        follower.join(0.5)  # the cause may be the parent's death
        where = traceback.extract_tb(error.__traceback__)[-1]
        what = f"{type(error).__name__} at {Path(where.filename).name}:{where.lineno}: {error}"
        try:
            (folder / f"failure{rank}").write_text(" ".join(what.split()), "utf-8", "replace")
        finally:
            os._exit(1)
    follower.join()
