"""Remember the tissue of earlier mosaics, so that each piece counts once."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.mosaic.probe import Probe
from pcle_torch.mosaic.registration import Match, Pair, likeness, search
from pcle_torch.ops.poses import Pose, centred_axes, pose_grid, sample
from pcle_torch.ops.registration import KEYS

ALIKE = 0.25  # the rough correlation from which two key frames are matched
SAME_TISSUE = 0.7  # the correlation at which tissue is taken to be seen again


@dataclass(eq=False)
class Region:
    """The tissue of one mosaic. It is forgotten with the last of its key frames."""

    links: "dict[Region, Pose]" = field(default_factory=dict)
    """The pose of this region in each earlier one that it is known to meet."""
    cover: Tensor | None = None
    """The finished mosaic's mask, in cells."""
    centre: complex = 0j
    """The centre of `cover`, in cells from that of the first frame."""
    moves: list[tuple[Pose, Pose]] = field(default_factory=list)
    """Frames' poses on the rigid path, which links rest on, and in the mosaic, if those differ."""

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
            final = self._between_mosaics(earlier, pose)
            shift, angle = Pose(-earlier.centre).after(final).after(Pose(self.centre))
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

    def _between_mosaics(self, earlier: "Region", link: Pose) -> Pose:
        """A link as the pose of one mosaic in the other, where their frames come closest."""
        if not self.moves and not earlier.moves:
            return link
        ours, theirs = (region.moves or [(Pose(), Pose())] for region in (self, earlier))
        here = np.array([link.after(rigid).shift for rigid, _ in ours])
        gaps = np.abs(here[:, None] - [rigid.shift for rigid, _ in theirs])
        row, column = divmod(int(gaps.argmin()), len(theirs))
        (own, own_final), (other, other_final) = ours[row], theirs[column]
        between = other.inverse().after(link).after(own)
        return other_final.after(between).after(own_final.inverse())


@dataclass(eq=False)
class Key:
    """A band-passed frame (h,w) that later ones are registered to."""

    band: Tensor
    pose: Pose
    region: Region

    @cached_property
    def small(self) -> Tensor:
        return _quarter(self.band)


class Memory:
    """The latest key frames of a video.

    Keys are announced with `expect` before they are added, so that the comparisons of many go in
    one batch. That only saves waits: each link is what it would be with keys given one by one.
    """

    def __init__(self) -> None:
        self._keys: deque[Key] = deque()
        self._coming: dict[Key, tuple[Tensor, Probe]] = {}
        self._likeness: dict[tuple[Key, Key], float] = {}
        self._matches: dict[tuple[Key, Key], Match] = {}

    def expect(self, key: Key, pattern: Tensor, probe: Probe) -> None:
        """Announce a key frame, with the fixed pattern (h,w) and the probe of its time."""
        self._coming[key] = pattern, probe

    def add(self, key: Key) -> None:
        """Keep the next key frame, and link its region to an earlier one with the same tissue."""
        others, (_, probe) = _unlinked(key, self._keys), self._coming[key]
        if any((other, key) not in self._likeness for other in others):
            self._compare_coming(probe)
        other = self._likest(key, others)
        if other and (other, key) not in self._matches:
            self._match_coming(probe)
        del self._coming[key]
        if other and (match := self._matches[other, key]).score > SAME_TISSUE:
            key.region.link(other.region, other.pose.after(match.pose).after(key.pose.inverse()))
        self._keep([*self._keys, key][-KEYS:])
        if not self._coming:
            self._likeness, self._matches = {}, {}

    def forget(self, region: Region) -> None:
        self._keep([key for key in self._keys if key.region is not region])

    def _keep(self, keys: list[Key]) -> None:
        """Regions that have lost their last key frame go with it."""
        self._keys, regions = deque(keys), {key.region for key in keys}
        for region in regions:
            region.links = {each: pose for each, pose in region.links.items() if each in regions}

    def _candidates(self, probe: Probe) -> Iterator[tuple[Key, list[Key]]]:
        """A probe's coming keys, each with those that it meets if no link is added before."""
        keys = deque(self._keys, KEYS)
        for key, (_, own) in self._coming.items():
            if own is probe:
                yield key, _unlinked(key, keys)
            keys.append(key)

    def _likest(self, key: Key, others: list[Key]) -> Key | None:
        best = max(others, key=lambda other: self._likeness.get((other, key), 0), default=None)
        return best if best and self._likeness.get((best, key), 0) > ALIKE else None

    def _compare_coming(self, probe: Probe) -> None:
        pairs: dict[tuple[Key, Key], Pair] = {}
        for key, others in self._candidates(probe):
            if others := [other for other in others if (other, key) not in self._likeness]:
                pattern = _quarter(self._coming[key][0])
                pairs |= {(other, key): Pair(other.small, key.small, pattern) for other in others}
        scores = likeness(list(pairs.values()), _quarter(probe.weight))
        self._likeness.update(zip(pairs, scores, strict=True))

    def _match_coming(self, probe: Probe) -> None:
        pairs = {
            (other, key): Pair(other.band, key.band, self._coming[key][0])
            for key, others in self._candidates(probe)
            if (other := self._likest(key, others)) and (other, key) not in self._matches
        }
        self._matches.update(zip(pairs, search(list(pairs.values()), probe.weight), strict=True))


def _unlinked(key: Key, keys: Iterable[Key]) -> list[Key]:
    return [k for k in keys if k.region is not key.region and k.region not in key.region.links]


def _quarter(image: Tensor) -> Tensor:
    """(h,w) at a quarter of the size, where comparing is quick and tolerates a turn."""
    return F.avg_pool2d(image[None], 3, 4)[0]
