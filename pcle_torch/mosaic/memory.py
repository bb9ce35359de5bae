"""Remember the tissue of earlier mosaics, so that each piece counts once."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.mosaic.pattern import FixedPattern
from pcle_torch.mosaic.probe import Probe
from pcle_torch.mosaic.registration import Pose, centred_axes, guess, pose_grid, sample, search

KEYS = 96  # key frames remembered
SAME_TISSUE = 0.7  # the correlation at which tissue is taken to be seen again


@dataclass(eq=False)
class Region:
    """The tissue of one mosaic. It is forgotten with the last of its key frames."""

    links: "WeakKeyDictionary[Region, Pose]" = field(default_factory=WeakKeyDictionary)
    """The pose of this region in each earlier one that it is known to meet."""
    cover: Tensor | None = None
    """The finished mosaic's mask, in cells."""
    centre: complex = 0j
    """The centre of `cover`, in cells from that of the first frame."""

    def link(self, earlier: "Region", pose: Pose) -> None:
        self.links[earlier] = pose
        for other, further in earlier.links.items():
            self.links.setdefault(other, further.after(pose))

    def close(self, mask: Tensor, corner: complex, cell: int) -> Tensor | None:
        """Keep the (H,W) mask, and return the part of it that is new, or None if all is.

        `corner` is its first pixel, in pixels from the centre of the first frame.
        """
        self.cover = mask[::cell, ::cell].clone()
        height, width = self.cover.shape
        self.centre = corner / cell + complex(width - 1, height - 1) / 2
        seen = torch.zeros(height, width)
        x, y = centred_axes(seen.shape, seen)
        for earlier, pose in self.links.items():
            if earlier.cover is None:
                continue
            shift, angle = Pose(-earlier.centre).after(pose).after(Pose(self.centre))
            if abs(shift) < max(height, width) + max(earlier.cover.shape):
                poses = torch.tensor([[shift.real, shift.imag, angle]])
                grid = pose_grid(poses, x, y, earlier.cover.shape)
                seen += sample(earlier.cover[None, None].float(), grid)[0, 0]
        # A cell more all round leaves no slivers along a rim that was seen twice.
        stale = F.max_pool2d(seen[None], 3, 1, 1)[0] > 0.5 if self.links else None
        if stale is None or not stale.any():
            return None
        stale = stale.repeat_interleave(cell, 0).repeat_interleave(cell, 1)
        return mask & ~stale[: mask.shape[0], : mask.shape[1]]


class Key(NamedTuple):
    """A band-passed frame (h,w) that later ones are registered to."""

    band: Tensor
    pose: Pose
    region: Region


class Memory:
    """The latest key frames of a video."""

    def __init__(self, pattern: FixedPattern, *, linking: bool = True) -> None:
        self.keys: deque[Key] = deque(maxlen=KEYS)
        self._pattern, self._linking = pattern, linking

    def add(self, key: Key, probe: Probe) -> None:
        """Keep a key frame, and link its region to an earlier one that shows the same tissue."""
        region = key.region
        others = [k for k in self.keys if k.region is not region and k.region not in region.links]
        self.keys.append(key)
        if not (others and self._linking):
            return
        bands = self._pattern.remove(torch.stack([other.band for other in others]))
        band = self._pattern.remove(key.band)
        score, best = _likeness(bands, band, probe.weight).max(0)
        if score > 0.25:
            match, other = search(bands[best], band, probe.weight), others[int(best)]
            if match.score > SAME_TISSUE:
                region.link(other.region, other.pose.after(match.pose).after(key.pose.inverse()))

    def forget(self, region: Region) -> None:
        self.keys = deque((key for key in self.keys if key.region is not region), KEYS)


def _likeness(bands: Tensor, band: Tensor, weight: Tensor) -> Tensor:
    """Best correlations (B,) at a quarter of the size, which is quick and tolerates a turn."""
    bands, band, weight = (
        F.avg_pool2d(images, 3, 2) for images in (bands, band[None], weight[None])
    )
    return guess(bands, band, weight[0])[1]
