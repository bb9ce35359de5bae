"""Parts of cases as cases of their own, with the descriptors of the whole."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor, nn

from pcle_torch.ops.batching import upload
from pcle_torch.pipeline.parts.part import CutPiece, Part, Patch
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.pipeline.views.tiling import Chunk
from pcle_torch.pipeline.views.view import TooSmallError, View


class PartStore(DescriptorStore):
    """A part has those of its case's descriptors whose positions lie in it."""

    def __init__(self, whole: DescriptorStore, parts: Sequence[Part]) -> None:
        corpus = whole.corpus.subset([part.row for part in parts])
        corpus.pieces = [
            own if part.whole else [CutPiece.of(own[x.mosaic], x) for x in part.patches]
            for part, own in zip(parts, corpus.pieces, strict=True)
        ]
        super().__init__(corpus, hold=False)
        self._whole, self._parts = whole, parts

    def module(self, view: View) -> nn.Module:
        return self._whole.module(view)

    def stream(self, view: View, rows: Sequence[int]) -> Iterator[tuple[int, Iterator[Tensor]]]:
        uncut: dict[int, int] = {}
        cut: dict[int, list[int]] = {}
        for row in rows:
            if not (part := self._parts[row]).whole:
                cut.setdefault(part.row, []).append(row)
            else:
                uncut[part.row] = row
        for case, descriptors in self._whole.stream(view, list(uncut)):
            yield uncut[case], descriptors
        empty = {row for own in cut.values() for row in own}
        for case, chunks in self._whole.located(view, list(cut)):
            for row, found in self._dealt(chunks, cut[case]):
                if found:
                    empty.remove(row)
                    yield row, iter(found)
        if empty:
            raise TooSmallError([(row, view.too_small) for row in sorted(empty)])

    def _dealt(
        self, chunks: Iterator[Chunk], rows: list[int]
    ) -> Iterator[tuple[int, list[Tensor]]]:
        """Each row with its descriptors, as soon as the last of its mosaics has come."""
        uses: dict[int, list[tuple[int, Patch]]] = {}
        for row in rows:
            for patch in self._parts[row].patches:
                uses.setdefault(patch.mosaic, []).append((row, patch))
        waiting: dict[int, list[Tensor]] = {}
        for mosaic, group in groupby(chunks, lambda chunk: chunk.index):
            own = list(group)
            descriptors = torch.cat([x.descriptors for x in own]) if own[1:] else own[0].descriptors
            positions = torch.cat([chunk.positions for chunk in own]).cpu()
            for row, patch in uses.get(mosaic, ()):
                if len(inside := patch.holds(positions).nonzero()[:, 0]):
                    chosen = descriptors.index_select(0, upload(inside, descriptors.device))
                    waiting.setdefault(row, []).append(chosen)
                if patch is self._parts[row].patches[-1]:
                    yield row, waiting.pop(row, [])
        yield from waiting.items()
