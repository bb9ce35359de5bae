import pytest
import torch

from pcle_torch.ops.masks import discs_inside
from tests.nn.reference import disc_inside


@pytest.mark.parametrize(("radius", "step"), [(2, 1), (5, 1), (13, 3), (254, 9), (260, 9)])
def test_discs_inside_is_an_exact_erosion(radius, step, device):
    height, width = 2 * radius + 30, 2 * radius + 41
    masks = torch.ones(2, height, width, dtype=torch.bool)
    masks[0, 7, width // 2] = masks[1, height // 2, 11] = False
    masks[1, -radius // 3 - 9, -radius // 3 - 9] = False
    expected = [
        [
            disc_inside(mask.numpy(), x, y, radius)
            for y in range(radius, height - radius, step)
            for x in range(radius, width - radius, step)
        ]
        for mask in masks
    ]
    assert all(set(row) == {True, False} for row in expected)
    for form in (discs_inside, discs_inside.plain):
        assert form(masks.to(device), radius, step).tolist() == expected
