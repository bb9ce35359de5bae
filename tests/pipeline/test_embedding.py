"""MVMME in atlases and evaluations."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from pcle_torch import Atlas, Cohort, InputError, evaluate
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.intake import take_in
from pcle_torch.pipeline.methods import method_named
from pcle_torch.pipeline.steps.embedding import HISTOLOGY
from tests.cohorts import QUICK, SIGMAS, quick_settings, texture, texture_cohort

QUERY = """
import sys
from pcle_torch.cli.main import main
assert main(["query", *sys.argv[1:]]) == 0 and "sklearn" not in sys.modules
"""
SMALL = ["texton.words=12", "histology.words=10", "histology.radius=12"]


def settings(**values):
    own = quick_settings(**values)
    own.texton.words, own.histology.words, own.histology.radius = 12, 10, 12
    own.protocol.folds = 2
    return own


def with_histology(folder, **options):
    def edit(number, row):
        row["fine_labels"] = f"{row['label']}-{number // 4 % 2}"
        if number % 2 == 0 or number % 3 == 0:
            grey = texture(SIGMAS[row["label"]] * 1.5, [7, number])
            Image.fromarray(np.dstack([grey, grey // 2, grey])).save(folder / f"h{number}.png")
            row["histology"] = f"h{number}.png"

    return texture_cohort(folder, edit, **options)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return with_histology(tmp_path_factory.mktemp("histology"), patients=12)


def test_a_query_needs_no_histology_and_finds_some(pcle, cohort, tmp_path):
    own = shutil.copytree(cohort, tmp_path / "cohort")
    assert pcle("train", f"data.cohort={own}", f"output={tmp_path}", *QUICK, *SMALL)[0] == 0
    shutil.rmtree(own)
    Image.fromarray(texture(4.0, 99)).save(tmp_path / "q.png")
    out = pcle("query", tmp_path, tmp_path / "q.png", "--json", "--html", tmp_path / "q.html")[1]
    (result,) = json.loads(out)
    assert (result["classifier"], result["label"]) == ("mvmme", "coarse")
    assert [case["label"] for case in result["histology"]] == ["coarse"] * 5
    assert (tmp_path / "q.html").read_text().count("data:image/jpeg") == 11
    # Only fitting may pay the second that scikit-learn takes to load.
    subprocess.run([sys.executable, "-c", QUERY, tmp_path, tmp_path / "q.png"], check=True)

    new = with_histology(tmp_path / "new", patients=2, seed=3, prefix="n")
    status, _, _ = pcle("evaluate", f"data.cohort={new}", f"atlas={tmp_path}", f"output={new}")
    (figures,) = json.loads((new / "metrics.json").read_text())["methods"].values()
    assert status == 0 and figures["histology_precision_at_5"] == 1
    assert pcle("add", tmp_path, new)[0] == 0
    assert "n1-0" in [c.id for c in Atlas.load(tmp_path).query(tmp_path / "q.png", 30).histology]


def test_the_report_always_has_the_shuffled_control(cohort):
    metrics = evaluate(Cohort.read(cohort), settings()).metrics
    assert list(metrics["methods"]) == ["dense_sift", "mvmme", "mvmme_shuffled"]
    own = metrics["methods"]["mvmme"]
    assert own["svm_accuracy"] == 1 and own["histology_precision_at_5"] > 0.7


def test_the_control_moves_every_image_within_its_class(cohort):
    cases, store = take_in(Cohort.read(cohort), settings(), [])
    training = Run.fitting(store, cases, range(len(cases))).training
    own, dealt = (
        method_named(n, settings()).signature._data(training) for n in ("mvmme", "mvmme_shuffled")
    )
    source = torch.cdist(dealt.histology.double(), own.histology.double()).argmin(1)
    assert sorted(source.tolist()) == list(range(len(source)))
    assert (source != torch.arange(len(source))).all()
    assert own.labels[own.owners][source].equal(own.labels[own.owners])


def test_held_out_cases_and_their_histology_change_nothing_that_is_fitted(cohort, tmp_path):
    other, states = shutil.copytree(cohort, tmp_path / "other"), []
    for name in ("h22.png", "p11-0.png"):
        Image.fromarray(texture(2.0, 5)).save(other / name)
    for folder in (cohort, other):
        cases, store = take_in(Cohort.read(folder), settings(), [])
        run = Run.fitting(store, cases, range(20))
        run.state(method_named("mvmme", settings()).classifier)
        states.append(run.states)
        assert len(run.in_form(HISTOLOGY)[1]) == 16
    torch.testing.assert_close(*states)


def test_without_histology_mvmme_runs_and_cca_names_the_column(textures):
    metrics = evaluate(Cohort.read(textures), settings(methods=["mvmme"])).metrics
    assert (
        list(metrics["methods"]) == ["mvmme"] and metrics["methods"]["mvmme"]["svm_accuracy"] == 1
    )
    for name, column in (("cca_sift", "histology"), ("fine_svm", "fine_labels")):
        with pytest.raises(InputError, match=f"`{column}` column"):
            evaluate(Cohort.read(textures), settings(methods=[name]))


def test_calibration_is_not_fooled_by_an_overfitted_embedding(tmp_path):
    def at_random(number, row):
        row["label"] = "ab"[np.random.default_rng(number).integers(2)]

    own = settings(methods=["mvmme"])
    own.embedding.ridge = 0.01
    cohort = Cohort.read(texture_cohort(tmp_path, at_random, patients=20, classes=["coarse"]))
    sureness = np.concatenate([s["svm"].max(1) for s in evaluate(cohort, own).scores["mvmme"]])
    assert sureness.mean() < 0.7


def test_the_experiment_writes_the_papers_tables_and_figure(pcle, cohort, tmp_path):
    words = [f"data.cohort={cohort}", f"output={tmp_path}", "protocol.folds=2", *QUICK, *SMALL]
    methods = "methods=[hog,cca_hog,mvcca,mvmme,fine_svm,mvmme_key_frames,mvmme_4d,mvmme_8d]"
    status, _, error = pcle(
        "evaluate", "experiment=gu2016", methods, "embedding.components=3", *words
    )
    assert status == 0, error
    for name, count in (("methods", 5), ("key-frames", 2), ("dimensions", 2), ("histology", 5)):
        with (tmp_path / "tables" / f"{name}.csv").open(encoding="utf-8") as file:
            assert len(list(csv.DictReader(file))) == count
    assert "held out" in (tmp_path / "figures" / "tsne.svg").read_text()
    figures = json.loads((tmp_path / "metrics.json").read_text())["methods"]["fine_svm"]
    assert figures["svm_accuracy"] > 0.9 > figures["fine_accuracy"]  # the fine labels are arbitrary
