"""A lesion that is a fifth of a video is reported at its time, and benign videos are left alone."""

import numpy as np
import pytest

from benchmarks.lesion_videos import CLIPS, LESION, atlases, trial
from pcle_torch import Cohort, Settings

pytestmark = pytest.mark.acceptance
FIELD = 384


def test_lesions_of_unseen_patients_are_found_without_crying_wolf(real_data):
    settings, rng = Settings(), np.random.default_rng(0)
    settings.sift.radii, settings.sift.step = [30], 10
    ill, well, long = [], [], []
    for atlas, own in atlases(Cohort.read(real_data / "glas"), settings):
        lesions = [case for case in own if case.label == LESION]
        # Each malignant image once, and those of patients with few of them twice.
        ill += [trial(atlas, own, x, FIELD, rng) for x in lesions * (1 if lesions[6:] else 2)]
        well += [trial(atlas, own, None, FIELD, rng) for _ in range(4)]
        long.append(trial(atlas, own, None, FIELD, rng, 10 * CLIPS))
    found, whole = sum(x.found for x in ill), sum(x.result.label == LESION for x in ill)
    alarms = [sum(x.alarm for x in own) for own in (well, long)]
    print(f"found {found} of {len(ill)}, by the whole video's class {whole}")
    print(f"false alarms {alarms[0]} of {len(well)}, at ten times {alarms[1]} of {len(long)}")
    assert len(ill) >= 50
    assert found >= 0.9 * len(ill)
    assert alarms[0] <= 0.1 * len(well)
    assert alarms[1] <= 0.1 * len(long)
