"""What the probe adds to every frame: the honeycomb of fibre cores, scratches and shading."""

import math
from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.mosaic.image import Mosaic
from pcle_torch.ops.batching import upload

PLACES = 48  # frames that the fixed pattern is learnt from
WINDOW = 256  # pixels; the side of the square in which the honeycomb is sought


class FixedPattern:
    """The part of band-passed frames of an (h,w) `shape` that stays while the tissue moves.

    It is learnt only from frames unlike all that it holds, so a resting probe adds nothing.
    """

    def __init__(self, shape: tuple[int, int], device: torch.device) -> None:
        self.estimate = torch.zeros(shape, device=device)
        """Learning replaces it, so one that is held stays as it was."""
        self._places = torch.zeros(0, *shape, device=device)
        self._coarsen, self._enlarge = (
            [upload(matrix, device) for matrix in pair]
            for pair in zip(*map(_resizing, shape), strict=True)
        )

    def __len__(self) -> int:
        return len(self._places)

    def likeness(self, bands: Tensor) -> Tensor:
        """The correlations (B, len(self) + B) of (B,h,w) frames with those held, and each other."""
        frames = torch.cat([self._places[:, ::2, ::2], bands[:, ::2, ::2]])
        units = F.normalize(frames.sub_(self.estimate[::2, ::2]).flatten(1))
        return units[len(self) :] @ units.T

    def learn(
        self, bands: Tensor, likeness: Sequence[Sequence[float]], noise: Mapping[int, float]
    ) -> None:
        """Consider some of (B,h,w) frames: `noise` has, by row, the noisy share of their power."""
        known = len(self)
        kept = list(range(known))
        for new, share in noise.items():
            if all(likeness[new][old] < 0.75 * (1 - share) for old in kept):
                kept.append(known + new)
        if len(kept) > known:
            rows = (self._places[i] if i < known else bands[i - known] for i in kept[-PLACES:])
            self._places = torch.stack(list(rows))
            if len(self) >= 4:
                self.estimate = self._estimated(self._places)

    def _estimated(self, places: Tensor) -> Tensor:
        count, mean, work = len(places), places.mean(0), torch.empty_like(places)
        # The pattern shows best where the tissue is plain, so weigh by the inverse local variance.
        for _ in range(2):
            spread = (places[:, ::2, ::2] - mean[::2, ::2]).square_()
            spread = self._coarsen[0] @ (spread @ self._coarsen[1].T)
            trust = (spread + (0.1 * spread.mean(0) + 1e-12)).reciprocal_()
            trust = self._enlarge[0] @ (trust / trust.sum(0)) @ self._enlarge[1].T
            mean = torch.mul(trust, places, out=work).sum(0)
        # Wiener's gain: the mean holds the pattern and what the tissue has left in it.
        power = mean.square().mean().clamp_min(1e-12)
        tissue = torch.sub(places, mean, out=work).mul_(trust).square_().mean()
        return mean * (1 - tissue / power * (count**2 / (count - 1))).clamp_min(0)


def _resizing(size: int) -> tuple[Tensor, Tensor]:
    """Matrices along an axis: from every other cell to coarse local means, and back to all."""
    coarsen = F.avg_pool1d(F.avg_pool1d(torch.eye((size + 1) // 2), 2, ceil_mode=True), 3, 1, 1)
    return coarsen.T, F.interpolate(torch.eye(coarsen.shape[1])[None], size, mode="linear")[0].T


def core_spacing(image: Tensor, mask: Tensor) -> float | None:
    """The distance between fibre cores in pixels, or None if (H,W) `image` shows no honeycomb.

    Cores make a ring in the spectrum, or six peaks on one, where that of tissue only falls.
    """
    side = min(WINDOW, *image.shape)
    if side < 32 or not mask.any():
        return None
    stride = side // 8
    cover = F.avg_pool2d(F.avg_pool2d(mask[None].float(), stride), 8, 1)[0]
    best = (cover == cover.max()).nonzero()
    middle = best[(best - best.float().mean(0)).square().sum(1).argmin()]
    top, left = (
        min(int(at) * stride, size - side) for at, size in zip(middle, mask.shape, strict=True)
    )
    box = slice(top, top + side), slice(left, left + side)
    patch, inside = image[box].float(), mask[box]
    hann = torch.hann_window(side, device=image.device)
    patch = (patch - patch[inside].mean()) * inside * hann * hann[:, None]
    power = torch.fft.fft2(patch).abs().square().flatten().cpu()
    axis = torch.fft.fftfreq(side)
    frequency = torch.complex(*torch.meshgrid(axis, axis, indexing="xy")).flatten()
    rings = side // 2 if side < 128 else 64
    ring = (frequency.abs() * 2 * rings).round().long()
    counts = ring.bincount()[:rings]
    profile = ring.bincount(power)[:rings] / counts
    trough = profile[2:].cummin(0)[0]
    excess = F.pad((profile[2:] - 3 * trough).clamp_min(0), (2, 0)) * counts
    excess[: rings // 7] = 0  # cores are under 16 pixels apart
    peak = int(excess.argmax())
    near = (ring - peak).abs() <= 1
    energy = power[near].sum()
    if excess[peak] <= 0.002 * power.sum():
        return None
    # Stripes have two peaks and compression blocks four.
    for fold in (2, 4):
        if (power[near] * frequency[near].sgn() ** fold).sum().abs() > 0.6 * energy:
            return None
    return 2 / math.sqrt(3) / float((power[near] * frequency[near].abs()).sum() / energy)


def smooth(image: Tensor, mask: Tensor, sigma: float) -> Tensor:
    """Gaussian blur of an (H,W) float image that takes nothing from outside the mask."""
    reach = math.ceil(3 * sigma)
    taps = [math.exp(-0.5 * (offset / sigma) ** 2) for offset in range(reach + 1)]
    planes = torch.stack([image * mask, mask.to(image.dtype)])
    for dim in (1, 2):
        total, size = planes.clone(), planes.shape[dim]
        for offset in range(1, min(reach + 1, size)):
            for to, start in ((0, offset), (offset, 0)):
                part = planes.narrow(dim, start, size - offset)
                total.narrow(dim, to, size - offset).add_(part, alpha=taps[offset])
        planes = total
    return planes[0] / planes[1].clamp_min(1e-6)


def remove_fibres(mosaic: Mosaic) -> Mosaic:
    """Blur by half the core spacing. An image with no honeycomb is returned as it is."""
    spacing = core_spacing(*mosaic)
    if spacing is None:
        return mosaic
    image = smooth(mosaic.image.float(), mosaic.mask, spacing / 2).round_()
    return Mosaic((image * mosaic.mask).to(mosaic.image.dtype), mosaic.mask)
