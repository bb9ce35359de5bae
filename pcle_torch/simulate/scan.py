"""Why a frame is no rigid copy of the tissue: it is read row by row, and the tissue gives way."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pcle_torch.simulate.drawing import clouds
from pcle_torch.simulate.probe import in_field

JUMP = 0.5  # of the field's diameter: a longer step is a cut between two frames, not a motion
FOLD_SIZE = 0.4  # of the field's diameter
PERSISTENCE = 0.85  # the correlation of one frame's deformation with the next one's


@dataclass(frozen=True, slots=True)
class Scan:
    """How frames are distorted. By default they are not."""

    shear: float = 0.0
    """The share of a frame's time that its scan takes; negative from the bottom row up."""
    deformation: float = 0.0
    """The tissue's root-mean-square displacement, as a share of the field's diameter."""

    def margin(self, field: int) -> int:
        """The pixels beyond the field of view that a frame may show, at the simulator's pace."""
        return int(np.ceil(field * (0.1 * abs(self.shear) + 4 * self.deformation)))

    def places(
        self,
        centres: NDArray[np.float64],
        angles: NDArray[np.float64],
        field: int,
        rng: np.random.Generator,
    ) -> Iterator[NDArray[np.complex128]]:
        """For each frame of a path, the point x + iy of the canvas that each pixel shows.

        `centres` (T, 2) and `angles` (T,), in degrees, hold when the middle row is read. Between
        frames the probe follows the parabola through three poses.
        """
        poses = np.column_stack([centres, np.radians(angles)])
        steps = np.diff(poses, axis=0)
        steps[np.hypot(steps[:, 0], steps[:, 1]) > JUMP * field] = np.nan
        steps = np.pad(steps, ((1, 1), (0, 0)), constant_values=np.nan)
        before, after = steps[:-1], steps[1:]
        before = np.nan_to_num(np.where(np.isnan(before), after, before))
        after = np.where(np.isnan(after), before, after)

        axis = np.arange(field) - (field - 1) / 2
        pixels, time = axis + 1j * axis[:, None], self.shear * axis[:, None] / field
        folds = self._folds(field, rng)
        for pose, came, goes in zip(poses, before, after, strict=True):
            rows = pose + time * (goes + came) / 2 + time**2 * (goes - came) / 2
            x, y, angle = rows.T[..., None]
            yield x + 1j * y + np.exp(1j * angle) * (pixels + next(folds))

    def _folds(self, field: int, rng: np.random.Generator) -> Iterator[NDArray[np.complex128]]:
        """Smooth displacements (field, field) that change slowly, and leave the path true."""
        shape, inside = (field, field), in_field(field)
        fold = np.zeros(shape, complex)
        while not self.deformation:
            yield fold
        kept = 0.0
        while True:
            across, down = (clouds(shape, FOLD_SIZE * field, rng) for _ in range(2))
            fresh = across + 1j * down
            fresh -= fresh[inside].mean()
            fresh *= self.deformation * field / fresh[inside].std()
            fold, kept = kept * fold + (1 - kept**2) ** 0.5 * fresh, PERSISTENCE
            yield fold
