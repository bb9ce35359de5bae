"""Which frames show no usable tissue: the blank, the saturated and the smeared."""

from collections import deque
from collections.abc import Sequence
from statistics import median, median_high
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pcle_torch.mosaic.probe import Probe

NEIGHBOURS = 7  # on each side, against which sharpness is judged
DARK = 0.15  # of the usual brightness and contrast
SMEARED = 0.35  # of the neighbours' sharpness
NOISE = 3.0  # the most structure that noise alone shows
STREAKED = 0.3  # of isotropy
HAZE_CONTRAST, HAZE_GRAIN = 0.1, 0.11  # the most that haze shows
HAZE_SHARPNESS = 0.5  # of the usual
GRAIN = 0.125  # the most coarseness that noise shows, if its grain is up to a cell wide
CARD = 0.5  # of the field, over which a title card has one level
SEEN_AGAIN = 0.7  # of the correlation that the noise of two frames allows


class Quality(NamedTuple):
    level: float
    """The mean grey level."""
    contrast: float
    """The band-passed amplitude, as a share of the level."""
    structure: float
    """The band-passed power over what white noise would give."""
    sharpness: float
    """The power of the slope in the direction where it is least."""
    saturated: bool
    isotropy: float
    """The power of the slope in the direction where it is least, over that where it is most."""

    @property
    def grain(self) -> float:
        """How fine the texture is, whatever its contrast."""
        return self.sharpness / self.contrast**2


def clipped(cells: Tensor) -> Tensor:
    """Where (B,h,w) frames reach the top of the smallest bit depth, from 8, that holds them."""
    top = (cells.amax((1, 2), keepdim=True) + 0.5).log2().ceil().clamp_min(8).exp2() - 1
    return cells > 0.98 * top


def measure(
    probe: Probe,
    cells: Tensor,
    logarithms: Tensor,
    bands: Tensor,
    pattern: Tensor,
) -> Tensor:
    """The rows (B,6) that `quality_of` reads, for (B,h,w) frames and the (h,w) fixed pattern."""
    tissue = bands - pattern
    # A frame of noise alone lacks the pattern, so taking it away would add structure.
    power = torch.minimum(probe.mean(bands.square()), probe.mean(tissue.square()))
    twist = F.pad(logarithms.diff(dim=1).diff(dim=2), (0, 1, 0, 1))
    # Reducing a frame correlates neighbouring cells, which hides some of the noise from `twist`.
    noise = probe.mean(twist.square_()) * (probe.noise_gain / 4 * (1 if probe.cell == 1 else 3))
    x, y = F.pad(tissue.diff(dim=2), (0, 1)), F.pad(tissue.diff(dim=1), (0, 0, 0, 1))
    isotropy = _isotropy(probe, x, y)
    xx, xy, yy = probe.moments(x, y)
    least = (xx + yy) / 2 - torch.hypot((xx - yy) / 2, xy)
    full = probe.mean(clipped(cells * probe.inside).float())
    structure = power / (noise + 1e-12)
    return torch.stack([probe.mean(cells), power.sqrt(), structure, least, full, isotropy], 1)


def look_like_noise(probe: Probe, bands: Tensor, patterns: Tensor) -> Tensor:
    """(B,) bool: whether (B,h,w) frames are mere grain, with or without their fixed patterns."""
    return probe.coarseness(torch.cat([bands, bands - patterns])).view(2, -1).amin(0) < GRAIN


def look_like_cards(probe: Probe, cells: Tensor, usual: Tensor) -> Tensor:
    """(B,) bool: whether (B,h,w) frames are lettering on a flat ground, or hide the surround.

    `usual` (B,h,w) is how frames look while the tissue moves, and NaN until it has.
    """
    differs = (cells - usual).abs_() > 0.2 * probe.mean(usual)[:, None, None]
    return _drawn(probe, cells) | (differs.flatten(1).float() @ probe.ring > CARD)


