"""A colon atlas flags rocks and few new patients, and its probabilities are calibrated."""

import pytest

from pcle_torch import Atlas, Cohort, Settings
from pcle_torch.evaluation.protocol import evaluate
from pcle_torch.pipeline.views.view import TooSmallError

pytestmark = [pytest.mark.acceptance, pytest.mark.parametrize("sift", [(60, 20), (30, 10)])]


def settings_for(sift, **values):
    settings = Settings(**values)
    settings.sift.radii, settings.sift.step = [sift[0]], sift[1]
    return settings


def test_a_colon_atlas_flags_rocks(real_data, sift):
    atlas = Atlas.fit(Cohort.read(real_data / "glas"), settings_for(sift))
    paths = sorted((real_data / "rocks").glob("*.jpg"))
    flags = []
    for path in paths:
        try:
            flags.append(atlas.query(path).unfamiliar)
        except TooSmallError:
            continue
    assert len(flags) > 0.9 * len(paths)
    assert sum(flags) >= 0.95 * len(flags)
    own = sorted((real_data / "glas").glob("*.jpg"))[::8]
    assert not any(result.unfamiliar for result in atlas.answer(atlas.examine(own)))


def test_held_out_patients_are_familiar_and_calibrated(real_data, sift):
    settings = settings_for(sift, methods=["dense_sift"])
    settings.protocol.name = "lopo"
    figures = evaluate(Cohort.read(real_data / "glas"), settings).figures["dense_sift"]
    assert figures["unfamiliar_share"].value <= 0.05
    assert figures["svm_calibration_error"].value < 2 * figures["svm_calibration_error"].chance
    assert figures["svm_log_loss"].interval[1] < figures["svm_log_loss"].chance
