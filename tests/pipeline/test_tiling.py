from itertools import count, islice

import pytest
import torch
from torch.testing import assert_close

from pcle_torch.errors import InputError
from pcle_torch.nn.sift import DenseSIFT
from pcle_torch.pipeline.views import tiling
from pcle_torch.pipeline.views.tiling import describe
from tests.nn.images import ragged_mask, texture


def sample(height, width, seed=0):
    return texture(height, width, seed).float(), ragged_mask(height, width)


def assert_as_if_whole(chunks, module, image, mask):
    descriptors, valid, positions = module(image[None, None], mask[None, None])
    placed = torch.cat([chunk.positions for chunk in chunks]).cpu()
    order = (placed[:, 1] * image.shape[1] + placed[:, 0]).argsort()
    assert_close(placed[order], positions[valid[0]])
    found = torch.cat([chunk.descriptors for chunk in chunks]).cpu()
    assert_close(found[order], descriptors[valid], atol=1e-4, rtol=0)


class Recorder:
    """Has a module's tiling attributes, describes nothing, and notes the shapes it is given."""

    def __init__(self, module):
        self.margin, self.stride, self.step = module.margin, module.stride, module.step
        self.shapes = []

    def __call__(self, images, masks):
        self.shapes.append(images.shape)
        return images[:, 0, :1, :1], masks[:, 0, :1, 0], torch.zeros(1, 2)


@pytest.mark.parametrize("oriented", [False, True])
@pytest.mark.parametrize(("radius", "step"), [(4, 1), (8, 6), (17, 7), (30, 10), (45, 13), (6, 50)])
def test_tiled_equals_whole(radius, step, oriented, device, monkeypatch):
    module = DenseSIFT(radius, step, oriented)
    monkeypatch.setattr(tiling, "_TILE", tiling._Budget((4 * module.margin) ** 2, 10**6))
    image, mask = sample(5 * module.margin + 2 * step + 3, 7 * module.margin + step)
    chunks = list(describe(module, [(image, mask)], device))
    assert len(chunks) >= 4
    assert {chunk.descriptors.device.type for chunk in chunks} == {device.type}
    assert_as_if_whole(chunks, module, image, mask)


def test_a_mixed_batch_equals_each_image_alone(device):
    module = DenseSIFT(16, 8)
    blank = torch.zeros(60, 60), torch.zeros(60, 60, dtype=torch.bool)
    inputs = [sample(90, 70), sample(20, 90), sample(71, 95, 1), blank, sample(83, 83, 2)]
    calls = []
    module.register_forward_hook(lambda _, given, __: calls.append(len(given[0])))
    chunks = list(describe(module, inputs, device))
    assert max(calls) > 1
    assert [chunk.index for chunk in chunks] == [0, 2, 4]
    for chunk in chunks:
        assert_as_if_whole([chunk], module, *inputs[chunk.index])


def test_images_smaller_than_a_descriptor_give_nothing():
    empty = torch.zeros(0, 5), torch.zeros(0, 5, dtype=torch.bool)
    assert list(describe(DenseSIFT(), [sample(30, 200), empty], "cpu")) == []


@pytest.mark.parametrize(("dtype", "white"), [(torch.uint8, 255), (torch.uint16, 65535)])
def test_a_plain_function_gets_each_image_whole_and_scaled(dtype, white, device):
    def summary(images, masks):
        numbers = torch.tensor([[[images.max(), *images.shape]]], device=device)
        return numbers, masks.any().view(1, 1), torch.tensor([[3, 4]], device=device)

    inputs = [
        (torch.full(shape, white // 5).to(dtype), torch.ones(shape, dtype=torch.bool))
        for shape in [(1500, 1600), (7, 9)]
    ]
    large, small = describe(summary, inputs, device)
    assert large.descriptors[0].tolist() == pytest.approx([0.2, 1, 1, 1500, 1600])
    assert small.descriptors[0].tolist() == pytest.approx([0.2, 1, 1, 7, 9])
    assert small.positions.tolist() == [[3, 4]]


def test_inputs_are_read_lazily():
    read = count()
    pair = sample(600, 600)
    chunks = describe(DenseSIFT(), (pair for _ in islice(read, 100)), "cpu")
    assert next(chunks).index == 0
    batch = tiling._tiles_at_once(torch.device("cpu")) * tiling._TILE.pixels // 600**2
    assert next(read) == batch + 1 < 20


@pytest.mark.parametrize(("radius", "step"), [(4, 1), (8, 6), (60, 1), (60, 20), (300, 101)])
def test_tiles_of_a_mosaic_are_bounded_and_empty_ones_skipped(radius, step):
    image = torch.zeros((), dtype=torch.uint8).expand(10_000, 10_000)
    strip = torch.zeros(10_000, dtype=torch.bool)
    strip[:10] = True
    recorder = Recorder(DenseSIFT(radius, step))
    list(describe(recorder, [(image, strip.expand_as(image))], "cpu"))
    pixels = [shape.numel() for shape in recorder.shapes]
    assert max(pixels) < 2e7
    assert max(pixels) / step**2 < 2e5
    assert sum(pixels) < 0.6 * image.numel()


def test_a_mismatched_mask_is_named():
    with pytest.raises(InputError, match="input 1 has an image of shape"):
        list(describe(DenseSIFT(), [sample(40, 40), (torch.zeros(9, 9), torch.ones(9))], "cpu"))


def test_a_batch_that_does_not_fit_is_halved_and_stays_so():
    sizes = []

    class Cramped(DenseSIFT):
        room = 3

        def forward(self, images, masks):
            sizes.append(len(images))
            if len(images) > self.room:
                raise torch.OutOfMemoryError
            return super().forward(images, masks)

    images = torch.rand(9, 100, 100, generator=torch.Generator().manual_seed(0))
    inputs = [(image, torch.ones_like(image, dtype=torch.bool)) for image in images]
    expected = list(describe(DenseSIFT(12, 8), inputs, "cpu"))
    torch.testing.assert_close(list(describe(Cramped(12, 8), inputs, "cpu")), expected)
    assert sizes == [9, 4, 2, 2, 2, 2, 1]
    Cramped.room = 0
    with pytest.raises(InputError, match="device=cpu"):
        list(describe(Cramped(12, 8), inputs, "cpu"))
