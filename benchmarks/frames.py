"""Seeded, simulated frames, made with NumPy and SciPy alone."""

import numpy as np
import torch
from torch import Tensor

from pcle_torch.simulate.latent import CONCEPTS, LABELS, Latent, draw_latent, draw_traits
from pcle_torch.simulate.tissue import render_tissue
from pcle_torch.simulate.video import FRAMES_PER_LEG, Motion, draw_motion, film


def still_frames(count: int, side: int = 576) -> tuple[Tensor, Tensor]:
    """8-bit images and disc masks, (count, 1, side, side)."""
    rng = np.random.default_rng(0)
    tissues = [
        render_tissue((side, side), _latent(i, rng), draw_traits(rng), i) for i in range(count)
    ]
    images = (torch.from_numpy(np.stack(tissues))[:, None].clamp(0, 1) * 255).round().byte()
    offsets = torch.arange(side) - (side - 1) / 2
    disc = offsets**2 + offsets[:, None] ** 2 <= (0.486 * side) ** 2
    return images, disc.expand_as(images).contiguous()


def moving_frames(count: int, side: int) -> Tensor:
    """The 8-bit frames of a probe that moves, turns and rests once, (count, side, side)."""
    rng = np.random.default_rng(0)
    path = draw_motion(side, count // FRAMES_PER_LEG + 1, rng)
    motion = Motion(path.centres[:count], path.angles[:count], np.ones(count, bool))
    traits = draw_traits(rng)
    canvas = render_tissue(motion.canvas_shape(side), _latent(0, rng), traits, 0)
    return torch.from_numpy(np.stack(list(film(canvas, motion, side, traits, rng))))


def _latent(number: int, rng: np.random.Generator) -> Latent:
    return draw_latent(list(LABELS)[number % len(LABELS)], np.zeros(len(CONCEPTS)), rng)
