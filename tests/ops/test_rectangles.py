import itertools

import torch

from pcle_torch.ops.masks import largest_rectangles, rectangle_inside


def test_the_area_is_that_of_an_exhaustive_search(device):
    masks = torch.rand(40, 7, 9, generator=torch.Generator().manual_seed(0)) < 0.8
    masks[0], masks[1] = True, False
    for mask, (t, b, left, r) in zip(masks, largest_rectangles(masks.to(device)), strict=True):
        spans = itertools.product(*(itertools.combinations(range(n + 1), 2) for n in (7, 9)))
        parts = (mask[slice(*rows), slice(*columns)] for rows, columns in spans)
        assert mask[t:b, left:r].all()
        assert (b - t) * (r - left) == max(part.numel() * bool(part.all()) for part in parts)


def test_a_large_disc_gives_its_inscribed_square():
    offsets = torch.arange(3001) - 1500
    disc = offsets**2 + offsets[:, None] ** 2 <= 1500**2
    inside = disc[rectangle_inside(disc)]
    assert inside.all() and inside.numel() > 0.995 * 2 * 1500**2
