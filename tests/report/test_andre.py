import csv
import json
from xml.etree import ElementTree

from tests.cohorts import QUICK, texture_cohort, write_rows

AWKWARD = "=$x_{<b>$"


def test_the_experiment_writes_the_papers_tables_and_figures(pcle, tmp_path):
    def annotate(_, row):
        row[f"concept:{AWKWARD}"] = int(row["label"] == "coarse")

    cohort = texture_cohort(tmp_path / "cohort", annotate)
    pairs = [(a, b) for a in range(16) for b in range(a) if a // 2 != b // 2]
    ratings = [
        {
            "a": f"p{a // 2}-{a % 2}",
            "b": f"p{b // 2}-{b % 2}",
            "score": (1 + (a + b) % 2) * (1 if (a // 2 + b // 2) % 2 == 0 else -1),
        }
        for a, b in pairs
    ]
    write_rows(cohort / "ratings.csv", ratings)
    words = [f"data.cohort={cohort}", f"output={tmp_path}", *QUICK, "protocol.folds=2"]
    status, _, error = pcle("evaluate", "experiment=andre2012", "protocol.repeats=2", *words)
    assert status == 0, error

    methods = json.loads((tmp_path / "metrics.json").read_text())["methods"]
    assert len(methods) == 11 and "dense_sift_end_to_end" not in methods
    with (tmp_path / "tables" / "correlations.csv").open(encoding="utf-8") as file:
        rows = {row["method"]: row for row in csv.DictReader(file)}
    assert float(rows["dense_sift"]["Kendall τ-b"]) == methods["dense_sift"]["kendall_tau"] > 0.4
    assert float(rows["dense_sift_weights_printed"]["σ of Kendall τ-b"]) > 0
    with (tmp_path / "tables" / "whole-correlations.csv").open(encoding="utf-8") as file:
        whole = {row["method"] for row in csv.DictReader(file)}
    assert whole == {name for name in methods if "weights" not in name and "learned" not in name}
    assert f"'{AWKWARD},1.0" in (tmp_path / "tables" / "concept-auc.csv").read_text()
    figures = {file.stem: ElementTree.parse(file) for file in tmp_path.glob("figures/*.svg")}
    expected = {"sparse-recall", "distance-histograms", "concept-roc", "queries", "star-plots"}
    expected |= {"whole-distance-histograms", "whole-sparse-recall"}
    assert expected <= set(figures)
    assert AWKWARD.replace("_", " ") in "".join(figures["concept-roc"].getroot().itertext())
    assert "{<b>" not in (tmp_path / "report.html").read_text()

    (cohort / "ratings.csv").unlink()
    assert pcle("evaluate", *words)[0] == 0
    assert not (tmp_path / "figures" / "sparse-recall.svg").exists()
