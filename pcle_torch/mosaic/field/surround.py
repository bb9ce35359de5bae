"""What lies around a picture: black, or the flat greys of a screen.

Each function gives the light: how far a cell stands out from the surround, and 0 where it does not.
"""

from collections.abc import Iterator

import numpy as np

from pcle_torch.mosaic.field.cells import Cells, border, grow, shrink

FAINT = 0.004  # of the contrast: one grey level of a well-exposed 8-bit image
SHADES = 3  # of a screen, at most


def above_background(values: Cells) -> Cells | None:
    """Brightness above the background and its noise, else 0. None if there is no background."""
    frame = border(values)
    low = np.quantile(frame, 0.02)
    brighter = values[values > low]
    if brighter.size == 0:
        return None
    contrast = float(np.quantile(brighter[:: 1 + brighter.size // 4096], 0.99) - low)
    faint = FAINT * contrast

    # A background is a peak at the dark end of the frame's histogram: broad if it is noisy,
    # or a mere spike among dark tissue.
    darkest = frame[frame <= low + 0.06 * contrast]
    beyond = np.count_nonzero(frame <= low + 0.12 * contrast) - darkest.size
    if darkest.size >= max(0.1 * frame.size, 6 * beyond):
        black = float(np.median(darkest))
        # Differences measure the noise even where the background has two levels.
        jitter = np.abs(darkest - np.roll(darkest, 3))
        ceiling = black + max(faint, 3 * float(np.quantile(jitter, 0.75)))  # about five σ
    else:
        black, count = _commonest(darkest, faint / 4)
        if count < max(0.03 * frame.size, 0.3 * darkest.size):
            return None
        ceiling = black + faint
    lit = values > ceiling
    if np.count_nonzero(values < 2 * black - ceiling) > 0.5 * np.count_nonzero(lit):
        return None  # the darkest part of the frame is no darker than the rest

    # Turning or padding an image with a lifted background puts a second, true black around it.
    inner = shrink(np.pad(lit, 1), 2)[1:-1, 1:-1]
    unsaturated = values < black + 0.9 * contrast
    shore = values[inner & ~shrink(inner, 3) & unsaturated]
    if shore.size:
        lifted, count = _commonest(shore, faint / 4)
        ringing = max(3 * faint, 0.15 * (lifted - black))
        if (
            count > 0.1 * shore.size
            and np.mean(values[inner] < lifted - ringing) < 0.005
            and np.mean(values[inner] > lifted + faint) > 0.1
        ):
            ceiling = lifted + faint
    light: Cells = np.maximum(values - ceiling, 0)
    return light


def flat_cells(values: Cells) -> Cells:
    """Where a cell and its neighbours have one level, as a screen's do and tissue's do not."""
    flat: Cells = grow(values, 1) + grow(-values, 1) <= FAINT / 2 * np.ptp(values)
    return flat


def beside_shades(values: Cells, flat: Cells) -> Iterator[Cells]:
    """The light against each flat level that covers much of a picture, commonest first."""
    levels, width = values[flat], 2 * FAINT * float(np.ptp(values))
    for _ in range(SHADES):
        if levels.size < 0.02 * values.size:
            return
        start, _ = _commonest(levels[:: 1 + levels.size // 4096], width)
        level = np.median(levels[(levels >= start) & (levels <= start + width)])
        yield np.maximum(np.abs(values - level) - width, 0)
        levels = levels[np.abs(levels - level) > 2 * width]


def _commonest(values: Cells, width: float) -> tuple[float, int]:
    """The start of the interval of this width that holds most values, and how many it holds."""
    ordered = np.sort(values)
    counts = np.searchsorted(ordered, ordered + width, side="right") - np.arange(ordered.size)
    return float(ordered[counts.argmax()]), int(counts.max())
