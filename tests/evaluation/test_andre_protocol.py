import csv
import json
from itertools import combinations

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from sklearn.metrics import roc_auc_score

from pcle_torch import Atlas, Cohort, evaluate
from pcle_torch.evaluation import protocol, resume
from pcle_torch.evaluation.scoring import rated_within
from pcle_torch.pipeline import graph
from pcle_torch.pipeline.steps.learned_distance import OUTCOMES
from tests.cohorts import quick_settings, texture, texture_cohort, write_rows

METHODS = ["dense_sift", "semantic"]


def annotate(number, row):
    blobs = (row["label"] == "coarse") != (number == 5)  # p2-1 is annotated wrongly
    row.update({"concept:blobs": "" if number == 0 else int(blobs), "concept:always": 1})


def rated_cohort(folder, edit=annotate, **options):
    cases = Cohort.read(texture_cohort(folder, edit, patients=12, **options)).cases
    rng = np.random.default_rng(0)
    rows = [
        {
            "a": a.id,
            "b": b.id,
            "score": rng.integers(1, 3) * (1 if a.label == b.label else -1),
            "mode": rng.choice(["density", "nearest"], p=[0.8, 0.2]),
        }
        for a, b in combinations(cases, 2)
        if a.patient != b.patient
    ]
    write_rows(folder / "ratings.csv", rows)
    return folder


def settings_for(output=None, methods=METHODS, **values):
    settings = quick_settings(output=output and str(output), methods=methods, **values)
    settings.protocol.folds = 3
    return settings


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return rated_cohort(tmp_path_factory.mktemp("rated"))


@pytest.fixture(scope="module")
def evaluation(folder):
    settings = settings_for(folder / "out")
    settings.protocol.repeats = 2
    return evaluate(Cohort.read(folder), settings)


def test_figures_are_medians_over_folds(evaluation):
    ratings, cases = evaluation.cohort.ratings, evaluation.cohort.cases
    taus, areas = [], []
    for fold, scores in zip(evaluation.folds, evaluation.scores["semantic"], strict=True):
        rated = ratings.score[rated_within(ratings, fold.test)]
        taus.append(stats.kendalltau(-scores["rating_distances"], rated).statistic)
        truth = np.array([cases[row].concepts.get("blobs", -1) for row in fold.test], dtype=int)
        areas.append(roc_auc_score(truth[truth >= 0], scores["concepts"][truth >= 0, 0]))
    metrics = evaluation.metrics
    figures = metrics["methods"]["semantic"]
    assert figures["kendall_tau"] == pytest.approx(np.median(taus))
    assert figures["kendall_tau"] > 0.4
    assert figures["concept_auc"] == figures["concept_auc:blobs"] == pytest.approx(np.median(areas))
    assert figures["concept_auc:always"] is None
    reason = metrics["undefined"]["semantic"]["concept_auc:always"]
    assert metrics["left_out"]["semantic"] == {"concept_auc:always": {reason: 6}}
    assert metrics["roc"]["methods"]["semantic"]["always"] is None
    assert metrics["roc"]["methods"]["semantic"]["reason"] == reason
    assert metrics["concept_frequencies"]["blobs"] == {"present": 13, "absent": 10, "unknown": 1}
    for curves in (metrics["sparse_recall"], metrics["sparse_recall"]["apart"]):
        assert curves["methods"]["dense_sift"]["similar"][9] == 1 > curves["chance"]["similar"][9]


def test_every_pair_of_methods_is_tested(evaluation):
    tests = {test["measure"]: test for test in evaluation.metrics["tests"]}
    assert list(tests) == [
        *("pearson", "spearman", "kendall_tau", "concept_auc:blobs", "concept_auc:always"),
        *("knn_accuracy", "svm_accuracy"),
    ]
    taus = [evaluation.figures[method]["kendall_tau"].value for method in METHODS]
    assert tests["kendall_tau"]["difference"] == pytest.approx(taus[0] - taus[1])
    same = tests["concept_auc:blobs"]  # both use the Fisher weights of Dense-Sift
    assert (same["difference"], same["p"], same["significant"], same["paper_p"]) == (0, 1, False, 1)
    assert tests["concept_auc:always"]["significant"] is None
    least = min((test for test in tests.values() if test["p"]), key=lambda test: test["p"])
    assert least["p_adjusted"] == min(1, 6 * least["p"])
    assert "present and absent" in tests["concept_auc:always"]["reason"]


def test_a_wrong_annotation_is_the_hardest_case(evaluation, folder):
    hard = evaluation.metrics["hard_cases"]
    estimates = evaluation.held_out_concepts("semantic")
    assert (hard["method"], hard["cases"][0]["id"]) == ("semantic", "p2-1")
    assert hard["cases"][0]["concepts"] == [
        {"name": "blobs", "annotated": True, "estimate": max(0, estimates[5, 0])}
    ]
    assert np.isnan(estimates[:, 1]).all()
    with (folder / "out" / "predictions.csv").open(encoding="utf-8") as file:
        row = next(r for r in csv.DictReader(file) if r["id"] == "p2-1")
    assert float(row["estimate:blobs"]) == pytest.approx(estimates[5, 0], abs=1e-6)
    assert row["estimate:always"] == ""


