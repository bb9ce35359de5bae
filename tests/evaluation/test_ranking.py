"""Comparing runs from their folders."""

import json
import shutil

import pytest
from scipy.stats import permutation_test

from pcle_torch import Cohort, InputError, compare, evaluate, write_ranking
from pcle_torch.cli.commands.compare import rank_sweep
from pcle_torch.cli.main import main
from tests.cohorts import write_rows
from tests.evaluation.test_breakdown import read_rows, study_settings, write_study


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Two jobs that differ in their operating point, in the folder of a longer sweep."""
    folder = write_study(tmp_path_factory.mktemp("study"), lambda x: x.update(id=f"-{x['id']}"))
    (folder / "out" / "2").mkdir(parents=True)
    (folder / "out" / "2" / "metrics.json").write_text("{}")
    words = ["evaluate", "-m", f"data.cohort={folder}", f"output={folder / 'out'}", "device=cpu"]
    words += ["data.positive=ill", "protocol.folds=3", "protocol.bootstrap=50", "methods=[own]"]
    assert main([*words, "stages=[classifier]", "classifier.operating_point=0.999,0.5"]) == 0
    return folder / "out"


def altered(source, target, edit):
    shutil.copytree(source, target)
    rows = [x for row in read_rows(target / "predictions.csv") if (x := edit(row))]
    write_rows(target / "predictions.csv", rows)
    return target


def test_a_sweep_ends_with_the_ranking_that_compare_gives(sweep, pcle, tmp_path):
    status, out, _ = pcle("compare", sweep, "--json", "--output", tmp_path)
    found = json.loads(out)
    assert status == 0 and found == json.loads((sweep / "ranking.json").read_text())
    names = ["job 1 (classifier.operating_point=0.5)", "job 0 (classifier.operating_point=0.999)"]
    assert [(x["rank"], x["run"]) for x in found["ranking"]] == list(enumerate(names, 1))
    assert all(name in (tmp_path / "ranking.svg").read_text() for name in names)
    right = {job: {} for job in "10"}
    for job, own in right.items():
        for row in read_rows(sweep / job / "predictions.csv"):
            own[row["patient"]] = own.get(row["patient"], 0) + (row["svm"] == row["label"])
    gains = [x for patient in right["1"] if (x := right["1"][patient] - right["0"][patient])]
    exact = permutation_test([gains], sum, permutation_type="samples", n_resamples=2**18)
    [test] = found["tests"]
    assert (test["difference"], test["p"]) == pytest.approx((sum(gains) / 36, exact.pvalue))


@pytest.mark.parametrize(
    "measure",
    [
        *("svm_accuracy", "svm_balanced_accuracy", "svm_auc", "svm_npv", "svm_brier"),
        *("knn_sensitivity:well", "svm_accuracy_by_patient", "mean_average_precision"),
    ],
)
def test_the_figures_are_the_runs_own(sweep, measure):
    comparison = compare({job: sweep / job for job in "01"}, measure)
    assert comparison.tests[0, 1].p_adjusted is not None
    for entry in comparison.ranking:
        metrics = json.loads((sweep / entry.run / "metrics.json").read_text())
        assert entry.value == pytest.approx(metrics["methods"]["own"][measure], abs=1e-5)
        assert entry.interval == pytest.approx(metrics["intervals"]["own"][measure], abs=1e-5)


def test_lower_is_better_for_a_loss_and_all_pairs_are_corrected(sweep, tmp_path):
    blind = altered(sweep / "1", tmp_path / "b", lambda x: x | {"svm:ill": 0, "svm:well": 1})
    comparison = compare([blind, sweep], "svm_brier")
    assert [x.rank for x in comparison.ranking] == [1, 1, 3]
    assert comparison.ranking[2].run == str(blind)
    test = comparison.tests[0, 2]
    assert test.difference < 0 and test.p_adjusted == pytest.approx(3 * test.p)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "different cases: only a has -p3-1"),
        ({"label": "well"}, "the label of -p3-1 is 'ill' in a and 'well' in b"),
        ({"patient": "p4"}, "the patient of -p3-1 is 'p3' in a and 'p4' in b"),
        ({"fold": "9"}, r"different folds: protocol=kfold \(3 folds.*held out with other cases"),
        ({"svm:ill": "x"}, "predictions.csv: it is not as `pcle evaluate` writes it"),
    ],
)
def test_a_difference_is_named(sweep, tmp_path, change, message):
    def edit(row):
        return (change and row | change) if row["id"].endswith("p3-1") else row

    with pytest.raises(InputError, match=message):
        compare({"a": sweep / "0", "b": altered(sweep / "1", tmp_path / "b", edit)})


def test_mistakes_exit_2(sweep, pcle, tmp_path):
    for words, message in (
        ([sweep / "0"], "needs two runs"),
        ([sweep, sweep / "0"], "is given twice"),
        ([tmp_path], "holds no evaluation"),
        ([sweep, "--measure", "auc"], "Did you mean"),
        ([sweep / "0", "--method", "mine", sweep / "1"], "Choose from own"),
    ):
        status, out, err = pcle("compare", *words, "--output", tmp_path / "out")
        assert (status, out) == (2, "") and message in err
    assert not (tmp_path / "out").exists()


def test_lopo_has_its_auc_from_the_further_folds_which_release_0_2_lacks(tmp_path):
    settings = study_settings(stages=["classifier"], output=str(tmp_path / "new"))
    settings.protocol.name = "lopo"
    evaluation = evaluate(Cohort.read(write_study(tmp_path), settings.data)[:16], settings)
    old = altered(
        tmp_path / "new",
        tmp_path / "old",
        lambda row: {key: x for key, x in row.items() if "precision" not in key},
    )
    metrics = json.loads((old / "metrics.json").read_text())
    del metrics["protocol"]["auc_folds"], metrics["positive"], metrics["version"]
    (old / "metrics.json").write_text(json.dumps(metrics))
    (old / "auc_predictions.csv").unlink()
    runs = {"old": old, "<b>$new$": evaluation}
    comparison = compare(runs, "svm_auc")
    first, last = comparison.ranking
    assert first.value == pytest.approx(evaluation.metrics["methods"]["own"]["svm_auc"])
    assert (last.run, last.rank) == ("old", None) and "0.2" in last.reason
    assert "<b>$new" not in write_ranking(comparison, tmp_path).read_text()
    assert compare(runs, "svm_sensitivity").tests[0, 1].p == 1
    retrieval = compare(runs, "precision_at_5")
    assert [x.rank for x in retrieval.ranking] == [1, 1] and retrieval.tests[0, 1].p is None


def test_a_sweep_over_folds_is_ranked_without_tests(sweep, tmp_path, capsys):
    other = altered(sweep / "1", tmp_path / "b", lambda row: row | {"fold": row["patient"]})
    rank_sweep({"a": sweep / "0", "b": other}, tmp_path)
    assert "not tested. They have different folds." in capsys.readouterr().out
    assert [row["p"] for row in read_rows(tmp_path / "ranking.csv")] == ["", ""]
