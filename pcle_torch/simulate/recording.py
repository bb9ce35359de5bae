"""Write one simulated video, and return the truth about it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pcle_torch.io.encoding import write_video
from pcle_torch.simulate.drawing import Map
from pcle_torch.simulate.latent import CONCEPTS, Latent, Traits, draw_latent
from pcle_torch.simulate.lesion import draw_sweep, render_lesion, shares_seen
from pcle_torch.simulate.scan import Scan
from pcle_torch.simulate.tissue import render_tissue
from pcle_torch.simulate.video import RATE, Motion, draw_motion, film


@dataclass(frozen=True)
class Truth:
    """What each of a video's T frames shows."""

    motion: Motion
    shares: NDArray[np.float64]
    """(T,) the share of the field of view that is the case's own tissue."""

    @property
    def times(self) -> tuple[float, float]:
        """Seconds from the first frame that is mostly that tissue to the end of the last one."""
        frames = np.flatnonzero(self.shares >= 0.5)
        return int(frames[0]) / RATE, int(frames[-1] + 1) / RATE


@dataclass(frozen=True)
class Recorder:
    """A probe whose field of view is `field` pixels across."""

    field: int
    scan: Scan

    def whole(
        self, file: Path, latent: Latent, traits: Traits, legs: int, rng: np.random.Generator
    ) -> Truth:
        """Write a short video of one kind of tissue."""
        motion = self._with_margin(draw_motion(self.field, legs, rng))
        self._write(file, self._canvas(motion, latent, traits, rng), motion, traits, rng)
        return Truth(motion, motion.contact.astype(float))

    def partial(
        self,
        file: Path,
        latent: Latent,
        traits: Traits,
        share: float,
        border: str,
        rng: np.random.Generator,
    ) -> Truth:
        """Write a long video of normal mucosa, of which `share` shows the tissue `latent`."""
        sweep, margin = draw_sweep(self.field, share, border, rng), self.scan.margin(self.field)
        motion = self._with_margin(sweep.motion)
        sweep = replace(sweep, motion=motion, left=sweep.left + margin, right=sweep.right + margin)
        normal = draw_latent("normal", np.zeros(len(CONCEPTS)), rng)
        mucosa = self._canvas(motion, normal, traits, rng)
        opacity = sweep.opacity(mucosa.shape, self.field, rng)
        canvas = render_lesion(mucosa, opacity, latent, traits, draw_seed(rng))
        self._write(file, canvas, motion, traits, rng)
        return Truth(motion, shares_seen(opacity, motion, self.field))

    def _with_margin(self, motion: Motion) -> Motion:
        return replace(motion, centres=motion.centres + self.scan.margin(self.field))

    def _canvas(
        self, motion: Motion, latent: Latent, traits: Traits, rng: np.random.Generator
    ) -> Map:
        shape = motion.canvas_shape(self.field + 2 * self.scan.margin(self.field))
        return render_tissue(shape, latent, traits, draw_seed(rng))

    def _write(
        self, file: Path, canvas: Map, motion: Motion, traits: Traits, rng: np.random.Generator
    ) -> None:
        frames = film(canvas, motion, self.field, traits, rng, self.scan)
        write_video(file, frames, RATE, quality=20)


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**63))