def test_lopo_takes_the_auc_from_further_folds_and_has_no_correlation(folder, tmp_path):
    settings = settings_for(tmp_path, ["semantic"])
    settings.protocol.name = "lopo"
    evaluation = evaluate(Cohort.read(folder), settings)
    areas, pairs, cases = [], [], evaluation.cohort.cases
    for fold, scores in evaluation.auc_folds:
        assert not {cases[i].patient for i in fold.test} & {cases[i].patient for i in fold.train}
        truth = np.array([cases[row].concepts.get("blobs", -1) for row in fold.test], dtype=int)
        estimates = scores["semantic"]["concepts"][truth >= 0, 0]
        areas.append(roc_auc_score(truth[truth >= 0], estimates))
        pairs.append((truth == 0).sum() * (truth == 1).sum())
    figures = evaluation.figures["semantic"]
    assert (len(evaluation.folds), len(areas)) == (12, 5)
    assert figures["concept_auc"].value == pytest.approx(np.median(areas))
    assert figures["concept_auc_all_pairs"].value == pytest.approx(np.average(areas, weights=pairs))
    assert "protocol=kfold" in figures["kendall_tau"].reason
    assert "protocol=kfold" in evaluation.metrics["bhattacharyya"]["semantic"]["reason"]


def test_a_cohort_without_ratings_or_concepts(textures):
    evaluation = evaluate(Cohort.read(textures), quick_settings())
    metrics = evaluation.metrics
    for measure, remedy in (("kendall_tau", "ratings.csv"), ("concept_auc", "concept:NAME")):
        assert metrics["methods"]["dense_sift"][measure] is None
        assert remedy in metrics["undefined"]["dense_sift"][measure]
    assert not {"sparse_recall", "histograms", "roc", "hard_cases", "learning"} & set(metrics)
    assert evaluation.held_out_concepts("dense_sift") is None


def test_an_atlas_is_scored_on_outside_ratings_and_concepts(folder, tmp_path):
    atlas = Atlas.fit(Cohort.read(folder), quick_settings(method="semantic")).save(tmp_path / "a")
    outside = Cohort.read(rated_cohort(tmp_path / "cohort", seed=3, prefix="q"))
    evaluation = evaluate(outside, quick_settings(atlas=str(atlas), output=str(tmp_path / "out")))
    distances = evaluation.scores["semantic"][0]["rating_distances"]
    figures = evaluation.metrics["methods"]["semantic"]
    assert figures["pearson"] == pytest.approx(np.corrcoef(-distances, outside.ratings.score)[0, 1])
    assert figures["pearson"] > 0.8
    assert figures["concept_auc"] > 0.9


def test_how_learning_ended_is_counted(folder):
    evaluation = evaluate(Cohort.read(folder), settings_for(methods=["dense_sift_weights"]))
    counts = evaluation.metrics["learning"]["dense_sift_weights"]
    assert sum(counts.values()) == 3
    assert set(counts) <= set(OUTCOMES)


def test_a_killed_evaluation_resumes_where_everything_matches(tmp_path, monkeypatch):
    def own_folds(number, row):
        annotate(number, row)
        row["fold"] = "abc"[number // 8]

    folder, output = rated_cohort(tmp_path / "cohort", own_folds), tmp_path / "out"
    fitted, score_fold, fatal = [], protocol.score_fold, {"c"}

    def counted(*arguments):
        if arguments[-1].name in fatal:
            raise KeyboardInterrupt
        fitted.append(arguments[-1].name)
        return score_fold(*arguments)

    def run(**values):
        fitted.clear()
        evaluate(Cohort.read(folder), settings_for(output, **values))
        assert len(list((output / resume.FOLDER).glob("*.npz"))) == 3
        return "".join(fitted), json.loads((output / "metrics.json").read_text())

    whole = evaluate(Cohort.read(folder), settings_for()).metrics
    monkeypatch.setattr(protocol, "score_fold", counted)
    with pytest.raises(KeyboardInterrupt):
        run()
    fatal.clear()
    names, metrics = run()
    assert names == "c"
    assert metrics | {"settings": None} == json.loads(json.dumps(whole | {"settings": None}))
    damaged = next((output / resume.FOLDER).iterdir())
    damaged.write_bytes(damaged.read_bytes()[:-9])
    (output / resume.FOLDER / "notes.txt").write_text("mine")
    names, again = run()
    assert (len(names), again) == (1, metrics)
    rated_cohort(folder, lambda n, row: own_folds(n, row) or (n < 2 and row.update(fold="b")))
    assert run()[0] == "ab"  # fold c has the same cases on both sides as before
    Image.fromarray(texture(2.0, 1)).save(folder / "p0-0.png")
    assert run()[0] == "abc"
    assert run(seed=1)[0] == "abc"
    monkeypatch.setattr(graph, "code_digest", lambda: "of other code")
    assert run(seed=1)[0] == "abc"
    assert (output / resume.FOLDER / "notes.txt").exists()
