"""Match pairs of band-passed frames, in batches: roughly by correlation, and then finely."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from pcle_torch.ops.batching import batch_size, has_queue, in_batches
from pcle_torch.ops.poses import Pose, centred_axes, pose_grid, sample
from pcle_torch.ops.registration import MIN_OVERLAP, TINY, refine
from pcle_torch.threads import Combiner

TURNS = 7  # that a search tries, 5° apart
TURN_MARGIN = 0.05  # many more poses are tried across a gap or a turn, so chance scores higher

Comparison = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From fixed and moving frames (B,h,w) and their weight, (h,w) or (B,h,w), to a row for each."""
Row = list[float]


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
    correlations (B,) there. Without a mask the images wrap around. With a `mask` of weights,
    (H,W) or one for each `fixed`, outside which they are 0, they do not, and partial overlaps are
    compensated.
    """
    size = list(fixed.shape[-2:])
    if mask is not None:
        size = [next_fast_len(int(1.6 * side), real=True) for side in size]
    spectrum = torch.fft.rfft2(fixed, size) * torch.fft.rfft2(moving, size).conj()
    surface = torch.fft.irfft2(spectrum, size)
    if mask is not None:
        overlap = torch.fft.irfft2(torch.fft.rfft2(mask, size).abs().square(), size)
        overlap = overlap / overlap[..., :1, :1]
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
    half = weight[..., ::2, ::2]
    shifts, _ = find_translations(fixed[:, ::2, ::2] * half, moving[:, ::2, ::2] * half, half)
    return F.pad(2 * shifts, (0, 1))


def guess_turned(fixed: Tensor, moving: Tensor, weight: Tensor) -> Tensor:
    """The same, at the best of several turns."""
    angles = ((torch.arange(TURNS, device=moving.device) - TURNS // 2) * 5.0).deg2rad()
    (x, y), half = centred_axes(moving.shape[1:], moving), weight[..., ::2, ::2]
    grid = pose_grid(F.pad(-angles[:, None], (2, 0)), x[::2], y[::2], moving.shape[1:])
    turned = sample((moving * weight).expand(TURNS, -1, -1, -1), grid)
    shifts, scores = find_translations(fixed[:, ::2, ::2] * half, turned, half)
    best = scores.view(TURNS, -1).argmax(0)
    shifts = shifts.view(TURNS, -1, 2).gather(0, best[None, :, None].expand(-1, -1, 2))[0]
    return torch.cat([2 * shifts, angles[best, None]], 1)


def register(pairs: Sequence[Pair], weight: Tensor, steps: int = 6) -> list[Match]:
    """Match frames that are turned by a few degrees at most; `weight` is the field of view."""
    return _matches(compared(_Refined(guess, steps), 1, pairs, weight))


def search(pairs: Sequence[Pair], weight: Tensor) -> list[Match]:
    """Match frames that may be turned by up to about 18°."""
    return _matches(compared(_Refined(guess_turned, 6), TURNS, pairs, weight))


def likeness(pairs: Sequence[Pair], weight: Tensor) -> list[float]:
    """The best correlation of each pair over all shifts."""
    return [row[0] for row in compared(_correlation, 1, pairs, weight)]


@dataclass(frozen=True)
class _Refined:
    """A comparison that gives each pair's pose and correlation, (B,4)."""

    rough: Comparison
    steps: int

    def __call__(self, fixed: Tensor, moving: Tensor, weight: Tensor) -> Tensor:
        poses, scores = refine(fixed, moving, weight, self.rough(fixed, moving, weight), self.steps)
        return torch.cat([poses, scores[:, None]], 1)


def _correlation(fixed: Tensor, moving: Tensor, weight: Tensor) -> Tensor:
    return find_translations(fixed * weight, moving * weight, weight)[1][:, None]


def _matches(rows: list[Row]) -> list[Match]:
    return [Match(Pose.of(row), row[-1]) for row in rows]


def compared(compare: Comparison, turns: int, pairs: Sequence[Pair], weight: Tensor) -> list[Row]:
    """A row of numbers for each pair, which is tried in `turns` ways.

    On a GPU, recordings read side by side share a batch.
    """
    items = [(pair, weight) for pair in pairs]
    if not items:
        return []
    if has_queue(weight.device):
        return _combiner(compare, turns, weight.shape, weight.device)(items)
    return _compare_all(compare, turns, items)


@lru_cache(64)
def _combiner(
    compare: Comparison, turns: int, shape: torch.Size, device: torch.device
) -> Combiner[tuple[Pair, Tensor], Row]:
    """One for each kind of work that can go into one batch."""
    return Combiner(partial(_compare_all, compare, turns))


def _compare_all(compare: Comparison, turns: int, items: list[tuple[Pair, Tensor]]) -> list[Row]:
    """Pairs with their fields of view, for one wait on the device."""

    def work(part: slice) -> Tensor:
        pairs, weights = zip(*items[part], strict=True)
        fixed, moving, pattern = map(torch.stack, zip(*pairs, strict=True))
        shared = all(weight is weights[0] for weight in weights)
        weight = weights[0] if shared else torch.stack(weights)
        return compare(fixed.sub_(pattern), moving.sub_(pattern), weight)

    cells, device = items[0][1].numel() * turns, items[0][1].device
    size = batch_size(device, 64 * cells, on_cpu=2**19 // cells + 1, most=4096)
    return torch.cat(list(in_batches(work, len(items), size, "register frames"))).tolist()
