"""Each concept is drawn as its own structure, and survives the probe and the stain."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import regionprops

from pcle_torch.simulate.anatomy import grow
from pcle_torch.simulate.latent import CONCEPTS, Traits
from pcle_torch.simulate.probe import capture, record
from pcle_torch.simulate.tissue import PIXEL_SIZE_UM, render_histology, render_tissue

FIELD = 256
SHAPE = (FIELD, FIELD)
PLAIN = dict.fromkeys(CONCEPTS, 0.05) | {"round_crypt": 0.95}


def flipped(concept):
    return PLAIN | {concept: 1 - PLAIN[concept]}


def frame(latent, noise_seed):
    canvas = render_tissue(SHAPE, latent, Traits(), seed=0)
    path = np.zeros((1, 2), int)
    return record(canvas, path, FIELD, Traits(), np.random.default_rng(noise_seed)).astype(float)


def changed(first, second):
    """The share of pixels whose neighbourhood differs by over a tenth of the grey range."""
    return np.mean(np.abs(ndimage.gaussian_filter(first - second, 1.5, axes=(0, 1))) > 25)


@pytest.mark.parametrize("concept", CONCEPTS)
def test_a_concept_changes_the_frame_far_more_than_noise_does(concept):
    plain = frame(PLAIN, 0)
    assert changed(plain, frame(PLAIN, 1)) < 0.001
    assert changed(plain, frame(flipped(concept), 1)) > 0.02


@pytest.mark.parametrize("concept", CONCEPTS)
def test_a_concept_changes_the_histology(concept):
    plain, other = (
        render_histology(SHAPE, latent, Traits(), seed=0).astype(float)
        for latent in (PLAIN, flipped(concept))
    )
    assert changed(plain, other) > 0.02


@pytest.mark.parametrize(
    ("concept", "structure", "brightening"),
    [
        ("abnormal_nuclei", "abnormal_nuclei", -1),
        ("abnormal_nuclei_density", "crowding", -1),
        ("blood_vessel", "vessels", 1),
        ("normal_goblet_cell", "goblets", -1),
        ("lumen", "lumen", -1),
        ("star_shaped_opening", "star", -1),
    ],
)
def test_a_concept_draws_its_structure_dark_or_bright(concept, structure, brightening):
    latents = (PLAIN, flipped(concept))
    before, after = (
        getattr(grow(SHAPE, PIXEL_SIZE_UM, latent, Traits(), 0), structure) > 0.5
        for latent in latents
    )
    plain, drawn = (render_tissue(SHAPE, latent, Traits(), 0) for latent in latents)
    assert before.mean() < 0.005
    assert after.mean() > 0.03
    assert brightening * np.log(drawn[after].mean() / plain[after].mean()) > 0.25


def test_crypts_are_round_or_elongated_as_the_latent_says():
    def aspect(latent):
        depth = grow((400, 400), 2.0, latent, Traits(), 0).depth
        cores = [core for core in regionprops(ndimage.label(depth > 8)[0]) if core.area > 100]
        return np.median([core.axis_major_length / core.axis_minor_length for core in cores])

    assert aspect(PLAIN) < 1.5
    assert aspect(flipped("round_crypt") | {"elongated_crypt": 0.95}) > 2.2


def test_frames_show_the_canvas_at_their_corners():
    canvas = render_tissue((200, 240), PLAIN, Traits(), 0)
    rng = np.random.default_rng(0)
    seen = capture(canvas, (30, 70), 128, Traits(), rng)

    def match(top, left):
        patch = canvas[top : top + 128, left : left + 128]
        return np.corrcoef(seen[seen > 0], patch[seen > 0])[0, 1]

    corners = [(top, left) for top in range(28, 33) for left in range(68, 73)]
    assert max(corners, key=lambda corner: match(*corner)) == (30, 70)
    assert match(30, 70) > 0.85
