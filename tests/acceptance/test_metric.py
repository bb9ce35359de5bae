import json
from dataclasses import replace

import numpy as np
import pytest

from pcle_torch import Cohort, Settings
from pcle_torch.evaluation.protocol import evaluate

pytestmark = pytest.mark.acceptance

METHODS = ["dense_sift", "dense_sift_weights", "dense_sift_end_to_end"]


def taus(cohort, output):
    settings = Settings(methods=METHODS, output=str(output))
    settings.sift.radii, settings.sift.step = [8], 6
    settings.protocol = replace(settings.protocol, name="kfold", folds=3, repeats=1)
    evaluate(cohort, settings)
    figures = json.loads((output / "metrics.json").read_text())["methods"]
    print({name: figures[name]["kendall_tau"] for name in METHODS})
    return [figures[name]["kendall_tau"] for name in METHODS]


def test_learning_agrees_better_with_peoples_ratings_of_rocks(real_data, tmp_path):
    plain, weights, end_to_end = taus(Cohort.read(real_data / "rocks"), tmp_path)
    assert end_to_end >= 0.18 and end_to_end >= plain + 0.03
    assert weights >= plain


def test_shuffled_ratings_teach_nothing(real_data, tmp_path):
    cohort = Cohort.read(real_data / "rocks")
    scores = np.random.default_rng(0).permutation(cohort.ratings.score)
    shuffled = replace(cohort, ratings=replace(cohort.ratings, score=scores))
    assert taus(shuffled, tmp_path) == pytest.approx([0, 0, 0], abs=0.02)
