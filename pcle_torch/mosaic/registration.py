"""Match pairs of band-passed frames, in batches: roughly by correlation, and then finely."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from pcle_torch.ops.batching import batch_size, in_batches
from pcle_torch.ops.poses import Pose, centred_axes, pose_grid, sample
from pcle_torch.ops.registration import MIN_OVERLAP, TINY, refine

TURNS = 7  # that a search tries, 5° apart


class Pair(NamedTuple):
    """Two (h,w) frames, and the fixed pattern that is taken from both."""

    fixed: Tensor
    moving: Tensor
    pattern: Tensor


class Match(NamedTuple):
    """The pose of one image in another, and their correlation there."""

    pose: Pose
    score: float


def find_translations(
    fixed: Tensor, moving: Tensor, mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Cross-correlate (…,H,W) zero-mean images, whose batches broadcast to B pairs.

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
    flat = surface.reshape(-1, height * width)
    peak, index = flat.max(1)
    row, column = index // width, index % width

    def vertex(whole: Tensor, side: int, first: Tensor, stride: int) -> Tensor:
        beside = torch.stack([whole - 1, whole + 1], 1) % side * stride + first[:, None]
        before, after = flat.gather(1, beside).unbind(1)
        part = (after - before) / (2 * (2 * peak - before - after)).clamp_min(TINY)
        return torch.add(torch.remainder(whole + side // 2, side) - side // 2, part)

    x, y = vertex(column, width, index - column, 1), vertex(row, height, column, width)
    norms = [torch.linalg.vector_norm(images, dim=(-2, -1)) for images in (fixed, moving)]
    return torch.stack([x, y], 1), peak / (norms[0] * norms[1]).clamp_min(TINY).flatten()


def guess(fixed: Tensor, moving: Tensor, weight: Tensor) -> Tensor:
    """Rough poses (B,3) of (B,h,w) images, with no turn, found at half size."""
    half = weight[::2, ::2]
    shifts, _ = find_translations(fixed[:, ::2, ::2] * half, moving[:, ::2, ::2] * half, half)
    return F.pad(2 * shifts, (0, 1))


def guess_turned(fixed: Tensor, moving: Tensor, weight: Tensor) -> Tensor:
    """The same, at the best of several turns."""
    angles = ((torch.arange(TURNS, device=moving.device) - TURNS // 2) * 5.0).deg2rad()
    (x, y), half = centred_axes(weight.shape, moving), weight[::2, ::2]
    grid = pose_grid(F.pad(-angles[:, None], (2, 0)), x[::2], y[::2], weight.shape)
    turned = sample((moving * weight).expand(TURNS, -1, -1, -1), grid)
    shifts, scores = find_translations(fixed[:, ::2, ::2] * half, turned, half)
    best = scores.view(TURNS, -1).argmax(0)
    shifts = shifts.view(TURNS, -1, 2).gather(0, best[None, :, None].expand(-1, -1, 2))[0]
    return torch.cat([2 * shifts, angles[best, None]], 1)


def register(pairs: Sequence[Pair], weight: Tensor, steps: int = 6) -> list[Match]:
    """Match frames that are turned by a few degrees at most; `weight` is the field of view."""
    return _matches(guess, pairs, weight, steps, 1)


def search(pairs: Sequence[Pair], weight: Tensor) -> list[Match]:
    """Match frames that may be turned by up to about 18°."""
    return _matches(guess_turned, pairs, weight, 6, TURNS)


def likeness(pairs: Sequence[Pair], weight: Tensor) -> list[float]:
    """The best correlation of each pair over all shifts."""

    def score(fixed: Tensor, moving: Tensor) -> Tensor:
        return find_translations(fixed * weight, moving * weight, weight)[1][:, None]

    return [row[0] for row in _compared(score, pairs, 1)]


def _matches(
    rough: Callable[[Tensor, Tensor, Tensor], Tensor],
    pairs: Sequence[Pair],
    weight: Tensor,
    steps: int,
    turns: int,
) -> list[Match]:
    def match(fixed: Tensor, moving: Tensor) -> Tensor:
        poses, scores = refine(fixed, moving, weight, rough(fixed, moving, weight), steps)
        return torch.cat([poses, scores[:, None]], 1)

    return [Match(Pose.of(row), row[-1]) for row in _compared(match, pairs, turns)]


def _compared(
    compare: Callable[[Tensor, Tensor], Tensor], pairs: Sequence[Pair], turns: int
) -> list[list[float]]:
    """A row of numbers for each pair, for one wait on the device."""
    if not pairs:
        return []

    def work(part: slice) -> Tensor:
        fixed, moving, pattern = map(torch.stack, zip(*pairs[part], strict=True))
        return compare(fixed.sub_(pattern), moving.sub_(pattern))

    cells = pairs[0].fixed.numel() * turns
    size = batch_size(pairs[0].fixed.device, 64 * cells, on_cpu=2**19 // cells + 1, most=4096)
    return torch.cat(list(in_batches(work, len(pairs), size, "register frames"))).tolist()
