import math
from contextlib import closing

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import rotate
from torch import cosine_similarity
from torch.testing import assert_close

from benchmarks import vlfeat
from pcle_torch.errors import InputError
from pcle_torch.nn import sift
from pcle_torch.nn.sift import DenseSIFT
from tests.nn import reference
from tests.nn.images import ragged_mask, texture
from tests.support import check_follows_device, missing

both_ways = pytest.mark.parametrize("oriented", [False, True])


@pytest.fixture(scope="module")
def stills(real_data):
    paths = sorted((real_data / "pcle" / "stills").glob("*.jpg"))
    pixels = np.stack([np.asarray(Image.open(path).convert("L")) for path in paths])
    images = torch.from_numpy(pixels)[:, None] / 255
    offsets = torch.arange(576) - 287.5
    return images, (offsets**2 + offsets[:, None] ** 2 < 270**2).expand_as(images)


@pytest.fixture
def sample(device):
    return texture(90, 101)[None, None].to(device), ragged_mask(90, 101)[None, None].to(device)


@both_ways
@pytest.mark.parametrize(
    ("radius", "step", "block"),
    [(2, 5, 1), (5, 7, 1), (8, 6, 2), (17, 9, 2), (30, 10, 3), (60, 20, 6)],
)
def test_matches_the_reference(radius, step, block, oriented, device):
    shape = (2 * radius + 3 * step + 1, 2 * radius + 4 * step + 2)
    image, mask = texture(*shape), ragged_mask(*shape)
    descriptors, valid, positions = map(
        torch.from_numpy,
        reference.dense_sift(image.numpy(), mask.numpy(), radius, step, block, oriented),
    )
    assert 0 < valid.sum() < len(valid)
    module = DenseSIFT(radius, step, oriented)
    for dtype, tolerance in ((torch.float64, 1e-10), (torch.float32, 1e-4)):
        found = module(image[None, None].to(device, dtype), mask[None, None].to(device))
        assert_close(found.descriptors[0].cpu(), descriptors.to(dtype), atol=tolerance, rtol=0)
        assert_close(found.valid[0].cpu(), valid)
        assert_close(found.positions.cpu(), positions.to(dtype))


@pytest.mark.parametrize(("radius", "step"), [(60, 20), (16, 8), (8, 8)])
def test_upright_agrees_with_vlfeat(stills, radius, step):
    if not vlfeat.available():
        missing("VLFeat is not installed (Debian: libvlfeat-dev)")
    images, masks = stills
    descriptors, valid, positions = DenseSIFT(radius, step, oriented=False)(images, masks)
    with closing(vlfeat.VLFeatSIFT(576, 576, radius, step)) as peer:
        theirs = torch.stack([torch.tensor(peer(image[0].numpy())[0]) for image in images])[valid]
        assert peer(images[0, 0].numpy())[1].tolist() == positions.tolist()
    ours = descriptors[valid]
    assert cosine_similarity(ours, theirs).mean() >= 0.97
    assert cosine_similarity(ours - ours.mean(0), theirs - theirs.mean(0)).mean() >= 0.93


@pytest.mark.parametrize("radius", [8, 30])
def test_only_the_oriented_descriptor_survives_a_turn(radius):
    """The grid's middle point is the image's centre, so it describes the same spot each time."""
    side = 4 * radius + 1
    images = [texture(side, side, seed, grain=radius / 5).numpy() for seed in range(12)]
    turned = [
        rotate(image, 17 + 29 * n, reshape=False, mode="reflect") for n, image in enumerate(images)
    ]

    def likeness(oriented):
        module = DenseSIFT(radius, radius, oriented)
        before, after = (
            module(torch.from_numpy(np.stack(batch))[:, None]).descriptors[:, 4]
            for batch in (images, turned)
        )
        return cosine_similarity(before, after)

    assert likeness(True).median() > 0.98
    assert likeness(False).median() < 0.8


def test_a_quarter_turn_only_reorders_the_descriptors(device):
    image = texture(45, 45)[None, None].to(device)
    module = DenseSIFT(6, 4)
    before, after = (module(x).descriptors.view(9, 9, 128) for x in (image, image.rot90(1, (2, 3))))
    assert_close(after, before.rot90(1, (0, 1)))


def test_a_turned_and_dimmed_frame_finds_its_original(stills):
    images, masks = stills
    angles = np.random.default_rng(0).uniform(0, 360, len(images))
    turned = [
        rotate(image[0].numpy(), angle, reshape=False, order=1)
        for image, angle in zip(images, angles, strict=True)
    ]
    queries = torch.from_numpy(np.stack(turned))[:, None] * 0.6 + 0.1
    module = DenseSIFT()
    originals, valid, _ = module(images, masks)
    words = originals[valid][::50]

    def signatures(descriptors):
        nearest = torch.cdist(descriptors[:, valid[0]], words).argmin(2)
        return torch.stack([row.bincount(minlength=len(words)) for row in nearest]).sqrt()

    distances = torch.cdist(signatures(module(queries, masks).descriptors), signatures(originals))
    assert distances.argmin(1).tolist() == list(range(len(images)))


@both_ways
@pytest.mark.parametrize(("gain", "offset"), [(255, 0), (1 / 16, 0.01), (1e-9, 0), (1e9, -3e8)])
def test_ignores_affine_changes_of_brightness(sample, gain, offset, oriented):
    image, mask = sample
    module = DenseSIFT(16, 8, oriented)
    changed = module((image * gain + offset).float(), mask)
    assert_close(changed, module(image.float(), mask), atol=1e-4, rtol=0)


