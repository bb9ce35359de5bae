import numpy as np
import pytest
import torch

from pcle_torch.mosaic.image import cut_out, rescale


@pytest.mark.parametrize(("dtype", "level"), [(np.uint8, 200), (np.uint16, 50_000)])
@pytest.mark.parametrize("factor", [0.4, 1.7])
def test_rescaling_never_mixes_in_the_background(dtype, level, factor):
    y, x = np.mgrid[:220, :260]
    disc = np.hypot(x - 120, y - 110) < 100
    mosaic = cut_out(torch.from_numpy(np.full(disc.shape, level, dtype)), torch.from_numpy(disc))
    assert mosaic.image.shape == (199, 199)
    image, mask = (part.numpy() for part in rescale(mosaic, factor))
    assert image.dtype == dtype
    assert image[mask].min() >= 0.995 * level and not image[~mask].any()
    assert mask.sum() == pytest.approx(disc.sum() * factor**2, rel=0.06)
