"""A job's other processes on this machine, which torchrun's library starts, watches and ends.

The caller stays the first process, so it shows the progress and keeps the result. A worker runs
this module, not the user's script, so that script needs no `__main__` guard.
"""

import logging
import os
import pickle
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from torch.distributed.elastic.multiprocessing import api, start_processes
from torch.distributed.elastic.multiprocessing.errors import ProcessFailure
from torch.distributed.elastic.multiprocessing.errors.error_handler import ErrorHandler

from pcle_torch.errors import InputError, TeamError

Part = Callable[[int, Path, Callable[[], None]], object]
"""Takes its rank, a private folder that all share, and a call that raises if a worker is lost."""

_START = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import serve; serve()"


class _Lost(BaseException):
    """Unwinds the caller's work past any handler of ordinary errors."""


@contextmanager
def workers(size: int, part: Part) -> Iterator[tuple[Path, Callable[[], None]]]:
    """Run `part` as ranks 1 to `size` − 1, and give the caller its arguments as rank 0."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="pcle-")))
        (folder / "part").write_bytes(pickle.dumps(part))
        stack.callback(setattr, api.logger, "disabled", api.logger.disabled)
        api.logger.disabled = True
        words = {n: ("-c", _START, n + 1, os.getpid(), folder, *sys.path) for n in range(size - 1)}
        envs = {n: {"TMPDIR": str(folder)} for n in words}  # a killed worker cannot tidy up
        logs = api.DefaultLogsSpecs(str(folder), redirects=api.Std.ALL)
        with ThreadPoolExecutor(1) as aside:  # on the main thread it would take over Ctrl+C
            group = aside.submit(
                start_processes, "pcle", sys.executable, words, envs, logs
            ).result()
        stack.callback(group.close, signal.SIGKILL)
        polling = threading.Lock()  # held for good once the job is lost or over

        def check(*_: object) -> None:
            if polling.acquire(blocking=False):
                if (ended := group.wait(0)) and ended.failures:
                    raise _Lost
                polling.release()

        if threading.current_thread() is threading.main_thread():  # others hear at an exchange
            stack.callback(signal.signal, signal.SIGCHLD, signal.signal(signal.SIGCHLD, check))
        try:
            try:
                yield folder, check
            finally:
                polling.acquire(blocking=False)
        except (_Lost, RuntimeError):  # a broken connection shows before the death does
            if (ended := group.wait(2, period=0.05)) and ended.failures:
                raise TeamError(_explain(list(ended.failures.values()))) from None
            raise


def _explain(failures: list[ProcessFailure]) -> str:
    """Name a kill before the failures that it caused, and those before torch's own SIGTERM."""
    first = min(failures, key=lambda each: (each.exitcode == -signal.SIGTERM, each.exitcode))
    if first.exitcode == -signal.SIGKILL:
        how = f"was killed by signal {-first.exitcode}, perhaps for lack of memory"
    elif first.exitcode < 0:
        how = f"was killed by signal {-first.exitcode}"
    elif isinstance(record := first.error_file_data["message"], dict):
        lines = record["extraInfo"]["py_callstack"].splitlines()
        where = [line.strip() for line in lines if line.startswith("  File")][-1]
        how = f"failed ({' '.join(record['message'].split())}; {where})"
    else:
        how = f"failed (status {first.exitcode})"
    return f"Worker {first.local_rank + 1} {how}. Run the command again to resume from the cache."


def serve() -> None:
    """A worker's life. It ends when the parent kills it, or dies."""
    rank, parent, folder = int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])

    def follow_parent() -> None:  # torch ends workers only while their parent lives
        while os.getppid() == parent:
            time.sleep(0.1)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(1)

    follower = threading.Thread(target=follow_parent)
    follower.start()
    logging.disable()
    try:
        pickle.loads((folder / "part").read_bytes())(rank, folder, lambda: None)
    except InputError:
        pass  # the parent has it too
    except BaseException as error:
        follower.join(0.5)  # the cause may be the parent's death
        try:
            ErrorHandler().record_exception(error)
        finally:
            os._exit(1)
    follower.join()
