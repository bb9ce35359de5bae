"""A probe's field of view, found over time, and the reduced frames that are registered."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from pcle_torch.mosaic.field import Field, moving_field
from pcle_torch.mosaic.pattern import core_spacing, smooth
from pcle_torch.ops.batching import upload
from pcle_torch.ops.frames import add_frames, reduce_frames
from pcle_torch.ops.poses import centred_axes

CELLS = 144  # across a reduced frame, roughly
FINE, COARSE = 1.0, 5.0  # the Gaussians of the band-pass, in cells
BROAD = 3.0  # the Gaussian that leaves little of mere grain, in cells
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
        ring = ndimage.maximum_filter(inside.numpy(), 17) & ~ndimage.maximum_filter(
            inside.numpy(), 9
        )
        self.ring = upload(torch.from_numpy(ring).flatten() / max(1, int(ring.sum())), device)
        """The weights of a mean over the cells a little way outside the field of view."""
        self._broad = [upload(_gaussian(size, BROAD) / BROAD, device) for size in inside.shape]
        self.noise_gain = (1 / fine**2 + 1 / COARSE**2 - 4 / (fine**2 + COARSE**2)) / (4 * np.pi)

    def is_like(self, mask: Tensor) -> bool:
        """Whether an (H,W) mask is this field of view, but for the finer points of its rim."""
        return bool((self.mask ^ mask).count_nonzero() < 0.02 * self.mask.count_nonzero())

    def mean(self, cells: Tensor) -> Tensor:
        """The means (B,) of (B,h,w) over the field of view."""
        return cells.flatten(1) @ self._shares

    def moments(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The means (B,) of x², xy and y², for two (B,h,w)."""
        both = torch.stack([x.flatten(1), y.flatten(1)], 1)
        products = (both * self._shares) @ both.mT
        return products[:, 0, 0], products[:, 0, 1], products[:, 1, 1]

    def logarithm(self, cells: Tensor) -> Tensor:
        """Turn gain, shading and the fibres' transmission in (B,h,w) from factors into terms."""
        level = self.mean(cells).clamp_min(1e-3)[:, None, None]
        return (cells / (level * PEDESTAL)).log1p_().mul_((PEDESTAL + 1) * self.inside)

    def band(self, logarithms: Tensor) -> Tensor:
        """Band-pass (B,h,w), taking nothing from outside the field of view."""
        fine, coarse = (down @ logarithms @ across * scale for down, across, scale in self._blurs)
        return fine - coarse

    def coarseness(self, bands: Tensor) -> Tensor:
        """The share (B,) of the power of (B,h,w) band-passed frames that lies in broad shapes."""
        weighted = bands * self.weight
        broad = self._broad[0] @ weighted @ self._broad[1]
        return self.mean(broad.square_()) / (self.mean(weighted.square_()) * 4 * np.pi**2 + 1e-12)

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


def motion_of(cells: Tensor, rounds: int, size: int) -> Tensor:
    """(rounds,3,h,w) sums over rounds of `size` frames. (B,h,w) begins with three earlier ones.

    They are of the changes that last for three steps, as a cut does not; of each frame times a
    weight that grows with its change; and of those weights. A frame of NaN is a missing one.
    """
    missing = 3 + rounds * size - len(cells)
    cells = F.pad(cells, (0, 0, 0, 0, 0, missing), value=torch.nan) if missing else cells
    lasting = cells.diff(dim=0).abs_().unfold(0, 3, 1).amin(-1)
    weights = lasting.mean((1, 2), keepdim=True).square_().expand_as(lasting)
    planes = torch.stack([lasting, cells[2:-1] * weights, weights], 1)
    return planes.view(rounds, size, *planes.shape[1:]).nansum(1)


class Sighting(NamedTuple):
    """What some frames say about the field of view."""

    total: Tensor
    """(H,W): the sum of each frame times its evidence."""
    motion: Tensor
    """As `motion_of` gives it."""
    frames: int
    evidence: float
    change: float
    """The sum of the lasting changes."""


class ProbeFinder:
    """Finds the field of view from the mean frame and from what moves.

    It looks again whenever the evidence or the motion has quadrupled.
    """

    def __init__(self, mask: Tensor | None, remove_fibres: bool) -> None:
        self.probe: Probe | None = None
        self.found: Field | None = None
        self._mask, self._remove_fibres = mask, remove_fibres
        self._total: Tensor | float = 0.0
        self._motion: Tensor | float = 0.0
        self._evidence = self._used = self._change = self._change_used = 0.0
        self._frames = 0

    @property
    def usual(self) -> Tensor:
        """(h,w): the mean of the reduced frames in which something moved, and NaN until then."""
        assert isinstance(self._motion, Tensor)
        return self._motion[1] / self._motion[2]

    def add(self, seen: Sighting) -> None:
        self._total = total = self._total + seen.total
        self._motion = motion = self._motion + seen.motion
        self._evidence += seen.evidence
        self._frames += seen.frames
        self._change += seen.change
        is_richer = self._evidence > (4 if self.probe else 1.2) * self._used
        if not is_richer and (self._mask is not None or self._change <= 4 * self._change_used):
            return
        self._change_used, mean = self._change, total.cpu() / self._evidence
        if (mask := self._mask) is None:
            change, frames, weights = motion.cpu().numpy()
            usual, cell = frames / weights.clip(1e-20), cell_size(mean.shape)
            self.found = moving_field(mean.numpy(), change / self._frames, usual, cell)
            mask = torch.from_numpy(self.found.mask)
        known = self.probe
        if is_richer:
            self._used = self._evidence
        elif known and known.is_like(mask):
            return
        spacing = core_spacing(mean, mask) if self._remove_fibres else None
        if known and known.spacing == spacing and torch.equal(known.mask, mask):
            return
        if not (probe := Probe(mask, spacing, total.device)).is_empty:
            self.probe = probe


def field_of(frames: Sequence[Tensor]) -> Field:
    """The field of view that a few (H,W) frames on the CPU show."""
    pixels, finder = torch.stack(list(frames)), ProbeFinder(None, remove_fibres=False)
    cells = reduce_frames(pixels, cell_size(pixels.shape[1:]))
    padded = F.pad(cells, (0, 0, 0, 0, 3, 0), value=torch.nan)
    evidence, motion = evidence_of(cells), motion_of(padded, 1, len(cells))[0]
    sums = float(evidence.sum()), float(motion[0].sum())
    finder.add(Sighting(add_frames(pixels, evidence), motion, len(pixels), *sums))
    assert finder.found is not None
    return finder.found
