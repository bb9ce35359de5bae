"""A lesion that is a fifth of a video is reported at its time, and benign videos are left alone."""

import numpy as np
import pytest

from benchmarks.lesion_videos import FIELD, LESION, atlases, survey
from pcle_torch import Cohort, Settings

pytestmark = pytest.mark.acceptance


def test_lesions_of_unseen_patients_are_found_without_crying_wolf(real_data):
    settings, rng = Settings(), np.random.default_rng(0)
    settings.sift.radii, settings.sift.step, settings.words.count = [30], 10, 1000
    ill, well, long = survey(atlases(Cohort.read(real_data / "glas"), settings), FIELD, rng)
    found, whole = sum(x.found for x in ill), sum(x.result.label == LESION for x in ill)
    alarms = [sum(x.alarm for x in own) for own in (well, long)]
    print(f"found {found} of {len(ill)}, by the whole video's class {whole}")
    print(f"false alarms {alarms[0]} of {len(well)}, at ten times {alarms[1]} of {len(long)}")
    assert len(ill) >= 50
    assert found >= 0.9 * len(ill)
    assert alarms[0] <= 0.1 * len(well)
    assert alarms[1] <= 0.1 * len(long)
