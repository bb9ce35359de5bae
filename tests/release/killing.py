"""Commands in processes of their own, killed as by `kill -9` at a chosen change to the disk.

Counting changes, where a timer would do, makes each moment the same on every machine.
"""

import gc
import multiprocessing
import os
import signal
import sys

CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
# A fork of a process that has imported everything starts in milliseconds.
PRELOAD = ["av", "sklearn.svm", "torch.fx.experimental.symbolic_shapes"]
PRELOAD += [f"pcle_torch.cli.{name}" for name in ("main", "commands.train", "commands.add")]
PRELOAD += ["pcle_torch.cli.commands.edits"]


def run(words, folder, kill_at=None):
    """Run `pcle WORDS`. Return the paths in `folder` that it changed, or was about to, in order."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOAD)
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_command, args=(words, str(folder), kill_at, theirs))
    child.start()
    theirs.close()
    changes = []
    try:
        while True:
            changes.append(ours.recv())
    except EOFError:
        child.join()
    assert child.exitcode == (0 if kill_at is None else -signal.SIGKILL), changes
    return changes


def _command(words, folder, kill_at, pipe):
    import torch

    from pcle_torch.cli.main import main

    torch.set_num_threads(1)
    count = 0

    def watch(event, arguments):
        nonlocal count
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        if event in ("open", *CHANGES):
            path = str(arguments[event == "os.rename"])
            if path.startswith(folder):
                pipe.send((event, path))
                if count == kill_at:
                    os.kill(os.getpid(), signal.SIGKILL)
                count += 1

    sys.addaudithook(watch)
    status = main([str(word) for word in words])
    gc.collect()  # unlike a command's process, a forked one runs no finalizer as it exits
    sys.exit(status)
