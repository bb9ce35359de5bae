"""A probe's field of view, found over time, and the reduced frames that are registered."""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from pcle_torch.mosaic.field import tissue_mask
from pcle_torch.mosaic.pattern import core_spacing, smooth
from pcle_torch.mosaic.registration import centred_axes

CELLS = 144  # across a reduced frame, roughly
FINE, COARSE = 1.0, 5.0  # the Gaussians of the band-pass, in cells
PEDESTAL = 0.7  # of the mean, added before the logarithm so that dark noise does not dominate


def cell_size(shape: tuple[int, ...]) -> int:
    """The pixels to a cell, which is a pixel of a reduced frame."""
    return max(1, round(min(shape) / CELLS))


def reduce(frame: Tensor) -> Tensor:
    """The cells (h,w) of an (H,W) float frame, about the same centre."""
    cell = cell_size(frame.shape)
    height, width = (size // cell for size in frame.shape)
    top, left = (size % cell // 2 for size in frame.shape)
    crop = frame[None, None, top : top + height * cell, left : left + width * cell]
    return F.interpolate(crop, (height, width), mode="bilinear", antialias=True)[0, 0]


def _gaussian(size: int, sigma: float, device: torch.device) -> Tensor:
    at = torch.arange(size, device=device)
    distance = (at - at[:, None]).abs() / sigma
    return torch.exp(-0.5 * distance.clamp_max(5) ** 2) * (distance < 4)


class Probe:
    """All that follows from an (H,W) field of view. `spacing` is that of cores to smooth away."""

    def __init__(self, mask: Tensor, spacing: float | None = None) -> None:
        self.mask, self.spacing = mask, spacing
        self.cell = cell_size(mask.shape)
        self.inside = reduce(mask.float()) > 0.9999
        self.diameter = max(1.0, float(self.inside.sum()) * 4 / np.pi) ** 0.5  # in cells
        # The correlation that unrelated tissue does not reach, which is higher in a small field.
        self.chance = min(0.6, max(0.42, 52 / self.diameter))
        self.weight = ((_depth(self.inside) - 1) / 4).clamp(0, 1)
        fine = max(FINE, 1.5 / self.cell)
        self._blurs = []
        for sigma in (fine, COARSE):
            down, across = (_gaussian(size, sigma, mask.device) for size in self.inside.shape)
            cover = (down @ self.inside.float() @ across).clamp_min(1e-6)
            self._blurs.append((down, across, self.inside / cover))
        self.noise_gain = (1 / fine**2 + 1 / COARSE**2 - 4 / (fine**2 + COARSE**2)) / (4 * np.pi)

    def mean(self, cells: Tensor) -> Tensor:
        """The means (B,) of (B,h,w) over the field of view."""
        return cells.flatten(1) @ self.weight.flatten() / self.weight.sum().clamp_min(1e-6)

    def logarithm(self, cells: Tensor) -> Tensor:
        """Turn gain, shading and the fibres' transmission in (B,h,w) from factors into terms."""
        level = self.mean(cells).clamp_min(1e-3)[:, None, None]
        return (cells / (level * PEDESTAL)).log1p() * (PEDESTAL + 1) * self.inside

    def band(self, logarithms: Tensor) -> Tensor:
        """Band-pass (B,h,w), taking nothing from outside the field of view."""
        fine, coarse = (down @ logarithms @ across * scale for down, across, scale in self._blurs)
        return fine - coarse

    @cached_property
    def priority(self) -> Tensor:
        """(H,W): falls from the centre to 0 at the rim; on a disc, the distance to the rim."""
        depth = _depth(self.mask)
        x, y = centred_axes(depth.shape, depth)
        x, y = (axis - (axis * self.mask).sum() / self.mask.sum() for axis in (x, y))
        radius = torch.hypot(x, y)
        return (depth * ((radius * self.mask).max() + 1 - radius).clamp_min(1)).sqrt()

    @cached_property
    def outline(self) -> np.ndarray:
        """The ends of the mask's rows, as complex pixels from the image centre."""
        mask = self.mask.cpu().numpy()
        height, width = mask.shape
        rows = np.flatnonzero(mask.any(1))
        ends = np.stack([mask[rows].argmax(1), width - 1 - mask[rows, ::-1].argmax(1)])
        points: np.ndarray = ends - (width - 1) / 2 + 1j * (rows - (height - 1) / 2)
        return points.ravel()

    def clean(self, pixels: Tensor) -> Tensor:
        """An (H,W) float frame whose rim is continued outwards, so that it can be interpolated."""
        image = pixels.float()
        if self.spacing is not None:
            return smooth(image, self.mask, self.spacing / 2)
        return image.flatten().index_select(0, self._nearest).view_as(image)

    @cached_property
    def _nearest(self) -> Tensor:
        outside = ~self.mask.cpu().numpy()
        rows, columns = ndimage.distance_transform_edt(outside, None, False, True)
        return torch.from_numpy(rows * outside.shape[1] + columns).flatten().to(self.mask.device)


def _depth(mask: Tensor) -> Tensor:
    depth = ndimage.distance_transform_edt(np.pad(mask.cpu().numpy(), 1))[1:-1, 1:-1]
    return torch.from_numpy(depth.astype(np.float32)).to(mask.device)


class ProbeFinder:
    """Finds the field of view in the mean frame, and again whenever the evidence has quadrupled.

    A frame counts by the variance at its centre, so any number of blank ones weigh little.
    """

    def __init__(self, mask: Tensor | None, remove_fibres: bool) -> None:
        self.probe: Probe | None = None
        self._mask, self._remove_fibres = mask, remove_fibres
        self._total: Tensor | None = None
        self._evidence = self._used = 0.0

    def add(self, frame: Tensor) -> Tensor:
        """Count an (H,W) float frame, and return its cells."""
        cells = reduce(frame)
        height, width = (size // 4 for size in cells.shape)
        centre = cells[None, height:-height, width:-width]
        weight = float(F.avg_pool2d(centre, 4, ceil_mode=True).var(correction=0)) + 1e-9
        if self._total is None:
            self._total = torch.zeros_like(frame)
        self._evidence += weight
        self._total.lerp_(frame, weight / self._evidence)
        return cells

    def update(self) -> Probe | None:
        if self._total is not None and self._evidence > (4 if self.probe else 1.2) * self._used:
            self._used = self._evidence
            mask = tissue_mask(self._total) if self._mask is None else self._mask
            spacing = core_spacing(self._total, mask) if self._remove_fibres else None
            known = self.probe
            if known and known.spacing == spacing and torch.equal(known.mask, mask):
                return known
            if (probe := Probe(mask, spacing)).weight.any():
                self.probe = probe
        return self.probe
