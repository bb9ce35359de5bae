import numpy as np
import pytest
import torch

from pcle_torch.ops.gradients import block_histograms
from tests.nn import reference
from tests.nn.images import ragged_mask, texture


@pytest.mark.parametrize(("block", "bins"), [(1, 8), (3, 16), (6, 8)])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.uint8])
@pytest.mark.parametrize("masked", [True, False])
def test_histograms_match_the_reference(block, bins, dtype, masked, device):
    noise = torch.randint(256, (41, 35), generator=torch.Generator().manual_seed(0))
    # Few grey levels, so that gradients are often zero or lie exactly on an axis.
    images = torch.stack([noise, (noise > 128) * 255, (texture(41, 35) * 12).round()]).to(dtype)
    masks = (ragged_mask(41, 35) | (not masked)).expand(3, -1, -1)
    found = block_histograms(images.to(device), masks.to(device) if masked else None, block, bins)
    for image, mask, histograms in zip(images, masks, found.cpu(), strict=True):
        expected = reference.block_histograms(image.double().numpy(), mask.numpy(), block, bins)
        if bins == 16:
            fine = np.moveaxis(expected, 2, 0)
            expected = np.stack([reference.triangle(fine, k) for k in range(16)], 2)
        error = 8 * torch.finfo(found.dtype).eps * expected.max()
        np.testing.assert_allclose(histograms, expected, rtol=0, atol=error)
