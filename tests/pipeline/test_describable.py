import torch

from pcle_torch.pipeline.describable import describable_stretches
from pcle_torch.pipeline.parts.part import Part, Patch
from pcle_torch.pipeline.views.view import TooSmallError


def stretch(row, start, cells, mosaic=None):
    own = torch.tensor([[x, start] for x in range(cells)])
    patch = Patch(start if mosaic is None else mosaic, (9, 9), 1, own)
    return Part(row, (patch,), start, start + 1, core=(patch,))


def describe(parts):
    if small := [(i, "small") for i, x in enumerate(parts) if not x.whole and x.area < 5]:
        raise TooSmallError(small)
    return [(x.row, x.start, x.whole) for x in parts]


def test_small_mosaics_are_dropped_but_no_case_is():
    sizes = [[1, 1], [9, 1, 9], [9]]
    cut = [[stretch(row, *x) for x in enumerate(own)] for row, own in enumerate(sizes)]
    found, parts = describable_stretches(cut, describe)
    assert found == describe(parts) == [(0, 0, True), (1, 0, False), (1, 2, False), (2, 0, True)]


def test_a_small_stretch_joins_its_neighbour_in_a_mosaic():
    sizes = [[1, 9, 9, 1, 9], [3, 3, 3, 3, 3]]
    cut = [[stretch(row, *x, mosaic=0) for x in enumerate(own)] for row, own in enumerate(sizes)]
    _, parts = describable_stretches(cut, describe)
    found = [(x.row, x.start, x.end, x.area) for x in parts]
    assert found == [(0, 0, 2, 10), (0, 2, 4, 10), (0, 4, 5, 9), (1, 0, 2, 6), (1, 2, 5, 9)]
