"""Statistics of grey-level co-occurrence (Haralick et al. 1973), in square windows."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcle_torch.nn.descriptors import Descriptors, check_batch, grid_positions, takes_arrays
from pcle_torch.ops.batching import batch_size, in_batches
from pcle_torch.ops.precision import floating

WINDOW = 64
LEVELS = 32
SPAN = 3
"""The levels cover this many standard deviations on each side of a window's mean."""
DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1))
"""The second pixel of a pair: rows down, and columns right."""
STATISTICS = (
    *("angular_second_moment", "contrast", "correlation", "variance"),
    *("inverse_difference_moment", "sum_average", "sum_variance", "sum_entropy", "entropy"),
    *("difference_variance", "difference_entropy", "information_1", "information_2"),
    *("autocorrelation", "cluster_shade", "cluster_prominence", "dissimilarity"),
    *("maximum_probability", "inverse_difference", "normalised_inverse_difference"),
    "normalised_inverse_difference_moment",
)
"""Haralick's 13, then those of Soh and Tsatsoulis (1999) and of Clausi (2002)."""

_FLAT = 1e-6  # a deviation below this share of the brightness is a rounding error
_WINDOW_BYTES = 64 * WINDOW**2  # of working memory


def quantise(windows: Tensor, masks: Tensor) -> Tensor:
    """Grey levels from 0 (n, h, w) of each window's standardised tissue; `LEVELS` outside it."""
    area = masks.sum((1, 2), keepdim=True).clamp_min(1)
    windows = torch.where(masks, windows, 0).double()
    mean = windows.sum((1, 2), keepdim=True) / area
    centred = (windows - mean).mul_(masks)
    deviation = (centred.square().sum((1, 2), keepdim=True) / area).sqrt()
    gain = torch.where(deviation > _FLAT * mean.abs(), LEVELS / (2 * SPAN) / deviation, 0)
    levels = centred.mul_(gain).add_(LEVELS / 2).clamp_(0, LEVELS - 1).long()
    return torch.where(masks, levels, LEVELS)


def co_occurrence(levels: Tensor) -> Tensor:
    """Symmetric counts of neighbours that are both tissue: (n, h, w) → (n, 4, LEVELS, LEVELS)."""
    count, height, width = levels.shape
    side = LEVELS + 1
    first, padded = levels * side, F.pad(levels, (1, 1, 0, 1), value=LEVELS)
    counts = torch.zeros(len(DIRECTIONS), count, side**2, device=levels.device)
    ones = counts.new_ones(()).expand(count, height * width)
    for own, (down, right) in zip(counts, DIRECTIONS, strict=True):
        second = padded[:, down : down + height, 1 + right : 1 + right + width]
        own.scatter_add_(1, (first + second).flatten(1), ones)
    counts = counts.view(-1, count, side, side)[..., :LEVELS, :LEVELS].transpose(0, 1)
    return counts + counts.mT


def statistics(counts: Tensor) -> Tensor:
    """The `STATISTICS` of symmetric counts: (…, L, L) → (…, 21) float64.

    Levels count from 0 and entropies are in nats. With one level only, correlation is 1 and both
    information measures are 0. The sum variance is taken about the sum average.
    """
    size = counts.shape[-1]
    whole = counts.double().flatten(-2)
    total = whole.sum(-1, keepdim=True).clamp_min(1)
    joint = whole / total
    margin = joint.unflatten(-1, (size, size)).sum(-1)
    index = torch.arange(size, device=counts.device)

    def gathered(by: Tensor, bins: int) -> Tensor:
        """Whole counts add up exactly, so the order in which a GPU adds them cannot matter."""
        target = whole.new_zeros(*whole.shape[:-1], bins)
        return target.scatter_add_(-1, by.flatten().expand_as(whole), whole) / total

    sums = gathered(index[:, None] + index, 2 * size - 1)
    differences = gathered((index[:, None] - index).abs(), size)
    level = index.double()
    mean, dissimilarity, contrast = margin @ level, differences @ level, differences @ level**2
    variance = (margin * (level - mean[..., None]) ** 2).sum(-1)
    from_mean = torch.arange(2 * size - 1, device=counts.device) - 2 * mean[..., None]
    sum_variance, shade, prominence = ((sums * from_mean**power).sum(-1) for power in (2, 3, 4))
    covariance = variance - contrast / 2
    entropy, marginal_entropy = _entropy(joint), _entropy(margin)
    information = (2 * marginal_entropy - entropy).clamp_min(0)
    columns = (
        joint.square().sum(-1),
        contrast,
        torch.where(variance > 0, covariance / variance, 1),
        variance,
        differences @ (1 / (1 + level**2)),
        2 * mean,
        sum_variance,
        _entropy(sums),
        entropy,
        contrast - dissimilarity**2,
        _entropy(differences),
        torch.where(variance > 0, -information / marginal_entropy, 0),
        (1 - torch.exp(-2 * information)).sqrt(),
        covariance + mean**2,
        shade,
        prominence,
        dissimilarity,
        joint.amax(-1),
        differences @ (1 / (1 + level)),
        differences @ (1 / (1 + level / size)),
        differences @ (1 / (1 + (level / size) ** 2)),
    )
    return torch.stack(columns, dim=-1)


def _entropy(shares: Tensor) -> Tensor:
    return -(shares * shares.clamp_min(1e-30).log()).sum(-1)


class Haralick(nn.Module):
    """The 21 `STATISTICS` of adjoining 64×64 windows, each the mean over four directions.

    Centres are at 32 + 64 · k, row by row. A window is valid when at least half of it is tissue.
    Its levels follow its own mean and deviation, so it ignores affine changes of brightness.
    Invalid windows give zeros. It counts whole grey levels, so it has no gradient.
    """

    margin = WINDOW // 2
    stride = step = WINDOW

    @takes_arrays
    @torch.no_grad()
    def forward(self, images: Tensor, masks: Tensor | None = None) -> Descriptors:
        """Describe (B, 1, H, W) images inside masks of the same shape, bool or 0/1.

        Returns descriptors (B, N, 21), valid (B, N) and positions (N, 2), where N is
        ⌈H / 64⌉ · ⌈W / 64⌉. They are float64 for float64 images, else float32.
        """
        masks = check_batch(images, masks, 2)
        planes, device = images[:, 0].to(floating(images)), images.device
        inside = _windows(planes.isfinite() if masks is None else planes.isfinite() & masks)
        windows = _windows(planes)

        def work(part: slice) -> Tensor:
            return statistics(co_occurrence(quantise(windows[part], inside[part]))).mean(1)

        size = batch_size(device, _WINDOW_BYTES, on_cpu=64, most=4096)
        described = torch.cat(list(in_batches(work, len(windows), size, "describe a window")))
        ys, xs = (torch.arange(0, n, WINDOW, device=device) + self.margin for n in planes.shape[1:])
        valid = (2 * inside.sum((1, 2)) >= WINDOW**2).view(len(planes), len(ys) * len(xs))
        descriptors = described.to(planes).view(*valid.shape, len(STATISTICS)) * valid[..., None]
        return Descriptors(descriptors, valid, grid_positions(xs, ys).to(planes))


def _windows(planes: Tensor) -> Tensor:
    """(B, H, W) → (B · N, 64, 64), padded with zeros."""
    padded = F.pad(planes, (0, -planes.shape[2] % WINDOW, 0, -planes.shape[1] % WINDOW))
    return padded.unfold(1, WINDOW, WINDOW).unfold(2, WINDOW, WINDOW).flatten(0, 2)
