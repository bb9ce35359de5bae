"""What the three baseline descriptors have in common."""

import pytest
import torch

from pcle_torch.errors import InputError
from pcle_torch.nn.haralick import Haralick
from pcle_torch.nn.hh_sift import HarrisHessianSIFT
from pcle_torch.nn.texton import Textons
from pcle_torch.pipeline.views import tiling
from tests.nn.images import ragged_mask, texture

pytestmark = pytest.mark.parametrize(
    "module", [Textons(), HarrisHessianSIFT(), Haralick()], ids=lambda m: type(m).__name__
)
IMAGE, MASK = texture(150, 170).float()[None, None], ragged_mask(150, 170)[None, None]


def found(result, item=0):
    descriptors, valid, positions = result
    assert valid[item].any()
    return positions[valid[item]], descriptors[item, valid[item]]


@pytest.mark.parametrize("outside", [0, 1e6, torch.nan])
def test_pixels_outside_the_mask_change_nothing(module, outside, device):
    image, mask = IMAGE.to(device), MASK.to(device)
    changed = module(torch.where(mask, image, outside), mask)
    torch.testing.assert_close(changed, module(image, mask), atol=0, rtol=0)
    assert not changed.descriptors[~changed.valid].any()


@pytest.mark.parametrize(("gain", "offset"), [(65535, 0), (1 / 256, 0), (0.5, 0.25)])
def test_brightness_and_bit_depth_change_nothing(module, gain, offset):
    image = (IMAGE * 255).round() / 256
    changed, plain = module(image * gain + offset, MASK), module(image, MASK)
    torch.testing.assert_close(found(changed), found(plain), atol=2e-4, rtol=1e-5)


def test_a_batch_equals_its_images_alone(module):
    images, masks = torch.cat([IMAGE, IMAGE.flip(2)]), torch.cat([MASK, MASK.flip(3)])
    together = module(images, masks)
    for item in range(2):
        alone = module(images[item, None], masks[item, None])
        torch.testing.assert_close(found(together, item), found(alone))


def test_tiles_equal_the_whole(module, monkeypatch):
    monkeypatch.setattr(tiling, "_TILE", tiling._Budget(340**2, 1 << 15))
    image, mask = texture(410, 450).float(), ragged_mask(410, 450)
    chunks = list(tiling.describe(module, [(image, mask)], "cpu"))
    assert len(chunks) > 1

    def ordered(positions, descriptors):
        order = descriptors[:, 0].argsort()  # two octaves may share a position
        order = order[(positions[order] @ torch.tensor([1.0, 1000])).argsort(stable=True)]
        return positions[order], descriptors[order]

    tiled = torch.cat([c.positions for c in chunks]), torch.cat([c.descriptors for c in chunks])
    whole = found(module(image[None, None], mask[None, None]))
    torch.testing.assert_close(ordered(*tiled), ordered(*whole), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("level", [0, 0.3])
def test_flat_images_and_empty_masks_are_finite(module, level):
    assert module(torch.full_like(IMAGE, level), MASK).descriptors.isfinite().all()
    nothing = module(IMAGE, torch.zeros_like(MASK))
    assert not nothing.valid.any()
    assert not nothing.descriptors.any()


def test_arrays_are_answered_with_arrays(module):
    result = module(IMAGE.numpy(), MASK.numpy())
    torch.testing.assert_close(tuple(map(torch.from_numpy, result)), tuple(module(IMAGE, MASK)))


def test_a_bare_image_is_refused(module):
    with pytest.raises(InputError, match=r"\(B, 1, H, W\)"):
        module(IMAGE[0, 0])
