"""Sums over each case's descriptors, for many cases in a launch."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate

import torch
from torch import Tensor

from pcle_torch.nn.aggregation import RunSums
from pcle_torch.ops.batching import batch_size, in_batches, upload

Cases = Iterable[tuple[int, Iterable[Tensor]]]
ByCase = list[tuple[int, Tensor]]


def case_totals(
    cases: Cases, rows: Sequence[int], of_runs: RunSums | None, *, moments: bool = False
) -> tuple[ByCase, ByCase]:
    """For each of `rows`, the sum of `of_runs` over its chunks and, if asked, its moments (2,D).

    Those are its mean descriptor, and its descriptors' variance along each of the `cosines`.
    Chunks add up in float64, so it does not matter which of them share a batch.
    """
    wanted = {"totals": of_runs} | ({"means": _run_sums, "squares": _squares} if moments else {})
    kinds = {name: each for name, each in wanted.items() if each}
    place, sizes = {row: i for i, row in enumerate(rows)}, [0] * len(rows)
    sums: dict[str, Tensor] = {}

    def work(chunks: list[Tensor], part: slice) -> tuple[slice, dict[str, Tensor]]:
        own = chunks[part]
        joined, lengths = torch.cat(own) if own[1:] else own[0], tuple(map(len, own))
        return part, {name: each(joined, lengths).double() for name, each in kinds.items()}

    for owners, chunks in _batches(cases):
        places = upload(torch.tensor([place[row] for row in owners]), chunks[0].device)
        for row, chunk in zip(owners, chunks, strict=True):
            sizes[place[row]] += len(chunk)
        size = len(chunks)
        for part, found in in_batches(partial(work, chunks), size, size, "count words"):
            for name, values in found.items():
                if name not in sums:
                    sums[name] = values.new_zeros(len(rows), values.shape[1])
                sums[name].index_put_((places[part],), values, accumulate=True)
    if "means" in sums:
        counts = upload(torch.tensor(sizes), sums["means"].device)[:, None]
        means, squares = sums.pop("means") / counts, sums.pop("squares") / counts
        along = means @ cosines(means.shape[1], means.device).double()
        sums["moments"] = torch.stack([means, (squares - along.square()).clamp_min(0)], 1)
    by_case = {name: list(zip(rows, values.float(), strict=True)) for name, values in sums.items()}
    return by_case.get("totals", []), by_case.get("moments", [])


@lru_cache(8)
def cosines(length: int, device: torch.device) -> Tensor:
    """(D,D) the orthonormal DCT-II basis, in columns.

    Neighbouring entries of a descriptor go together, so it is close to their principal axes, yet
    it is fitted to nothing: every fold can use the same sums.
    """
    steps = torch.arange(length, dtype=torch.float64)
    axes = torch.cos(torch.outer(steps + 0.5, steps) * (math.pi / length))
    return upload((axes / axes.square().sum(0).sqrt()).float(), device)


def _squares(descriptors: Tensor, lengths: tuple[int, ...]) -> Tensor:
    axes = cosines(descriptors.shape[1], descriptors.device)
    return _run_sums((descriptors @ axes.to(descriptors.dtype)).square_(), lengths)


def _batches(cases: Cases) -> Iterator[tuple[list[int], list[Tensor]]]:
    """Chunks and their rows, as many bytes at a time as suit the device."""
    owners: list[int] = []
    chunks: list[Tensor] = []
    size = most = 0
    for row, own in cases:
        for chunk in own:
            most = most or batch_size(chunk.device, 4, on_cpu=2**22, most=2**28)
            if chunks and size + chunk.nbytes > most:
                yield owners, chunks
                owners, chunks, size = [], [], 0
            owners.append(row)
            chunks.append(chunk)
            size += chunk.nbytes
    if chunks:
        yield owners, chunks


def _run_sums(descriptors: Tensor, lengths: tuple[int, ...]) -> Tensor:
    starts = upload(torch.tensor([0, *accumulate(lengths[:-1])]), descriptors.device)
    rows = torch.arange(len(descriptors), device=descriptors.device)
    return torch.nn.functional.embedding_bag(rows, descriptors, starts, mode="sum")
