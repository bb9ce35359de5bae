"""A bounded, random sample of each case's descriptors."""

from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from pcle_torch.ops.batching import batch_size, upload

Drawn = Iterator[tuple[int, dict[str, Tensor]]]
"""Rows with their samples."""


def reservoir(
    chunks: Iterator[Tensor], bound: int, generator: torch.Generator
) -> dict[str, Tensor]:
    """At most `bound` rows, drawn uniformly and in random order, so any prefix is a sample too.

    With these `descriptors` come their `places` in the stream, and the lengths of its `chunks`.
    """
    kept, tickets, places = torch.empty(0), torch.empty(0), torch.empty(0, dtype=torch.int64)
    lengths: list[int] = []
    for chunk in chunks:
        tickets = torch.cat([tickets, torch.rand(len(chunk), generator=generator)])
        tickets, order = tickets.topk(min(bound, len(tickets)), largest=False)
        places = torch.cat([places, sum(lengths) + torch.arange(len(chunk))])[order]
        kept = torch.cat([kept, chunk]) if len(kept) else chunk
        kept = kept.index_select(0, upload(order, chunk.device))
        lengths.append(len(chunk))
    return {"descriptors": kept, "places": places, "chunks": torch.tensor(lengths)}


def on_host(drawn: Drawn) -> Drawn:
    """The samples on the CPU. They leave a GPU many at a time, as each copy is a wait."""
    for first in drawn:
        some = first[1]["descriptors"]
        together = batch_size(some.device, 8 * some.nbytes, on_cpu=1, most=64)
        batch = [first, *islice(drawn, together - 1)]
        parts = [sample["descriptors"] for _, sample in batch]
        copied = (torch.cat(parts) if parts[1:] else some).cpu().split([*map(len, parts)])
        for (row, sample), descriptors in zip(batch, copied, strict=True):
            yield row, sample | {"descriptors": descriptors}