def _drawn(probe: Probe, cells: Tensor) -> Tensor:
    """Which (B,h,w) frames are mostly flat, on a ground or with strokes that tissue lacks.

    Tissue is flat only where it is black or saturated, and its light then has every strength.
    """
    inner = cells * probe.inside
    top = inner.amax((1, 2), keepdim=True).clamp_min(1e-3)
    slope = F.pad(cells.diff(dim=1)[:, :, 1:].abs() + cells.diff(dim=2)[:, 1:].abs(), (0, 1, 0, 1))
    flat, shade = slope < 0.004 * top, inner / top
    planes = [flat, flat & (shade < 0.02), shade > 0.1, shade > 0.6]
    plain, black, lit, strong = probe.mean(torch.cat(planes).float()).view(4, -1)
    return torch.logical_and(plain > CARD, (black < 0.5 * plain) | (strong > 0.25 * lit))


def _isotropy(probe: Probe, x: Tensor, y: Tensor) -> Tensor:
    """From (B,h,w) differences, which are brought to the cells' corners to favour no direction."""
    x, y = x + x.roll(-1, 1), y + y.roll(-1, 2)
    xx, xy, yy = probe.moments(x, y)
    total, spread = xx + yy + 1e-12, torch.hypot(xx - yy, 2 * xy)
    return (total - spread) / (total + spread)


def quality_of(row: Sequence[float]) -> Quality:
    return Quality(row[0], row[1], row[2], row[3], row[4] > 0.6, row[5])


def is_empty(quality: Quality) -> bool:
    return quality.contrast < 1e-3 or quality.level < 0.25


def shows_tissue(quality: Quality) -> bool:
    return not (quality.saturated or is_empty(quality)) and quality.structure > NOISE


def is_dark(quality: Quality, others: Sequence[Quality]) -> bool:
    """Whether a frame has a small part of both the brightness and the contrast of others."""
    return (
        len(others) > 0
        and quality.level < DARK * median(other.level for other in others)
        and quality.level * quality.contrast < DARK * median(o.level * o.contrast for o in others)
    )


def is_seen_again(score: float, first: Quality, second: Quality) -> bool:
    """Whether two frames that match with this correlation show one steady piece of tissue."""
    structure = max(NOISE, min(first.structure, second.structure))
    return score > SEEN_AGAIN * (1 - NOISE / structure)


class Looks:
    """Which frames, in order, look streaked or out of focus beside those before them.

    Fibrous or smooth tissue looks the same, so this alone is no reason to leave a frame out.
    """

    def __init__(self) -> None:
        self._recent: deque[Quality] = deque(maxlen=64)

    def is_doubtful(self, quality: Quality) -> bool:
        recent = self._recent
        streaked = quality.isotropy < STREAKED and any(o.isotropy >= STREAKED for o in recent)
        hazy = (
            len(recent) > 0
            and quality.contrast < HAZE_CONTRAST
            and quality.grain < HAZE_GRAIN
            and quality.sharpness < HAZE_SHARPNESS * median(other.sharpness for other in recent)
        )
        recent.append(quality)
        return streaked or hazy


class Judge:
    """Judges frames in order, each against those around it."""

    def __init__(self) -> None:
        self._usable: deque[Quality] = deque(maxlen=32)
        self._recent: deque[Quality] = deque(maxlen=NEIGHBOURS)

    def fault(
        self, quality: Quality, coming: Sequence[Quality], travel: float | None, *, foreign: bool
    ) -> str | None:
        """Why to leave a frame out. `travel`: cells from the frame before, if the two match.

        A `foreign` frame is noise or a title card.
        """
        if quality.saturated:
            return "saturated"
        if foreign or is_empty(quality):
            return "blank"
        ahead = [other for other in coming if shows_tissue(other)]
        dark = is_dark(quality, self._usable) or is_dark(quality, ahead)
        if (dark or quality.structure <= NOISE) if travel is None else (dark and travel < 1):
            return "blank"
        sides = [side for side in (self._recent, ahead[:NEIGHBOURS]) if side]
        usual = min((median_high(other.sharpness for other in side) for side in sides), default=0)
        self._recent.append(quality)
        # Smoother tissue is no smear: a frame must fall short of both sides, or of a steady one.
        steady = len(sides) == 2 or all(
            len(side) > 2 and min(other.sharpness for other in side) > 0.6 * usual for side in sides
        )
        if steady and quality.sharpness < SMEARED * usual:
            return "smeared"
        self._usable.append(quality)
        return None
