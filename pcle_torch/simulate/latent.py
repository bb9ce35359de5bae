"""The hidden truth of a simulated case: its diagnosis, its concepts and its patient's traits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtri

LABELS = {
    "normal": "benign",
    "tubular_adenoma": "neoplastic",
    "hyperplastic": "benign",
    "adenocarcinoma": "neoplastic",
    "tubulovillous_adenoma": "neoplastic",
}
"""The class of each fine label. The classes alternate, so that a small cohort has both."""

PREVALENCE = {
    "abnormal_nuclei": (0.08, 0.50, 0.17, 0.90, 0.70),
    "abnormal_nuclei_density": (0.20, 0.80, 0.35, 0.95, 0.90),
    "blood_vessel": (0.25, 0.45, 0.30, 0.80, 0.60),
    "normal_goblet_cell": (0.97, 0.80, 0.93, 0.30, 0.60),
    "round_crypt": (0.95, 0.45, 0.70, 0.10, 0.20),
    "elongated_crypt": (0.12, 0.85, 0.38, 0.90, 0.95),
    "lumen": (0.20, 0.25, 0.30, 0.25, 0.35),
    "star_shaped_opening": (0.05, 0.10, 0.70, 0.05, 0.05),
}
"""How often each fine label, in the order of `LABELS`, shows each concept.

Each row's mean is the frequency in André et al. 2012; its split over the labels is invented.
"""

CONCEPTS = tuple(PREVALENCE)

Latent = dict[str, float]
"""The strength of each concept, from 0 to 1. A concept counts as present above one half."""


@dataclass(frozen=True, slots=True)
class Traits:
    """What a patient's recordings have in common. None of it depends on the diagnosis."""

    scale: float = 1.0
    """The size of every structure, relative to the average patient."""
    cell_width: float = 7.5
    """Of a columnar cell at its base, in µm."""
    surface: float = 0.4
    """How much of the honeycomb of surface cells is in the focal plane, 0 to 1."""
    leak: float = 0.5
    """How much fluorescein has seeped between the epithelial cells, 0 to 1."""
    gamma: float = 1.0
    """The exponent of the display's contrast curve."""
    blur: float = 1.1
    """The optics' standard deviation, in pixels."""
    noise: float = 0.05
    """The speckle's standard deviation at full brightness."""


def draw_traits(rng: np.random.Generator) -> Traits:
    """One patient's traits."""
    return Traits(
        scale=rng.uniform(0.88, 1.14),
        cell_width=rng.uniform(6.5, 8.5),
        surface=rng.uniform(0.1, 0.8),
        leak=rng.uniform(0.2, 0.9),
        gamma=rng.uniform(0.85, 1.25),
        blur=rng.uniform(0.85, 1.4),
        noise=rng.uniform(0.03, 0.075),
    )


def draw_latent(fine_label: str, tendency: NDArray[np.float64], rng: np.random.Generator) -> Latent:
    """One case's concepts, by a probit model that keeps the frequencies of `PREVALENCE`.

    `tendency` (8,) is standard normal and shared by a patient's cases, which makes them alike.
    """
    column = list(LABELS).index(fine_label)
    means = ndtri([row[column] for row in PREVALENCE.values()])
    deviations = 0.6 * tendency + 0.8 * rng.standard_normal(len(CONCEPTS))  # 0.6² + 0.8² = 1
    return dict(zip(CONCEPTS, expit(3 * (means + deviations)).tolist(), strict=True))
