"""An operating point, from the command line to an answer and a report."""

import csv
import json

import numpy as np
import pytest

from pcle_torch import Atlas
from tests.cohorts import write_rows


def cohort(folder, gap, count=160, every=3, seed=0):
    """Features of which one tells the class, for one case in `every` that is ill."""
    folder.mkdir()
    rng, rows = np.random.default_rng(seed), []
    for number in range(count):
        ill = number % every == 0
        np.save(folder / f"{number}.npy", rng.normal(size=4) + np.array([gap * ill, 0, 0, 0]))
        row = {"id": number, "patient": f"p{seed}-{number}", "features:own": f"{number}.npy"}
        rows.append(row | {"label": "ill" if ill else "well"})
    write_rows(folder / "cases.csv", rows)
    return [f"data.cohort={folder}", "data.positive=ill", "features.own.distance=euclidean"]


def results(folder):
    with (folder / "predictions.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["method"] == "own"]
    return json.loads((folder / "metrics.json").read_text()), rows


def test_it_is_frozen_in_the_atlas_and_holds_on_an_outside_cohort(pcle, tmp_path):
    keys, output = cohort(tmp_path / "c", 2), tmp_path / "o"
    status, printed, _ = pcle(
        "train", *keys, f"output={output}", "classifier.operating_point=npv=0.95"
    )
    assert (status, "chosen for a negative predictive value of 95%" in printed) == (0, True)
    atlas = Atlas.load(output)
    threshold = atlas.operating_point.threshold
    assert threshold < 0.35
    outside = [
        *cohort(tmp_path / "d", 2, 400, seed=1),
        f"atlas={output}",
        f"output={tmp_path / 'e'}",
    ]
    assert pcle("evaluate", *outside)[0] == 0
    metrics, rows = results(tmp_path / "e")
    assert all((row["svm"] == "ill") == (float(row["svm:ill"]) >= threshold) for row in rows)
    cleared = [row["label"] == "well" for row in rows if row["svm"] == "well"]
    assert metrics["methods"]["own"]["svm_npv"] == pytest.approx(np.mean(cleared))
    low, high = metrics["intervals"]["own"]["svm_npv"]
    assert 0.85 < low < np.mean(cleared) < high
    assert metrics["prevalence"]["cases"] == pytest.approx(134 / 400)
    close = next(row for row in rows if threshold < float(row["svm:ill"]) < 0.5)
    answer = atlas.query(tmp_path / "d" / f"{close['id']}.npy")
    assert (answer.label, answer.threshold) == ("ill", threshold)
    assert any("from a probability of" in warning for warning in answer.warnings)
    assert "frozen" in pcle("evaluate", *outside, "classifier.operating_point=0.4")[2]


def test_a_goal_that_cannot_be_met_is_said_in_training_answers_and_evaluation(pcle, tmp_path):
    keys = [
        *cohort(tmp_path / "c", 0, 80, 2),
        f"output={tmp_path}",
        "classifier.operating_point=npv=0.95",
    ]
    assert "cannot be met" in pcle("train", *keys)[2]
    assert "cannot be met" in pcle("query", tmp_path, tmp_path / "c" / "0.npy")[1]
    assert "cannot be met" in pcle("evaluate", *keys, "methods=[own]")[2]


def test_a_rare_class_is_found_and_the_point_lies_on_the_curve(pcle, tmp_path):
    keys = cohort(tmp_path / "c", 2.6, 400, 20)
    assert pcle("evaluate", *keys, "methods=[own]", f"output={tmp_path}")[0] == 0
    metrics, _ = results(tmp_path)
    figures, own = metrics["methods"]["own"], metrics["decisions"]["own"]
    assert figures["svm_sensitivity"] >= 0.5
    assert figures["svm_brier"] < metrics["chance"]["own"]["svm_brier"]
    x, y = own["point"].values()
    assert (1 - x, y) == pytest.approx((figures["svm_specificity"], figures["svm_sensitivity"]))
    false, true = map(np.array, own["roc"].values())
    assert true[false < x].max() <= y <= true[false >= x].max()
    assert own["coverage"][0]["accuracy"] == pytest.approx(figures["svm_accuracy"])
    assert own["coverage"][3]["accuracy"] > figures["svm_accuracy"]
    assert {"roc.svg", "coverage.svg"} <= {path.name for path in (tmp_path / "figures").iterdir()}
