import json
from dataclasses import replace

import numpy as np
import pytest

from pcle_torch import Cohort, Settings, evaluate

pytestmark = pytest.mark.acceptance


def test_concepts_of_rocks(pcle, real_data, tmp_path):
    words = ["sift.radii=[8]", "sift.step=6", "methods=[dense_sift,semantic]"]
    words += ["protocol=kfold", "protocol.folds=3", "protocol.repeats=1"]
    status, out, _ = pcle(
        "evaluate", f"data.cohort={real_data / 'rocks'}", f"output={tmp_path}", *words
    )
    print(out)
    assert status == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["methods"]["semantic"]["concept_auc"] >= 0.84
    assert metrics["intervals"]["dense_sift"]["kendall_tau"][0] > 0


def test_shuffled_ratings_and_concepts_score_at_chance(real_data):
    cohort, rng = Cohort.read(real_data / "rocks"), np.random.default_rng(0)
    cases = tuple(
        replace(case, concepts=cohort.cases[other].concepts)
        for case, other in zip(cohort.cases, rng.permutation(len(cohort)), strict=True)
    )
    ratings = replace(cohort.ratings, score=rng.permutation(cohort.ratings.score))
    settings = Settings(methods=["dense_sift", "semantic"])
    settings.sift.radii, settings.sift.step = [8], 6
    settings.protocol.name, settings.protocol.folds = "kfold", 3
    metrics = evaluate(replace(cohort, cases=cases, ratings=ratings), settings).metrics
    for method, figures in metrics["methods"].items():
        print(method, figures["kendall_tau"], figures["concept_auc"])
        assert figures["kendall_tau"] == pytest.approx(0, abs=0.02)
        assert figures["concept_auc"] == pytest.approx(0.5, abs=0.07)
