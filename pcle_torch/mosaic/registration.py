"""Rigid registration of batches of band-passed images.

Points are complex numbers x + iy, measured from the image centre with y down. A pose carries a
point z of the moving image to `shift + exp(i·angle)·z` in the fixed one.
"""

import cmath
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

MIN_OVERLAP = 0.3  # of the field of view
TINY = 1e-12


class Pose(NamedTuple):
    """A turn in radians, clockwise on screen, and then a shift."""

    shift: complex = 0j
    angle: float = 0.0

    def after(self, inner: "Pose") -> "Pose":
        return Pose(self.shift + cmath.rect(1, self.angle) * inner.shift, self.angle + inner.angle)

    def inverse(self) -> "Pose":
        return Pose(-cmath.rect(1, -self.angle) * self.shift, -self.angle)


def find_translations(
    fixed: Tensor, moving: Tensor, mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Cross-correlate (B,H,W) zero-mean images; either batch may be of one.

    Returns sub-pixel shifts (B,2) as (x, y), with moving(p) ≈ fixed(p + shift), and the
    correlations (B,) there. Without a mask the images wrap around. With an (H,W) `mask` of
    weights, outside which they are 0, they do not, and partial overlaps are compensated.
    """
    size = list(fixed.shape[-2:])
    if mask is not None:
        size = [next_fast_len(int(1.6 * side), real=True) for side in size]
    spectrum = torch.fft.rfft2(fixed, size) * torch.fft.rfft2(moving, size).conj()
    surface = torch.fft.irfft2(spectrum, size)
    if mask is not None:
        overlap = torch.fft.irfft2(torch.fft.rfft2(mask, size).abs().square(), size)
        overlap = overlap / overlap[0, 0]
        # The root equalises the spread of chance correlations over all shifts.
        surface *= (overlap > MIN_OVERLAP) * overlap.clamp_min(MIN_OVERLAP).rsqrt()
    height, width = size
    flat = surface.flatten(1)
    peak, index = flat.max(1)
    row, column = index // width, index % width

    def at(down: int, across: int) -> Tensor:
        where = (row + down) % height * width + (column + across) % width
        return torch.gather(flat, 1, where[:, None])[:, 0]

    def vertex(whole: Tensor, side: int, before: Tensor, after: Tensor) -> Tensor:
        part = (after - before) / (2 * (2 * peak - before - after)).clamp_min(TINY)
        return torch.add(torch.remainder(whole + side // 2, side) - side // 2, part)

    x, y = vertex(column, width, at(0, -1), at(0, 1)), vertex(row, height, at(-1, 0), at(1, 0))
    norms = [torch.linalg.vector_norm(images, dim=(1, 2)) for images in (fixed, moving)]
    return torch.stack([x, y], 1), peak / (norms[0] * norms[1]).clamp_min(TINY)


def centred_axes(shape: tuple[int, ...], like: Tensor) -> tuple[Tensor, Tensor]:
    """The x (W,) and y (H,1) of pixels from the centre of an image."""
    y, x = (torch.arange(n, device=like.device, dtype=like.dtype) - (n - 1) / 2 for n in shape)
    return x, y[:, None]


def pose_grid(poses: Tensor, x: Tensor, y: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The (B,H,W,2) sampling grid, into an image of `shape`, of points moved by (B,3) poses."""
    across, down, angle = poses[:, :, None].unbind(1)
    cos, sin = angle.cos(), angle.sin()
    u, v = 2 / shape[1], 2 / shape[0]
    first = torch.stack([(cos * x + across) * u, (sin * x + down) * v], -1).flatten(1)
    slope = torch.cat([-sin * u, cos * v], 1).repeat(1, len(x))
    return torch.unflatten(torch.addcmul(first[:, None], y, slope[:, None]), 2, (-1, 2))


def sample(images: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(images, grid, align_corners=False)


def refine(
    fixed: Tensor, moving: Tensor, weight: Tensor, poses: Tensor, steps: int = 5
) -> tuple[Tensor, Tensor]:
    """Improve (B,3) poses (x, y, angle) of (B,H,W) images; `weight` (H,W) is the field of view.

    Inverse compositional Gauss-Newton (Baker and Matthews), on every other pixel and with a free
    gain. Returns the poses and the correlations (B,) before the last step, 0 for a small overlap.
    """
    shape = weight.shape
    x, y = centred_axes(shape, moving)
    x, y = x[1:-1:2], y[1:-1:2]
    across = (moving[:, 1:-1:2, 2::2] - moving[:, 1:-1:2, :-2:2]) / 2
    down = (moving[:, 2::2, 1:-1:2] - moving[:, :-2:2, 1:-1:2]) / 2
    radius = min(shape) / 2  # measures turns in pixels at the rim
    turn = (x * down - y * across) / radius
    basis = torch.stack([across, down, turn, moving[:, 1:-1:2, 1:-1:2]], 1).flatten(2)
    own = weight[1:-1:2, 1:-1:2].flatten()
    source = torch.stack([fixed, weight.expand_as(fixed)], 1)
    identity = torch.eye(3, device=moving.device, dtype=moving.dtype)
    score = poses.new_zeros(len(poses))
    for _ in range(steps):
        seen, shared = sample(source, pose_grid(poses, x, y, shape)).flatten(2).unbind(1)
        shared = shared * own
        rows = torch.cat([basis, seen[:, None]], 1)
        sums = (rows * shared[:, None]) @ rows.mT
        energy, other = sums[:, 3, 3] + TINY, sums[:, 4, 4] + TINY
        score = sums[:, 3, 4] / (energy * other).sqrt()
        score = score * (shared.sum(1) > 0.8 * MIN_OVERLAP * own.square().sum())
        # Noise inflates the curvature by about the inverse of the correlation.
        agreement = score.clamp_min(0.6)[:, None]
        slope = sums[:, :3, 3] - sums[:, :3, 4] * (energy / other).sqrt()[:, None] / agreement
        curvature = sums[:, :3, :3] + 1e-4 * energy[:, None, None] * identity
        step = torch.linalg.solve_ex(curvature, slope)[0].clamp(-2, 2)
        cos, sin = poses[:, 2].cos(), poses[:, 2].sin()
        dx, dy, turned = step.unbind(1)
        poses = poses + torch.stack([cos * dx - sin * dy, sin * dx + cos * dy, turned / radius], 1)
    return poses, score


def guess(
    fixed: Tensor, moving: Tensor, weight: Tensor, angles: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Rough poses (B,3) and correlations (B,) at half size, with `moving` turned by (B,) angles."""
    half = weight[::2, ::2]
    if angles is None:
        shifts, scores = find_translations(
            fixed[:, ::2, ::2] * half, moving[:, ::2, ::2] * half, half
        )
        return F.pad(2 * shifts, (0, 1)), scores
    x, y = centred_axes(weight.shape, moving)
    grid = pose_grid(F.pad(-angles[:, None], (2, 0)), x[::2], y[::2], weight.shape)
    turned = sample((moving * weight).expand(len(angles), -1, -1)[:, None], grid)[:, 0]
    shifts, scores = find_translations(fixed[:, ::2, ::2] * half, turned, half)
    return torch.cat([2 * shifts, angles[:, None]], 1), scores


class Match(NamedTuple):
    """The pose of one image in another, and their correlation there."""

    pose: Pose
    score: float


def _matches(poses: Tensor, scores: Tensor) -> list[Match]:
    rows = torch.cat([poses, scores[:, None]], 1).tolist()
    return [Match(Pose(complex(x, y), angle), score) for x, y, angle, score in rows]


def register(fixed: Tensor, moving: Tensor, weight: Tensor, steps: int = 6) -> list[Match]:
    """Match pairs of (B,H,W) images that are turned by a few degrees at most."""
    return _matches(*refine(fixed, moving, weight, guess(fixed, moving, weight)[0], steps))


def polish(fixed: Tensor, moving: Tensor, weight: Tensor, pose: Pose) -> Match:
    """Match two (H,W) images from a pose that is nearly right."""
    start = moving.new_tensor([[pose.shift.real, pose.shift.imag, pose.angle]])
    return _matches(*refine(fixed[None], moving[None], weight, start, 3))[0]


def search(fixed: Tensor, moving: Tensor, weight: Tensor) -> Match:
    """Match two (H,W) images that may be turned by up to about 18°."""
    angles = torch.arange(-15.0, 16, 5, device=moving.device).deg2rad()
    poses, scores = guess(fixed[None], moving[None], weight, angles)
    return _matches(*refine(fixed[None], moving[None], weight, poses[scores.argmax()][None], 6))[0]
