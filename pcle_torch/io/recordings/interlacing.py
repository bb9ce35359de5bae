"""Mend frames whose even and odd rows, their two fields, were taken at different times.

The flag alone does not tell: recorders set it on whole pictures, and converters drop it.
"""

import numpy as np

from pcle_torch.io.image_formats import Array

STRIDE = 8  # every so many columns, or rows, are measured
FLAGGED = 1.15  # times the roughness along the rows, which interlacing leaves alone
UNFLAGGED = 1.25  # pure noise has a roughness of 1, and any whole picture less


def is_combed(samples: Array, is_flagged: bool) -> bool:
    """Whether the fields of an (H, W) or (H, W, 3) frame show different pictures."""
    if min(samples.shape[:2]) < 4 * STRIDE:
        return False
    limit = FLAGGED * _roughness(samples.swapaxes(0, 1)) if is_flagged else UNFLAGGED
    return _roughness(samples) > limit


def from_one_field(samples: Array) -> Array:
    """The frame with each odd row replaced by the mean of its neighbours."""
    even = samples[::2].astype(np.uint32)
    between = (even + np.concatenate([even[1:], even[-1:]]) + 1) // 2
    mended = samples.copy()
    mended[1::2] = between[: len(samples) // 2]
    return mended


def _roughness(samples: Array) -> float:
    """How much rows differ from the next, relative to how much from the next but one."""
    rows = samples[:, ::STRIDE].astype(np.int32)
    near, far = (np.abs(rows[2:] - other).mean() for other in (rows[1:-1], rows[:-2]))
    return float((near + 0.05) / (far + 0.05))  # a flat frame has 1, whatever its dither
