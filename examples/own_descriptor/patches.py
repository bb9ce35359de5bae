"""A descriptor of your own: any module from (images, masks) to descriptors, valid, positions."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Patches(nn.Module):
    """Each square patch's grey levels, less their mean and scaled to length 1."""

    def __init__(self, radius: int = 4, step: int = 8) -> None:
        super().__init__()
        self.radius, self.step = radius, step

    def forward(self, images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B,1,H,W) floats from 0 to 1, and bools → (B,N,D), (B,N) bool, (N,2) as x, y."""
        size = 2 * self.radius + 1
        patches = F.unfold(images, size, stride=self.step).transpose(1, 2)
        valid = F.unfold(masks.float(), size, stride=self.step).amin(1) > 0
        ys, xs = (
            torch.arange(self.radius, side - self.radius, self.step, device=images.device)
            for side in images.shape[2:]
        )
        descriptors = F.normalize(patches - patches.mean(2, keepdim=True), dim=2)
        return descriptors, valid, torch.cartesian_prod(ys, xs).flip(1)