@both_ways
@pytest.mark.parametrize("outside", [0, 1e30, math.nan, math.inf])
def test_pixels_outside_the_mask_change_nothing(sample, outside, oriented):
    image, mask = sample
    module = DenseSIFT(16, 3, oriented)
    assert_close(module(image.where(mask, outside), mask), module(image, mask), atol=1e-12, rtol=0)


@both_ways
@pytest.mark.parametrize("level", [0, 0.37, 255, math.nan])
def test_a_flat_image_gives_zeros(level, oriented, device):
    found = DenseSIFT(8, 4, oriented)(torch.full((1, 1, 30, 30), level, device=device))
    assert found.valid.all()
    assert (found.descriptors == 0).all()


@both_ways
def test_stray_and_extreme_values_give_finite_descriptors(sample, oriented):
    image = sample[0].float()
    image[..., 40, 40], image[..., 20, 60] = math.nan, -math.inf
    module = DenseSIFT(16, 8, oriented)
    lengths = module(image).descriptors.norm(dim=2)
    assert_close(lengths, torch.ones_like(lengths))
    for gain in (1e-40, 1e-21, 1e18, 1e38):
        assert module(image * gain).descriptors.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.int64, torch.float16])
def test_other_dtypes_are_read_as_float32(sample, dtype):
    image, mask = (sample[0] * 255).round().float(), sample[1]
    module = DenseSIFT(16, 8)
    assert_close(module(image.to(dtype), mask.to(dtype)), module(image, mask))


def test_no_mask_is_a_full_mask(sample):
    image, mask = sample
    assert_close(DenseSIFT(16, 8)(image), DenseSIFT(16, 8)(image, torch.ones_like(mask)))


def test_strides_autocast_and_autograd_change_nothing(sample, device):
    image, mask = sample[0].float(), sample[1]
    module = DenseSIFT(16, 8)
    with torch.autocast(device.type, torch.bfloat16):
        found = module(image.mT.contiguous().mT.requires_grad_(), mask.mT.contiguous().mT)
    assert_close(found, module(image, mask))
    assert not list(module.parameters())


@both_ways
def test_gradients_reach_the_pixels_inside_the_mask(oriented, device):
    image, mask = texture(21, 23)[None, None].to(device), ragged_mask(21, 23)[None, None].to(device)
    image = image.where(mask, math.nan)
    module = DenseSIFT(5, 4, oriented)
    assert module(image, mask).valid.any()
    assert torch.autograd.gradcheck(
        lambda x: module(x, mask).descriptors, image.requires_grad_(), fast_mode=True
    )
    flat = torch.ones(1, 1, 21, 23, device=device, requires_grad=True)
    module(flat).descriptors.sum().backward()
    assert (flat.grad == 0).all()


@both_ways
def test_a_batch_worked_in_pieces_equals_each_image_alone(oriented, device, monkeypatch):
    images = torch.stack([texture(50, 61, seed) for seed in range(5)])[:, None].to(device)
    masks = torch.stack([ragged_mask(50, 61).roll(7 * n, 1) for n in range(5)])[:, None].to(device)
    module = DenseSIFT(8, 3, oriented)
    alone = [module(image[None], mask[None]) for image, mask in zip(images, masks, strict=True)]
    monkeypatch.setattr(sift, "_CPU_BYTES", 600_000)
    found = module(images, masks)
    assert_close(found.descriptors, torch.cat([one.descriptors for one in alone]))
    assert_close(found.valid, torch.cat([one.valid for one in alone]))


def test_an_empty_batch_and_the_smallest_image():
    module = DenseSIFT(8, 4)
    nothing = torch.zeros(0, 1, 21, 21)
    assert module(nothing, nothing).descriptors.shape == (0, 4, 128)
    assert module(texture(17, 17)[None, None]).positions.tolist() == [[8, 8]]


@both_ways
@pytest.mark.parametrize("masked", [False, True])
def test_follows_the_device(masked, oriented):
    def run(device):
        images = torch.zeros(2, 1, 40, 50, device=device)
        return DenseSIFT(8, 4, oriented)(images, torch.ones_like(images) if masked else None)

    check_follows_device(run)


@pytest.mark.parametrize(
    ("images", "masks", "message"),
    [
        (torch.zeros(40, 40), None, r"\(B, 1, H, W\)"),
        (torch.zeros(1, 3, 40, 40), None, "grey"),
        (torch.zeros(1, 1, 16, 40), None, "40×16 pixels is smaller than one descriptor"),
        (torch.zeros(2, 1, 40, 40), torch.ones(2, 1, 40, 41), "masks have shape"),
        (np.full((1, 1, 40, 40), "a"), None, "array of numbers"),
    ],
)
def test_bad_input_is_named(images, masks, message):
    with pytest.raises(InputError, match=message):
        DenseSIFT(8, 4)(images, masks)


@pytest.mark.parametrize(
    ("name", "value"), [("radius", 1), ("radius", 7.5), ("step", 0), ("oriented", "no")]
)
def test_bad_arguments_are_named(name, value):
    with pytest.raises(InputError, match=name):
        DenseSIFT(**{name: value})
