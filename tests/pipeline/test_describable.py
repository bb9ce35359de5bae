import torch

from pcle_torch.pipeline.describable import describable_stretches
from pcle_torch.pipeline.parts.part import Part, Patch
from pcle_torch.pipeline.views.view import TooSmallError


def stretch(row, start, cells):
    patch = Patch(0, (9, 9), 1, torch.zeros(cells, 2, dtype=torch.long))
    return Part(row, (patch,), start, start + 1, core=(patch,))


def describe(parts):
    if small := [(i, "small") for i, x in enumerate(parts) if not x.whole and x.area < 5]:
        raise TooSmallError(small)
    return [(x.row, x.start, x.whole) for x in parts]


def test_small_stretches_are_dropped_but_no_case_is():
    sizes = [[1, 1], [9, 1, 9], [9]]
    cut = [[stretch(row, *x) for x in enumerate(own)] for row, own in enumerate(sizes)]
    found, parts = describable_stretches(cut, describe)
    assert found == describe(parts) == [(0, 0, True), (1, 0, False), (1, 2, False), (2, 0, True)]
