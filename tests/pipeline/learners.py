"""A user's modules with parameters."""

import torch
import torch.nn.functional as F
from torch import nn


class Filters(nn.Module):
    def __init__(self, gradient="yes"):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(1, 6, 7, 6), nn.BatchNorm2d(6)
        self.unused, self.gradient = nn.Parameter(torch.ones(2)), gradient

    def forward(self, images, masks):
        maps = self.norm(self.convolution(images - 0.5))
        if self.gradient != "yes":
            maps = torch.from_numpy(maps.numpy()) if self.gradient == "numpy" else maps.detach()
        valid = F.avg_pool2d(masks.float(), 7, 6).flatten(1) == 1
        ys, xs = (3 + 6 * torch.arange(side, device=images.device) for side in maps.shape[2:])
        return maps.flatten(2).mT, valid, torch.cartesian_prod(ys, xs).flip(1)


class Pooling(nn.Module):
    def __init__(self, centres, temperature, distance="euclidean"):
        super().__init__()
        self.layer, self.distance = nn.Linear(centres.shape[1], 5), distance

    def forward(self, descriptors, valid):
        return (self.layer(descriptors).sigmoid() * valid[..., None]).sum(1) / valid.sum(1, True)
