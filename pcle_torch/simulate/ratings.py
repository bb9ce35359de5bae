"""Simulated raters, who see the hidden concepts through their own bias and noise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcle_torch.simulate.latent import CONCEPTS, Latent

RATERS = 6
SCORES = (2, 1, -1, -2)
THRESHOLDS = (0.85, 1.3, 1.75)
"""The perceived distances at which an unbiased rater moves on to the next score."""

SALIENCE = {"round_crypt": 1.3, "elongated_crypt": 1.3, "abnormal_nuclei": 0.7, "lumen": 0.8}
"""How much a concept weighs with the raters, where not 1: the shape of the crypts weighs most."""


class SimulatedRating(NamedTuple):
    """One rater's score for the cases at positions `a` and `b`."""

    a: int
    b: int
    score: int
    rater: int


def rate(
    latents: Sequence[Latent], patients: Sequence[str], count: int, rng: np.random.Generator
) -> list[SimulatedRating]:
    """`count` ratings of pairs from different patients, drawn with replacement.

    As in the first mode of André et al. 2012, a pair is drawn more often the rarer its distance
    is, which gives enough very similar pairs. The distance here is the latent one.
    """
    points = np.array([[SALIENCE.get(c, 1) * latent[c] for c in CONCEPTS] for latent in latents])
    owners = np.array(patients)
    a, b = np.nonzero(owners[:, None] != owners)
    distances = np.linalg.norm(points[a] - points[b], axis=1)
    bins = np.digitize(distances, np.histogram_bin_edges(distances, 8)[1:-1])
    crowd = np.bincount(bins)[bins]
    # The floor keeps a handful of extreme pairs from being rated over and over.
    rarity = 1 / np.maximum(crowd, 0.3 * crowd.max())
    pairs = rng.choice(len(distances), count, p=rarity / rarity.sum())

    bias, noise = rng.normal(0, 0.12, RATERS), rng.uniform(0.15, 0.3, RATERS)
    raters = rng.integers(RATERS, size=count)
    perceived = distances[pairs] + rng.normal(bias[raters], noise[raters])
    scores = np.array(SCORES)[np.digitize(perceived, THRESHOLDS)]
    return [
        SimulatedRating(*row) for row in np.stack([a[pairs], b[pairs], scores, raters], 1).tolist()
    ]
