"""Nothing about a held-out case reaches what its fold fits, with any method."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from pcle_torch import Cohort, evaluate
from pcle_torch.evaluation import protocol
from pcle_torch.pipeline.catalogue import all_methods
from pcle_torch.pipeline.graph import Run
from tests.cohorts import SIGMAS, quick_settings, texture, write_rows
from tests.networks import tiny_dino

CASES, HELD_OUT = 28, 4


class FoldDone(Exception):
    pass


def write_cohort(folder, changed, pictures):
    """The cases in `changed` get other pixels, histology, labels, concepts and ratings."""
    folder.mkdir()
    rows = []
    for number in range(CASES):
        other = number in changed
        label = ("fine", "coarse")[(number + other) % 2]
        for name, size in ((f"{number}.png", 80), (f"slide{number}.png", 48)):
            Image.fromarray(texture(SIGMAS[label], [number, size, other], size)).save(folder / name)
        rows.append(
            {
                **{"id": number, "patient": number, "label": label, "path": f"{number}.png"},
                "fine_labels": "abc"[2 if other else number // 2 % 2],
                "concept:smooth": int(label == "coarse"),
                "histology": f"slide{number}.png",
                "fold": "first" if number < HELD_OUT else "train",
            }
        )
        for more in range(1, pictures):  # further stretches, of healthy tissue
            name = f"{number}-{more}.png"
            Image.fromarray(texture(SIGMAS["fine"], [number, more, other], 80)).save(folder / name)
            rows.append(rows[-1] | {"path": name, "histology": ""})
    write_rows(folder / "cases.csv", rows)
    ratings = []
    for a, b in zip(*np.triu_indices(CASES, 1), strict=True):
        score = 2 if a % 2 == b % 2 else -2
        if a in changed or b in changed:
            ratings += [{"a": a, "b": b, "score": -score}] * (a % 3)
        else:
            ratings.append({"a": a, "b": b, "score": score})
    write_rows(folder / "ratings.csv", ratings)
    return Cohort.read(folder)


def first_fold(cohort, settings):
    """All that the evaluation's first fold fits, by step."""
    runs, fitting, score_fold = [], Run.fitting, protocol.score_fold

    def once(*args):
        assert args[-1].test.tolist() == list(range(HELD_OUT))
        score_fold(*args)
        raise FoldDone

    with pytest.MonkeyPatch.context() as patch, pytest.raises(FoldDone):
        patch.setattr(Run, "fitting", lambda *args: runs.append(fitting(*args)) or runs[-1])
        patch.setattr(protocol, "score_fold", once)
        evaluate(cohort, settings)
    return runs[-1].states


def unlike(first, second):
    def same(a, b):
        return a.shape == b.shape and torch.allclose(a.double(), b.double(), 0, 0, equal_nan=True)

    assert first.keys() == second.keys()
    return {
        step
        for step, state in first.items()
        if not all(same(value, second[step][key]) for key, value in state.items())
    }


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    settings = quick_settings(stages=["words", "metric", "semantics", "embedding", "classifier"])
    settings.deep.model = str(tiny_dino(tmp_path_factory.mktemp("network") / "dino"))
    settings.deep.words, settings.texton.words, settings.histology.words = 6, 6, 12
    settings.words.count, settings.words.iterations = 6, 3
    settings.histology.radius, settings.histology.step = 12, 6
    settings.metric.steps = settings.metric.end_to_end_steps = 3
    settings.metric.margin, settings.metric.descriptors = 0, 16
    settings.classifier.fine = True
    return settings


def test_held_out_cases_change_nothing_that_their_fold_fits(settings, tmp_path):
    check(replace(settings, methods=list(all_methods(settings))), tmp_path)


def test_nor_with_vlad(settings, tmp_path):
    methods = ["dense_sift", "dense_sift_weights", "dense_sift_end_to_end", "semantic", "mvmme"]
    check(replace(settings, methods=methods, aggregation={"name": "vlad", "count": 4}), tmp_path)


def test_nor_with_a_trained_descriptor(settings, tmp_path):
    own = {"_target_": "tests.pipeline.learners.Filters"}
    metric = replace(settings.metric, select=False, cases=8)
    methods = ["own_filters_end_to_end", "semantic_end_to_end"]
    fitted = check(replace(settings, methods=methods, descriptor=own, metric=metric), tmp_path)
    assert any("descriptor" in state for state in fitted.values())


def test_nor_under_either_pooling(settings, tmp_path):
    methods = ["dense_sift", "semantic", "mvmme_sift"]
    data = replace(settings.data, positive="coarse")
    fitted = check(replace(settings, methods=methods, data=data), tmp_path, pictures=2)
    assert sum(step.endswith(".max") for step in fitted) >= len(methods)


def check(settings, tmp_path, pictures=1):
    plain, held_out, trained = (
        first_fold(write_cohort(tmp_path / name, changed, pictures), settings)
        for name, changed in (("plain", ()), ("held", range(HELD_OUT)), ("seen", range(4, 8)))
    )
    assert unlike(plain, held_out) == set()
    # The same change to training cases is noticed.
    fitted = {step for step, state in plain.items() if state}
    assert len(fitted) > len(settings.methods)
    assert len(unlike(plain, trained)) > 0.9 * len(fitted)
    return plain
