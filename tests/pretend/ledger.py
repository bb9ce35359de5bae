"""What the pretend GPU has been asked to do, by kind and source line, and the memory it holds."""

import math
import sys
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

Counts = Counter[tuple[str, str]]
"""By kind (such as `launches` or `syncs`) and place."""

_PACKAGE = "/pcle_torch/"
_PLUMBING = ("ops/cuda/launching.py", "ops/batching.py", "ops/dispatch.py", "ops/precision.py")
_open: list[Counts] = []


def note(kind: str, what: str = "", amount: int = 1) -> None:
    """Charge the innermost line of the product that is running."""
    if not _open:
        return
    place, frame = "elsewhere", sys._getframe()
    while frame := frame.f_back:  # type: ignore[assignment]
        _, inside, file = frame.f_code.co_filename.rpartition(_PACKAGE)
        if inside and file not in _PLUMBING and not file.startswith(("tests/", ".venv/")):
            place = f"{file}:{frame.f_lineno}"
            break
    for counts in _open:
        counts[kind, f"{place} {what}".strip()] += amount


@contextmanager
def counting() -> Iterator[Counts]:
    _open.append(Counter())
    try:
        yield _open[-1]
    finally:
        _open.pop()


def total(counts: Counts, kind: str) -> int:
    return sum(amount for (own, _), amount in counts.items() if own == kind)


def by_line(counts: Counts, per: int = 1, most: int = 25) -> str:
    lines = []
    for kind in sorted({kind for kind, _ in counts}):
        lines.append(f"{kind}: {total(counts, kind) / per:.6g}")
        places = [(place, n) for (own, place), n in counts.most_common() if own == kind and n]
        lines += [f"  {n / per:10.4g}  {place}" for place, n in places[:most]]
    return "\n".join(lines)


@dataclass
class Memory:
    """The bytes that tensors made since `watching` began still hold."""

    limit: float
    held: int = 0
    peak: int = 0
    refusals: int = 0
    storages: set[int] = field(default_factory=set)

    def take(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        if (key := id(storage)) in self.storages:
            return
        if self.held + (size := storage.nbytes()) > self.limit:
            self.refusals += 1
            raise torch.OutOfMemoryError(f"Pretend GPU out of memory. Tried to allocate {size}.")
        self.storages.add(key)
        self.held += size
        self.peak = max(self.peak, self.held)
        weakref.finalize(storage, self._release, key, size)

    def _release(self, key: int, size: int) -> None:
        self.storages.discard(key)
        self.held -= size


_watching: list[Memory] = []


@contextmanager
def watching(limit: float = math.inf) -> Iterator[Memory]:
    """Run out of memory at `limit` bytes, with no warning from the reported free memory."""
    _watching.append(Memory(limit))
    try:
        yield _watching[-1]
    finally:
        _watching.pop()


def allocate(tensor: torch.Tensor) -> None:
    for memory in _watching:
        memory.take(tensor)
