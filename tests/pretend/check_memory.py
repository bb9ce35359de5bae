"""When the pretend GPU runs out of memory, each stage halves its batches. See plugin.py."""

import pytest
import torch

from benchmarks.frames import moving_frames
from pcle_torch import DenseSIFT, Vocabulary
from pcle_torch.models.fusion import Weights, weigh_features
from pcle_torch.models.mvmme import Choice, MVMMEProblem, Paired, solve
from pcle_torch.models.novelty import Novelty
from pcle_torch.models.search import nearest
from pcle_torch.mosaic.stitch import Stitcher
from pcle_torch.nn.haralick import Haralick
from pcle_torch.nn.hh_sift import HarrisHessianSIFT
from pcle_torch.nn.texton import Textons
from pcle_torch.pipeline.views.deep_views import deep_view
from pcle_torch.pipeline.views.tiling import describe
from pcle_torch.settings.groups import DeepSettings, MosaicSettings
from tests.cohorts import QUICK, texture
from tests.networks import tiny_dino
from tests.pretend import ledger


def assert_halves(work, share=0.4, tolerance=1e-4):
    """`work` gives the same tensors with only a share of the memory that it takes when it can."""
    work()  # kernels check themselves
    with ledger.watching() as ample:
        expected = work()
    with ledger.watching(share * ample.peak) as scarce:
        found = work()
    assert scarce.refusals
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


def random(gpu, *shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(len(shape))).to(gpu)


def describing(module, gpu):
    images = [torch.from_numpy(texture(2.0, seed, 128)) for seed in range(8)]
    inputs = [(image, torch.ones_like(image, dtype=torch.bool)) for image in images]
    module = module.to(gpu)
    return lambda: [(x.index, *(t.cpu() for t in x[1:])) for x in describe(module, inputs, gpu)]


@pytest.mark.parametrize("module", [DenseSIFT(12, 8), Textons(), Haralick(), HarrisHessianSIFT()])
def test_a_descriptor(gpu, module):
    assert_halves(describing(module, gpu), 0.5)


def test_haralick_within_one_image(gpu):
    image = random(gpu, 1, 1, 256, 256)
    assert_halves(lambda: Haralick()(image).descriptors.cpu())


def test_the_deep_view_which_batches_images(gpu, tmp_path):
    settings = DeepSettings(tiny_dino(tmp_path), scale=1.0, mixed_precision=False)
    module, calls = deep_view(settings, tokens_only=False).module(), []
    module.network.backbone.register_forward_pre_hook(lambda _, x: calls.append(len(x[0])))
    assert_halves(describing(module, gpu), tolerance=2e-3)  # tokens are kept in half precision
    assert calls[:2] == [8, 8]


def test_mvmme(gpu):
    rows, numbers = random(gpu, 400, 12), torch.arange(400, device=gpu)
    data = Paired([rows[:, :8]], numbers % 3, rows[:, :0], rows[:, 8:], numbers)
    assert_halves(lambda: solve([(MVMMEProblem(data), Choice(2))])[0].mosaics.weights.cpu())


def test_fusion(gpu):
    rows, weights = random(gpu, 2000, 41), Weights(random(gpu, 2).double(), random(gpu))
    assert_halves(lambda: weigh_features(rows[:, 1:].chunk(2, 1), rows[:, :1], weights).cpu())


def test_novelty(gpu):
    rows = random(gpu, 2000, 20)
    novelty = Novelty().fit(rows[:40], torch.arange(40, device=gpu))
    assert_halves(lambda: novelty.score(rows).cpu())


@pytest.mark.parametrize("distance", ["chi2", "euclidean"])
def test_search(gpu, distance):
    rows = random(gpu, 3000, 20)
    assert_halves(lambda: [x.cpu() for x in nearest(rows[:200], rows, 5, distance)])


def test_word_counts_in_plain_torch(gpu, monkeypatch):
    """The kernel makes no matrix of descriptors by words, so it has nothing to halve."""
    descriptors = random(gpu, 8, 500, 16)
    words = Vocabulary(50, iterations=2).fit(descriptors[0])
    monkeypatch.setenv("PCLE_KERNELS", "off")
    assert_halves(lambda: words.transform(descriptors).cpu())


def test_mosaicing(gpu):
    frames = moving_frames(24, 160)

    def work():
        stitcher = Stitcher(MosaicSettings(), gpu)
        mosaics = [own for frame in frames for own in stitcher.push(frame)] + stitcher.finish()
        return [torch.tensor(own.centres) for own in mosaics]

    assert_halves(work, 0.6, 0.01)  # the frames that are remembered take most of that


@pytest.mark.parametrize("limit", [0, 10**4])
def test_a_command_with_no_room_at_all_says_what_to_do(pcle, textures, tmp_path, limit):
    words = [*QUICK[:-1], f"data.cohort={textures}", f"output={tmp_path}", "cache=null"]
    with ledger.watching(limit):
        status, _, error = pcle("train", *words, "device=cuda")
    assert status == 2 and "too little free memory" in error and "device=cpu" in error
