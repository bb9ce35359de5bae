from collections import defaultdict

import numpy as np
import pytest
import torch

from pcle_torch.rating.drawing import Drawer


def drawer_of(count, each=2):
    points = np.random.default_rng(0).normal(size=(count, 3))
    return Drawer(torch.from_numpy(points), np.arange(count) // each, "euclidean", 0), points


def test_the_density_mode_evens_out_the_distances():
    drawer, points = drawer_of(300)
    rng = np.random.default_rng(1)
    rounds = [drawer.draw("density", {}, rng) for _ in range(600)]
    drawn = [np.linalg.norm(points[a] - points[b]) for a, *others in rounds for b in others]
    every = np.linalg.norm(points[:, None] - points, axis=2)[np.triu_indices(300, 1)]
    natural, even = (np.histogram(x, 5, (0, 5))[0] for x in (every, drawn))
    assert natural.max() > 4 * natural.min()
    assert even.max() < 1.6 * even.min()


@pytest.mark.parametrize("mode", ["density", "nearest"])
@pytest.mark.parametrize("count", [2, 3, 20])
def test_every_pair_of_the_mode_comes_once(mode, count):
    drawer, points = drawer_of(count)
    expected = set()
    for a in range(count):
        order = np.linalg.norm(points - points[a], axis=1).argsort().tolist()
        others = [b for b in order if b // 2 != a // 2]
        expected |= {frozenset((a, b)) for b in others[: 5 if mode == "nearest" else None]}
    rng, rated, pairs = np.random.default_rng(0), defaultdict(set), []
    while rows := drawer.draw(mode, rated, rng):
        for b in rows[1:]:
            rated[rows[0]].add(b)
            rated[b].add(rows[0])
            pairs.append(frozenset((rows[0], b)))
    assert (set(pairs), len(pairs)) == (expected, len(expected))


@pytest.mark.parametrize("mode", ["density", "nearest"])
def test_a_large_atlas_is_seeded_and_repeats_open_pairs(mode):
    drawer = drawer_of(10_000)[0]
    first, again = (drawer.draw(mode, {}, np.random.default_rng(3)) for _ in range(2))
    assert first == again
    repeated = drawer.repeat(first, mode, {first[0]: {first[1]}}, np.random.default_rng(4))
    assert len(set(repeated)) == 4
    assert set(first) - set(repeated) == {first[1]}
