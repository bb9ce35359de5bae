import csv
import json
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, recall_score

from pcle_torch import Cohort, InputError, evaluate
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.methods import method_named
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from tests.cohorts import quick_settings, texture, texture_cohort, write_rows


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_figures_agree_with_the_predictions(tmp_path):
    def mislabel(number, row):
        if number == 0:  # finer than all, so that it is no other case's neighbour
            Image.fromarray(texture(0.3, 0)).save(tmp_path / row["path"])
            row["label"] = "coarse"

    settings = quick_settings(output=str(tmp_path / "out"))
    settings.data.positive = "COARSE"
    settings.protocol.folds = 4
    evaluation = evaluate(Cohort.read(texture_cohort(tmp_path, mislabel, patients=12)), settings)
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    rows = read_rows(tmp_path / "out" / "predictions.csv")
    truth = [row["label"] for row in rows]
    figures = metrics["methods"]["dense_sift"]
    for name in ("knn", "svm"):
        called = [row[name] for row in rows]
        scores = np.concatenate([own[name][:, 1] for own in evaluation.scores["dense_sift"]])
        assert [float(row[f"{name}:fine"]) for row in rows] == pytest.approx(scores, abs=1e-6)
        assert figures[f"{name}_accuracy"] == pytest.approx(np.mean(np.equal(truth, called)))
        assert figures[f"{name}_balanced_accuracy"] == pytest.approx(
            balanced_accuracy_score(truth, called)
        )
        assert figures[f"{name}_sensitivity"] == pytest.approx(
            recall_score(truth, called, pos_label="coarse")
        )
        assert figures[f"{name}_specificity"] == pytest.approx(
            recall_score(truth, called, pos_label="fine")
        )
        ordered = [
            (1 + np.sign(scores[i] - scores[j])) / 2
            for i, j in product(range(len(rows)), repeat=2)
            if (truth[i], truth[j], rows[i]["fold"]) == ("fine", "coarse", rows[j]["fold"])
        ]
        assert figures[f"{name}_auc"] == pytest.approx(np.mean(ordered))
    assert figures["knn_accuracy"] == pytest.approx(23 / 24)
    cases = {row["id"]: row for row in rows}
    pairs = [(row, cases[other]) for row in rows for other in row["neighbours"].split("|")]
    assert all(a["fold"] != b["fold"] and a["patient"] != b["patient"] for a, b in pairs)
    assert figures["precision_at_5"] == pytest.approx(
        np.mean([a["label"] == b["label"] for a, b in pairs])
    )
    assert metrics["chance"]["dense_sift"]["knn_accuracy"] == pytest.approx(13 / 24)
    low, high = metrics["intervals"]["dense_sift"]["knn_accuracy"]
    assert low < 23 / 24 <= high
    assert np.trace(metrics["confusion"]["dense_sift"]["knn"]) == 23


def test_the_positive_class_is_never_guessed(textures):
    metrics = evaluate(Cohort.read(textures), quick_settings()).metrics
    figures = metrics["methods"]["dense_sift"]
    assert figures["svm_sensitivity"] is None
    assert "data.positive" in metrics["undefined"]["dense_sift"]["svm_sensitivity"]
    assert figures["svm_sensitivity:fine"] == figures["svm_specificity:coarse"] == 1


@pytest.mark.parametrize("protocol", ["kfold", "lopo"])
def test_random_labels_on_patient_textures_score_at_chance(tmp_path, protocol):
    """Each patient has a tile of their own, so any leak of a patient would score near 1."""
    rng, rows = np.random.default_rng(0), []
    labels = rng.permutation(np.arange(40) % 2)
    for patient, label in enumerate(labels):
        tile = texture(rng.uniform(1, 3, 2), patient, size=24)
        for case in range(3):
            noisy = np.tile(tile, (3, 3)) + rng.integers(0, 4, (72, 72), np.uint8)
            Image.fromarray(noisy).save(tmp_path / f"{patient}-{case}.png")
            rows.append({"path": f"{patient}-{case}.png", "patient": patient, "label": "ab"[label]})
    settings = quick_settings()
    settings.protocol.name, settings.classifier.neighbours = protocol, 2
    write_rows(tmp_path / "cases.csv", rows)
    figures = evaluate(Cohort.read(tmp_path), settings).metrics["methods"]["dense_sift"]
    for measure in ("knn_accuracy", "svm_accuracy", "precision_at_2"):
        assert figures[measure] == pytest.approx(0.5, abs=0.2)  # 2.5 deviations for 40 patients
    if protocol == "kfold":  # the control: with patients hidden, the same images do leak
        write_rows(tmp_path / "cases.csv", [{**row, "patient": row["path"]} for row in rows])
        leaked = evaluate(Cohort.read(tmp_path), settings).metrics["methods"]["dense_sift"]
        assert leaked["knn_accuracy"] > 0.9


