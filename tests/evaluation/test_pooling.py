"""`classifier.pooling`, from the settings to an atlas's answers and an evaluation's files."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from pcle_torch import Atlas, Cohort, InputError, evaluate
from pcle_torch.atlas.examining import examine_cohort
from pcle_torch.evaluation import protocol
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.graph import Run
from tests.cohorts import QUICK, SIGMAS, quick_settings, texture, write_rows


def write_cohort(folder, patients=12, sick=1, seed=0):
    """Cases of four pictures. `sick` of them are coarse in every other case; one has no label."""
    rows = []
    for number in range(patients + 1):
        label = ("fine", "coarse")[number % 2]
        for i in range(4):
            name, sigma = f"{seed}-{number}-{i}.png", SIGMAS[label if i < sick else "fine"]
            Image.fromarray(texture(sigma, [seed, number, i], 64)).save(folder / name)
            own, known = f"{seed}-{number}", label if number else ""
            rows.append({"id": own, "patient": own, "path": name, "label": known})
    write_rows(folder / "cases.csv", rows)
    return Cohort.read(folder)


def settings_for(pooling, positive="Coarse", **values):
    settings = quick_settings(**values)
    settings.classifier.pooling, settings.data.positive = pooling, positive
    settings.protocol.folds = 3
    return settings


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("partial"))


@pytest.fixture(scope="module")
def stored(cohort, tmp_path_factory):
    return Atlas.fit(cohort, settings_for("max")).save(tmp_path_factory.mktemp("max") / "atlas")


def test_a_stored_atlas_learns_the_lesion_from_whole_cases(stored, tmp_path):
    atlas = Atlas.load(stored, "cpu")
    assert atlas.positive == "coarse"
    for label in ("fine", "coarse"):
        Image.fromarray(texture(SIGMAS[label], 5, 64)).save(tmp_path / "still.png")
        assert atlas.query(tmp_path / "still.png").probabilities[label] > 0.75
    new, run = examine_cohort(atlas, write_cohort(tmp_path, 3, seed=1), quick_settings())
    step = atlas.method.classifier
    stretches, parts = run.stretches(step.features)
    called = [atlas.classes[i] for i in stretches.output(step).argmax(1)]
    assert [part.row for part in parts] == [row for row in range(4) for _ in range(4)]
    assert called == (["fine"] * 4 + ["coarse"] + ["fine"] * 3) * 2
    for case, result in zip(new.cases[1:], atlas.answer(run)[1:], strict=True):
        assert result.label == case.label
        own = [segment.probabilities["coarse"] for segment in result.segments]
        assert len(own) == 4
        assert max(own) - 0.15 < result.probabilities["coarse"] < max(own)


def test_it_is_scored_on_an_outside_cohort_and_takes_cases(stored, tmp_path, pcle):
    outside = write_cohort(tmp_path, 4, seed=2)
    metrics = evaluate(outside, quick_settings(atlas=str(stored))).metrics
    assert metrics["methods"]["dense_sift"]["svm_sensitivity"] == 1
    assert metrics["poolings"] == []
    copy = Atlas.load(stored, "cpu").save(tmp_path / "copy")
    assert pcle("add", copy, tmp_path / "cases.csv")[0] == 0
    assert Atlas.load(copy, "cpu").positive == "coarse"


def test_two_patients_make_an_atlas(tmp_path):
    cohort = write_cohort(tmp_path, 2, sick=4)
    path = Atlas.fit(cohort, settings_for("max")).save(tmp_path / "atlas")
    assert Atlas.load(path, "cpu").query(tmp_path / "0-1-0.png").label == "coarse"


@pytest.mark.parametrize("work", [Atlas.fit, evaluate])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"positive": None}, "must know the diseased class"),
        ({"positive": "ill"}, "is not a class"),
        ({"stages": ["words"]}, "needs the stage `classifier`"),
    ],
)
def test_max_is_refused_before_any_work(cohort, work, values, message, monkeypatch):
    monkeypatch.setattr(Corpus, "__init__", None)
    with pytest.raises(InputError, match=message):
        work(cohort, settings_for("max", **values))


def test_the_setting_chooses_the_headline_and_nothing_else(cohort):
    found = {x: evaluate(cohort, settings_for(x)) for x in ("mean", "max")}
    rows = found["max"].metrics["poolings"]
    assert rows == found["mean"].metrics["poolings"]
    assert len(rows) == 5
    for row in rows:
        for pooling, own in found.items():
            figure = own.figures["dense_sift"][row["measure"]]
            assert row[pooling] == pytest.approx(figure.value)
            assert row["intervals"][pooling] == pytest.approx(figure.interval)
        assert row["difference"] == pytest.approx(row["max"] - row["mean"])
        assert 0 < row["p"] <= 1
    assert rows[-1]["difference"] != 0
    alone = evaluate(cohort, settings_for("average", None))
    assert alone.metrics["poolings"] == []
    for first, second in zip(
        *(x.scores["dense_sift"] for x in (alone, found["mean"])), strict=True
    ):
        assert np.array_equal(first["svm"], second["svm"])


def test_stills_are_never_cut_for_a_comparison(textures, monkeypatch):
    monkeypatch.setattr(Run, "stretches", None)
    monkeypatch.setattr(protocol, "stretches", None)
    assert evaluate(Cohort.read(textures), settings_for("mean")).metrics["poolings"] == []


def test_fine_labels_of_the_positive_class_all_count(cohort):
    cases = [replace(c, fine_labels=("ab"[i // 2 % 2],)) for i, c in enumerate(cohort.cases)]
    cases[0] = cohort.cases[0]
    settings = settings_for("max", methods=["fine_svm"])
    settings.texton.words, settings.embedding.roi = 6, False
    metrics = evaluate(replace(cohort, cases=tuple(cases)), settings).metrics
    assert metrics["methods"]["fine_svm"]["svm_auc"] > 0.9


def test_the_terminal_the_report_and_the_tables_show_both(cohort, pcle, tmp_path):
    keys = [f"data.cohort={cohort.table}", f"output={tmp_path}", "protocol.folds=2", *QUICK]
    status, printed, errors = pcle("evaluate", *keys, "data.positive=coarse")
    assert status == 0, errors
    brier = json.loads((tmp_path / "metrics.json").read_bytes())["poolings"][-1]
    for text in (printed, (tmp_path / "report.html").read_text("utf-8")):
        table = text[text.index("max − mean") :]
        assert table.index(f"{brier['mean']:.3f}") < table.rindex(f"{brier['max']:.3f}")
        assert "classifier.pooling=mean" in text
    with (tmp_path / "predictions.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert all(row["svm_mean:coarse"] == row["svm:coarse"] != row["svm_max:coarse"] for row in rows)
    assert (tmp_path / "tables" / "poolings.csv").exists()
