import pytest
import torch

from pcle_torch.cohort.cohort import Cohort
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.nn.descriptors import Descriptors
from pcle_torch.nn.haralick import Haralick
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.graph import Run, Step
from pcle_torch.pipeline.steps.pooled import Pooled, Standardised
from pcle_torch.pipeline.steps.words import Words
from pcle_torch.pipeline.views.classical import haralick_view, hh_sift_view, texton_view
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.pipeline.views.view import TooSmallError, View
from tests.cohorts import quick_settings, texture, texture_cohort


@pytest.fixture
def cohort(tmp_path):
    return Cohort.read(texture_cohort(tmp_path / "cohort", patients=4))


@pytest.fixture
def store(cohort):
    return DescriptorStore(Corpus(cohort.cases, quick_settings(cache=None)))


def mosaic(height, width, seed=0):
    image = torch.from_numpy(texture(2, seed, max(height, width)))[:height, :width]
    return Mosaic(image, image > 0)


class Brightness(torch.nn.Module):
    """One vector a mosaic."""

    def forward(self, images, masks):
        return Descriptors(images.amax((2, 3))[:, None], masks.any(3).any(2), torch.zeros(1, 2))


def test_mosaics_count_by_their_tissue(store):
    quarter = torch.arange(400).view(20, 20) < 100
    mosaics = [
        Mosaic(torch.ones(20, 20), quarter),
        Mosaic(torch.full((20, 20), 9.0), quarter & False),
        Mosaic(torch.full((10, 30), 5.0), torch.ones(10, 30, dtype=torch.bool)),
    ]
    store.corpus.mosaics = lambda row: iter(mosaics)
    pooled = Run(store).output(Pooled(View("brightness", "brightness", 1, Brightness, "")))
    assert pooled.tolist() == [[4.0]] * 8


def test_a_case_is_the_mean_of_its_tiles_and_is_described_once(store):
    store.corpus = store.corpus.subset([0])
    large, step = mosaic(70, 1600), Pooled(haralick_view(store.corpus.settings))
    store.corpus.mosaics = lambda row: iter([large])
    descriptors, valid, _ = Haralick()(large.image[None, None] / 255)
    first = Run(store).output(step)
    torch.testing.assert_close(first[0], descriptors[valid].mean(0), atol=1e-4, rtol=1e-5)
    store.corpus.mosaics = lambda row: pytest.fail("described again")
    assert torch.equal(Run(DescriptorStore(store.corpus)).output(step), first)


def test_cases_with_too_little_tissue_are_all_named(store):
    store.corpus.mosaics = lambda row: iter([mosaic(40, 40) if row in (1, 7) else mosaic(64, 64)])
    with pytest.raises(TooSmallError, match=r"p0-1\.png: the tissue does not fill") as caught:
        Run(store).output(Pooled(haralick_view(store.corpus.settings)))
    assert [row for row, _ in caught.value.rows] == [1, 7]


def test_standardising_sees_only_the_training_cases(store, cohort):
    class Given(Step):
        name = "given"

        def transform(self, state, run):
            return torch.tensor([[1, 0.1, 0], [3, 0.1, 0]] * 3 + [[9, 5, 5], [-2, 7, 7]])

    output = Run.fitting(store, cohort, range(6)).output(Standardised(Given()))
    assert output.tolist() == [[value, 0, 0] for value in [-1, 1] * 3 + [7, -4]]


@pytest.mark.parametrize(
    "signature",
    [
        lambda settings: Words(texton_view(settings), 8),
        lambda settings: Words(hh_sift_view(settings), 8),
        lambda settings: Standardised(Pooled(haralick_view(settings))),
    ],
    ids=["texton", "hh_sift", "haralick"],
)
def test_held_out_textures_lie_nearest_to_their_own_class(signature, store, cohort):
    store.corpus.mosaics = lambda row: iter([Mosaic(images[row], images[row] > 0)])
    images = [torch.from_numpy(texture((1, 6)[row // 2 % 2], row, 256)) for row in range(8)]
    output = Run.fitting(store, cohort, range(4)).output(signature(store.corpus.settings))
    assert (torch.cdist(output[4:], output[:4]).argmin(1) // 2).tolist() == [0, 0, 1, 1]


def test_the_texton_step_names_the_view_and_sets_the_grid():
    settings = quick_settings()
    default = texton_view(settings)
    settings.texton.step = 5
    assert texton_view(settings).key != default.key
    assert (texton_view(settings).module().step, default.module().step) == (5, 8)
