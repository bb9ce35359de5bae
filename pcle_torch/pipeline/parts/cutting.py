"""Cutting a case by the tissue that it covers: into stretches, or into overlapping windows."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from pcle_torch.mosaic.track import Track
from pcle_torch.pipeline.corpus.corpus import Corpus, Piece
from pcle_torch.pipeline.parts.part import Part, Patch

CELLS = 12  # across a stretch
LATER = 0.15
"""A frame's claim to a cell weakens by this share of the way travelled, so first passes win."""


def stretches(corpus: Corpus, row: int, usual: float = 0) -> list[Part]:
    """A case's stretches in order. The core of each is about one field of view of new tissue.

    `usual` is the area of the fields that were trained on. A smaller stretch is widened to it
    along the probe's path, within its mosaic. A picture with no track is cut into such areas.
    """
    found: list[Part] = []
    for number, piece in enumerate(corpus.pieces[row]):
        recording = corpus.sources[row].index(piece.source)
        if (track := piece.track()) is None:
            whole = tissue_of(piece, number, usual or math.inf)
            for patch in _halved(whole, max(1, int(whole.area / (usual or math.inf)))):
                found.append(Part(row, (patch,), recording=recording, core=(patch,)))
            continue
        whole, runs = _along(tissue_of(piece, number, track.field), track)
        for cells, start, end in runs:
            core = whole._replace(cells=whole.cells[cells])
            if core.area < track.field / 2 and found and found[-1].recording == recording:
                # Too little to judge alone, such as the new rim of tissue that is seen again.
                last = found.pop()
                if last.patches[-1].mosaic == number:
                    last = last._replace(end=end)
                else:  # its time mostly shows other tissue, which this answer is not about
                    last = last._replace(patches=(*last.patches, core))
                found.append(last._replace(core=(*last.core, core)))
            else:
                wide = _widened(whole, cells, usual)
                found.append(Part(row, (wide,), start, end, recording, core=(core,)))
    return found


def whole_of(parts: list[Part]) -> Part:
    """The one part that all stretches of a case make."""
    patches = tuple(patch for part in parts for patch in part.core)
    end = max(part.end for part in parts if part.recording == parts[0].recording)
    return parts[0]._replace(patches=patches, core=patches, end=end, whole=True)


def joined(first: Part, second: Part) -> Part:
    """One stretch of two, of which the first ends in the mosaic in which the second begins."""
    (*before, last), (following, *after) = first.patches, second.patches
    shared = last._replace(cells=torch.cat([last.cells, following.cells]).unique(dim=0))
    core = (*first.core, *second.core)
    return first._replace(patches=(*before, shared, *after), core=core, end=second.end)


def pieces_of(corpus: Corpus, row: int, areas: Sequence[float]) -> list[list[Part]]:
    """For each area, a case's mosaics cut into compact parts of about that many pixels."""
    wholes = [tissue_of(x, number, min(areas)) for number, x in enumerate(corpus.pieces[row])]
    return [
        [Part(row, (x,)) for own in wholes for x in _halved(own, max(1, round(own.area / area)))]
        for area in areas
    ]


def windows(corpus: Corpus, row: int, area: float, overlap: float) -> list[Part]:
    """Discs of `area` pixels all over a case's tissue, `overlap` of them to a disc's width."""
    found = []
    for number, piece in enumerate(corpus.pieces[row]):
        patch = tissue_of(piece, number, area)
        cells, radius = patch.cells.float(), math.sqrt(area / math.pi) / patch.cell
        squares = (cells * (overlap / 2 / radius)).long().unique(dim=0, return_inverse=True)[1]
        sums = cells.new_zeros(int(squares.max()) + 1, 2).index_add_(0, squares, cells)
        for centre in sums / squares.bincount()[:, None]:
            near = patch.cells[(cells - centre).norm(dim=1) <= radius]
            if len(near):
                found.append(Part(row, (patch._replace(cells=near),)))
    return found


def tissue_of(piece: Piece, number: int, area: float) -> Patch:
    """All of a mosaic's tissue, in cells that are small beside a part of `area` pixels."""
    mask = piece.load().mask
    cell = max(1, round(math.sqrt(min(area, mask.numel())) / CELLS))
    middles = mask[cell // 2 :: cell, cell // 2 :: cell]
    cells = middles.nonzero() if middles.any() else (mask.nonzero() // cell).unique(dim=0)
    return Patch(number, (mask.shape[0], mask.shape[1]), cell, cells.flip(1))


def _halved(patch: Patch, count: int) -> Iterator[Patch]:
    """So many compact parts of equal area."""
    if count == 1:
        yield patch
        return
    cells = patch.cells[patch.cells[:, int(patch.cells.float().var(0).argmax())].argsort()]
    first = len(cells) * (count // 2) // count
    yield from _halved(patch._replace(cells=cells[:first]), count // 2)
    yield from _halved(patch._replace(cells=cells[first:]), count - count // 2)


def _along(patch: Patch, track: Track) -> tuple[Patch, list[tuple[slice, float, float]]]:
    """The patch in the order seen, and each run of frames that brings a field of its cells.

    A run comes as those cells, and the seconds at which it starts and ends.
    """
    radius, times = math.sqrt(track.field / math.pi), track.times.tolist()
    owners, order = _seen_by(patch, track, radius).sort(stable=True)
    brought = owners.bincount()
    count = max(1, round(patch.area / track.field))
    numbers = ((brought.cumsum(0) - brought / 2) * (count / len(owners))).long()[owners]
    edges = [0, *numbers.unique_consecutive(return_counts=True)[1].cumsum(0).tolist()]
    firsts = [0, *owners[edges[1:-1]].tolist(), len(times)]
    times.append(times[-1] + (float(track.times.diff().median()) if times[1:] else 0))
    runs = []
    for cells, (first, following) in zip(pairwise(edges), pairwise(firsts), strict=True):
        # It ends early if the probe goes off over tissue that it has seen before.
        last = int(owners[cells[1] - 1])
        away = (track.centres[last:following] - track.centres[last]).norm(dim=1) > radius
        stop = last + int(away.nonzero()[0]) if away.any() else following
        runs.append((slice(*cells), times[first], times[stop]))
    return patch._replace(cells=patch.cells[order]), runs


def _widened(patch: Patch, cells: slice, area: float) -> Patch:
    """These cells with those before and after them, up to an area."""
    count = min(max(cells.stop - cells.start, round(area / patch.cell**2)), len(patch.cells))
    first = min(max(0, (cells.start + cells.stop - count) // 2), len(patch.cells) - count)
    return patch._replace(cells=patch.cells[first : first + count])


def _seen_by(patch: Patch, track: Track, radius: float) -> Tensor:
    """(n,) for each cell, the frame that passed nearest while the cell was first in view."""
    spots = (track.centres / patch.cell).round().unique(dim=0, return_inverse=True)[1]
    frames = torch.full([int(spots.max()) + 1], len(spots))  # the first at each spot
    frames = frames.scatter_reduce_(0, spots, torch.arange(len(spots)), "amin").sort().values
    centres = track.centres[frames]
    travelled = centres.diff(dim=0, prepend=centres[:1]).norm(dim=1).cumsum(0)
    owners = []
    for cells in patch.cells.split(max(1, 2**22 // len(frames))):
        gaps = torch.cdist((cells + 0.5) * patch.cell, centres)
        unseen = gaps > gaps.amin(1, keepdim=True).clamp_min(radius)
        owners.append((gaps + LATER * travelled).masked_fill_(unseen, math.inf).argmin(1))
    return frames[torch.cat(owners)]
