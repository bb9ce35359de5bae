"""Real descriptors and signatures for the k-means and χ² benchmarks."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from benchmarks.harness import DATA
from pcle_torch.models.estimators.vocabulary import Vocabulary
from pcle_torch.nn.sift import DenseSIFT


def descriptor_grids() -> list[Tensor]:
    """Oriented SIFT (radius 30, step 10) of each GlaS image, as (rows, columns, 128)."""
    paths = sorted((DATA / "glas").glob("*.jpg"))
    if not paths:
        raise SystemExit(f"No GlaS images in {DATA}. Set PCLE_TEST_DATA.")
    sift, grids = DenseSIFT(radius=30, step=10), []
    for path in paths:
        pixels = torch.from_numpy(np.array(Image.open(path).convert("L")))
        out = sift(pixels[None, None] / 255)
        grids.append(out.descriptors.view(len(out.positions[:, 1].unique()), -1, 128))
    return grids


def sample(grids: list[Tensor], count: int) -> Tensor:
    """A seeded sample of the descriptors, (count, 128)."""
    rows = torch.cat([grid.flatten(0, 1) for grid in grids])
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:count]]


def window_signatures(grids: list[Tensor], words: Vocabulary, count: int) -> Tensor:
    """Signatures of `count` random windows, each 12 to 31 descriptors a side: (count, K)."""
    generator = torch.Generator().manual_seed(0)
    signatures = torch.empty(count, words.count)
    for grid, part in zip(grids, signatures.tensor_split(len(grids)), strict=True):
        sums = F.pad(words.assign(grid).double().cumsum(0).cumsum(1), (0, 0, 1, 0, 1, 0))
        sides = torch.randint(12, 32, (len(part), 2), generator=generator)
        room = torch.tensor(grid.shape[:2]) - sides + 1
        corners = (torch.rand(len(part), 2, generator=generator) * room).long()
        (top, left), (bottom, right) = corners.T, (corners + sides).T
        counts = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        part.copy_(F.normalize(counts.clamp_min(0), p=1))
    return signatures
