import pytest
import torch

from pcle_torch.features import byte_gradients, gradients
from tests.features import reference
from tests.features.images import ragged_mask, texture


@pytest.mark.parametrize(("block", "bins"), [(1, 8), (3, 16), (6, 8)])
@pytest.mark.parametrize("band", [1, 1500, 10**6])
def test_histograms_match_the_reference_in_bands_of_any_size(
    block, bins, band, device, monkeypatch
):
    monkeypatch.setattr(gradients, "_CPU_BAND", band)
    # Few grey levels, so that gradients are often zero or lie exactly on an axis.
    images = (torch.stack([texture(41, 35, seed) for seed in range(2)]) * 12).round()
    masks = torch.stack([ragged_mask(41, 35), ragged_mask(41, 35).flip(0)])
    found = gradients.block_histograms(images.to(device), masks.to(device), block, bins).cpu()
    for image, mask, histograms in zip(images, masks, found, strict=True):
        expected = reference.block_histograms(image.numpy(), mask.numpy(), block, bins)
        torch.testing.assert_close(histograms, torch.from_numpy(expected))


@pytest.mark.parametrize(("block", "bins"), [(1, 8), (3, 16), (6, 8)])
@pytest.mark.parametrize("band", [1, 1500, 10**6])
@pytest.mark.parametrize("masked", [True, False])
def test_bytes_match_the_reference(block, bins, band, masked, monkeypatch):
    monkeypatch.setattr(byte_gradients, "_BAND", band)
    noise = torch.randint(256, (41, 35), generator=torch.Generator().manual_seed(0))
    images = torch.stack([noise, (noise > 128) * 255, noise // 100]).byte()
    masks = (ragged_mask(41, 35) | (not masked)).expand(3, -1, -1)
    found = byte_gradients.byte_histograms(images, masks if masked else None, block, bins)
    for image, mask, histograms in zip(images, masks, found, strict=True):
        expected = reference.block_histograms(image.double().numpy(), mask.numpy(), block, bins)
        torch.testing.assert_close(histograms, torch.from_numpy(expected).float())