def test_held_out_cases_do_not_touch_what_is_fitted(tmp_path):
    def fitted(folder):
        cohort, settings = Cohort.read(folder), quick_settings()
        run = Run.fitting(DescriptorStore(Corpus(cohort.cases, settings)), cohort, range(12))
        run.state(method_named("dense_sift", settings).classifier)
        return run.states

    before = fitted(texture_cohort(tmp_path / "a"))
    changed = texture_cohort(tmp_path / "b", lambda n, row: n >= 12 and row.update(label="fine"))
    Image.fromarray(texture(9.0, 5)).save(changed / "p7-0.png")
    torch.testing.assert_close(fitted(changed), before)


def test_own_folds_are_used_and_train_is_never_held_out(tmp_path):
    folder = texture_cohort(tmp_path, lambda n, row: row.update(fold="test" if n < 4 else "train"))
    evaluation = evaluate(Cohort.read(folder), quick_settings())
    assert [(fold.name, fold.test.tolist()) for fold in evaluation.folds] == [
        ("test", [0, 1, 2, 3])
    ]
    assert evaluation.metrics["methods"]["dense_sift"]["svm_accuracy"] == 1


def test_unlabelled_cases_are_searched_but_not_scored(tmp_path):
    folder = texture_cohort(tmp_path, lambda n, row: n % 5 == 0 and row.update(label=""))
    metrics = evaluate(Cohort.read(folder), quick_settings()).metrics
    assert metrics["confusion"]["dense_sift"]["svm"] == [[6, 0], [0, 6]]


def test_impossible_protocols_name_the_remedy(tmp_path):
    cohort, settings = Cohort.read(texture_cohort(tmp_path, patients=3)), quick_settings()
    with pytest.raises(InputError, match=r"3 patients cannot fill 5 folds.*protocol=lopo"):
        evaluate(cohort, settings)
    settings.protocol.name = "lopo"
    with pytest.raises(InputError, match="no training case of 'coarse'"):
        evaluate(cohort, settings)
    settings.protocol.name = "given"
    with pytest.raises(InputError, match="`fold` column"):
        evaluate(cohort, settings)


def test_an_atlas_on_an_outside_cohort(stored_atlas, textures, tmp_path):
    settings = quick_settings(atlas=str(stored_atlas))
    outside = texture_cohort(
        tmp_path, lambda _, row: row.update(label=row["label"].upper()), seed=5
    )
    with pytest.raises(InputError, match=r"protocol\.different_patients"):
        evaluate(Cohort.read(outside), settings)
    settings.protocol.different_patients = True
    metrics = evaluate(Cohort.read(outside), settings).metrics
    assert metrics["confusion"]["dense_sift"] == {"knn": [[8, 0], [0, 8]], "svm": [[8, 0], [0, 8]]}
    (outside / "p1-1.png").write_bytes((textures / "p2-0.png").read_bytes())
    with pytest.raises(InputError, match=r"(?s)already holds these files.*p1-1\.png"):
        evaluate(Cohort.read(outside), settings)


def test_a_copy_under_another_patient_is_refused(tmp_path):
    folder = texture_cohort(tmp_path)
    (folder / "p2-0.png").write_bytes((folder / "p0-0.png").read_bytes())
    with pytest.raises(InputError, match="several patients") as error:
        evaluate(Cohort.read(folder), quick_settings())
    warning = str(error.value)
    assert "p0-0.png (p0), " in warning and "p2-0.png (p2)" in warning
