"""A probe's field of view, found over time, and the reduced frames that are registered."""

from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from pcle_torch.mosaic.field import tissue_mask
from pcle_torch.mosaic.pattern import core_spacing, smooth
from pcle_torch.ops.batching import upload
from pcle_torch.ops.frames import reduce_frames
from pcle_torch.ops.poses import centred_axes

CELLS = 144  # across a reduced frame, roughly
FINE, COARSE = 1.0, 5.0  # the Gaussians of the band-pass, in cells
PEDESTAL = 0.7  # of the mean, added before the logarithm so that dark noise does not dominate


def cell_size(shape: tuple[int, ...]) -> int:
    """The pixels to a cell, which is a pixel of a reduced frame."""
    return max(1, round(min(shape) / CELLS))


def _gaussian(size: int, sigma: float) -> Tensor:
    at = torch.arange(size)
    distance = (at - at[:, None]).abs() / sigma
    return torch.exp(-0.5 * distance.clamp_max(5) ** 2) * (distance < 4)


class Probe:
    """All that follows from an (H,W) field of view. `spacing` is that of cores to smooth away.

    The mask stays on the CPU. What frames are multiplied by is on the device.
    """

    def __init__(self, mask: Tensor, spacing: float | None, device: torch.device) -> None:
        self.mask, self.spacing, self.device = mask, spacing, device
        self.cell = cell_size(mask.shape)
        inside = reduce_frames(mask[None].to(torch.uint8), self.cell)[0] > 0.9999
        self.diameter = max(1.0, float(inside.sum()) * 4 / np.pi) ** 0.5  # in cells
        # The correlation that unrelated tissue does not reach, which is higher in a small field.
        self.chance = min(0.6, max(0.42, 52 / self.diameter))
        weight = ((_depth(inside) - 1) / 4).clamp(0, 1)
        self.is_empty = not weight.any()
        self.inside, self.weight = upload(inside.float(), device), upload(weight, device)
        self._shares = upload(weight.flatten() / weight.sum().clamp_min(1e-6), device)
        fine = max(FINE, 1.5 / self.cell)
        self._blurs = []
        for sigma in (fine, COARSE):
            down, across = (_gaussian(size, sigma) for size in inside.shape)
            cover = (down @ inside.float() @ across).clamp_min(1e-6)
            self._blurs.append([upload(x, device) for x in (down, across, inside / cover)])
        self.noise_gain = (1 / fine**2 + 1 / COARSE**2 - 4 / (fine**2 + COARSE**2)) / (4 * np.pi)

    def mean(self, cells: Tensor) -> Tensor:
        """The means (B,) of (B,h,w) over the field of view."""
        return cells.flatten(1) @ self._shares

    def logarithm(self, cells: Tensor) -> Tensor:
        """Turn gain, shading and the fibres' transmission in (B,h,w) from factors into terms."""
        level = self.mean(cells).clamp_min(1e-3)[:, None, None]
        return (cells / (level * PEDESTAL)).log1p_().mul_((PEDESTAL + 1) * self.inside)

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
        nearness = ((radius * self.mask).max() + 1 - radius).clamp_min(1)
        return upload((depth * nearness).sqrt(), self.device)

    @cached_property
    def outline(self) -> np.ndarray:
        """The ends of the mask's rows, as complex pixels from the image centre."""
        mask = self.mask.numpy()
        height, width = mask.shape
        rows = np.flatnonzero(mask.any(1))
        ends = np.stack([mask[rows].argmax(1), width - 1 - mask[rows, ::-1].argmax(1)])
        points: np.ndarray = ends - (width - 1) / 2 + 1j * (rows - (height - 1) / 2)
        return points.ravel()

    def clean(self, pixels: Tensor) -> Tensor:
        """(…,H,W) frames as floats on the device, with the rim continued for interpolation."""
        image = upload(pixels, self.device).float()
        if self.spacing is not None:
            mask = upload(self.mask, self.device)
            frames = [smooth(each, mask, self.spacing / 2) for each in image.view(-1, *mask.shape)]
            return torch.stack(frames).view_as(image)
        (beyond, nearest), flat = self._rim, image.flatten(-2)
        return flat.index_copy_(-1, beyond, flat.index_select(-1, nearest)).view_as(image)

    @cached_property
    def _rim(self) -> Tensor:
        """(2,N): the pixels just outside the mask, and the nearest one inside for each."""
        mask = self.mask.numpy()
        beyond = np.flatnonzero(ndimage.maximum_filter(mask, 5) & ~mask)
        rows, columns = ndimage.distance_transform_edt(~mask, None, False, True).reshape(2, -1)
        pixels = np.stack([beyond, rows[beyond] * mask.shape[1] + columns[beyond]])
        return upload(torch.from_numpy(pixels), self.device)


def _depth(mask: Tensor) -> Tensor:
    depth = ndimage.distance_transform_edt(np.pad(mask.numpy(), 1))[1:-1, 1:-1]
    return torch.from_numpy(depth.astype(np.float32))


def evidence_of(cells: Tensor) -> Tensor:
    """How much (B,h,w) frames count: the variance at their centre, so blank ones weigh little."""
    height, width = (size // 4 for size in cells.shape[1:])
    centres = F.avg_pool2d(cells[:, height:-height, width:-width], 4, ceil_mode=True)
    return centres.var((1, 2), correction=0) + 1e-9


class ProbeFinder:
    """Finds the field of view in the mean frame, and again whenever the evidence has quadrupled."""

    def __init__(self, mask: Tensor | None, remove_fibres: bool) -> None:
        self.probe: Probe | None = None
        self._mask, self._remove_fibres = mask, remove_fibres
        self._total: Tensor | float = 0.0
        self._evidence = self._used = 0.0

    def add(self, total: Tensor, evidence: float) -> None:
        """Count frames by the (H,W) sum of each times its evidence, and the sum of that."""
        self._total = total = self._total + total
        self._evidence += evidence
        if self._evidence <= (4 if self.probe else 1.2) * self._used:
            return
        self._used, mean = self._evidence, total.cpu() / self._evidence
        mask = tissue_mask(mean) if self._mask is None else self._mask
        spacing = core_spacing(mean, mask) if self._remove_fibres else None
        known = self.probe
        if known and known.spacing == spacing and torch.equal(known.mask, mask):
            return
        if not (probe := Probe(mask, spacing, total.device)).is_empty:
            self.probe = probe
