"""Seeded test images."""

import torch
from scipy.ndimage import gaussian_filter


def texture(height, width, seed=0, grain=1.5):
    """Smoothed noise in 0..1, (H, W) float64."""
    noise = torch.rand(height, width, generator=torch.Generator().manual_seed(seed))
    image = torch.from_numpy(gaussian_filter(noise.double().numpy(), grain))
    return (image - image.min()) / (image.max() - image.min())


def ragged_mask(height, width):
    """All but a corner and two single pixels, (H, W) bool."""
    mask = torch.arange(height)[:, None] / height + torch.arange(width) / width < 1.5
    mask[height // 9, -width // 7] = mask[-height // 8, width // 9] = False
    return mask
