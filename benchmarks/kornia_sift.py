"""kornia's dense SIFT, as a peer on either device."""

from collections.abc import Callable

import torch
from kornia.feature import DenseSIFTDescriptor
from torch import Tensor


def kornia_sift(images: Tensor, radius: int, step: int) -> Callable[[], object]:
    """The same cells on the same grid, to within half a pixel."""
    inset = radius // 4  # kornia's first cell is centred on the first pixel
    cropped = images[..., inset:-inset, inset:-inset].contiguous()
    module = DenseSIFTDescriptor(
        spatial_bin_size=radius // 2, stride=step, padding=0, rootsift=False
    ).to(images.device)
    return torch.no_grad()(lambda: module(cropped))
