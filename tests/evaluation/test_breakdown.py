"""Figures by recording, lesion and patient, by kept columns, and with one site left out."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

from pcle_torch import Atlas, Cohort, InputError, Settings, evaluate
from tests.cohorts import QUICK, quick_settings, texture_cohort, write_rows

SCORES = [-2, -1, 1, 2]
SITES = ["Nice", "nice ", "Oslo", "=Rome", "=Rome", "Oslo"]


def read_rows(path, **wanted):
    with path.open(encoding="utf-8") as file:
        return [x for x in csv.DictReader(file) if wanted.items() <= x.items()]


def write_study(folder, edit=None, prefix="p", seed=0):
    """Noisy features. Each patient has two lesions, the first of which has two recordings."""
    folder.mkdir(exist_ok=True)
    rng, rows = np.random.default_rng(seed), []
    for patient in range(18):
        for number, lesion in enumerate((0, 0, 1)):
            ill = patient % 4 in (lesion, 3)
            name = f"{prefix}{patient}-{number}.npy"
            np.save(folder / name, rng.normal(size=4) + np.array([1.6 * ill - 0.8, 3, 0, 0]))
            rows.append(
                {
                    "id": f"{prefix}{patient}-{lesion}",
                    "features:own": name,
                    "patient": f"{prefix}{patient}",
                    "label": "ill" if ill else "well",
                    "Site": SITES[patient % 6],
                    "method": "AB"[lesion],
                    "concept:dark": int(ill),
                }
            )
            if edit:
                edit(rows[-1])
    write_rows(folder / "cases.csv", rows)
    return folder


def study_settings(**values):
    settings = Settings(device="cpu", methods=["own"], **values)
    settings.data.positive, settings.data.keep = "ill", ["site", "method"]
    settings.protocol.bootstrap, settings.protocol.folds = 50, 3
    return settings


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = write_study(tmp_path_factory.mktemp("study"))
    rated = [(a, b) for a in range(18) for b in range(a)]
    ratings = [{"a": f"p{a}-0", "b": f"p{b}-1", "score": SCORES[(a + b) % 4]} for a, b in rated]
    write_rows(folder / "ratings.csv", ratings)
    settings = study_settings(output=str(folder / "out"), stages=["classifier", "semantics"])
    settings.protocol.by, settings.protocol.repeats = ["site", "method"], 2
    settings.classifier.operating_point = "sensitivity=0.95"
    return folder / "out", evaluate(Cohort.read(folder, settings.data), settings).metrics


def test_a_patient_is_ill_if_any_lesion_is(study):
    out, metrics = study
    levels, rows = metrics["levels"], read_rows(out / "predictions.csv")
    assert [levels[x]["count"] for x in ("recording", "lesion", "patient")] == [54, 36, 18]
    assert any((x["svm"] == "ill") != (float(x["svm:ill"]) > 0.5) for x in rows)
    patients = {}
    for row in rows:
        patients.setdefault((row["repeat"], row["patient"]), []).append(row)
    ill, called = (
        np.array([any(x[key] == "ill" for x in own) for own in patients.values()])
        for key in ("label", "svm")
    )
    figures = levels["patient"]["methods"]["own"]
    assert levels["patient"]["classes"] == {"ill": 14, "well": 4}
    assert figures["svm_sensitivity"] == pytest.approx(called[ill].mean())
    assert figures["svm_accuracy"] == pytest.approx((called == ill).mean())
    for row in read_rows(out / "levels.csv", level="patient"):
        own = patients[row["repeat"], row["patient"]]
        assert float(row["svm:ill"]) == max(float(x["svm:ill"]) for x in own)
    assert levels["lesion"]["methods"]["own"].items() <= metrics["methods"]["own"].items()
    alone = read_rows(out / "levels.csv", level="recording")
    right = np.mean([x["knn"] == x["label"] for x in alone])
    assert levels["recording"]["methods"]["own"]["knn_accuracy"] == pytest.approx(right)


def test_subgroups_agree_with_the_predictions(study):
    out, metrics = study
    rows, sites = read_rows(out / "predictions.csv"), metrics["subgroups"]["site"]
    assert list(sites) == ["=Rome", "nice", "Oslo"]
    assert {x["site"] for x in rows} == {"Nice", "nice", "Oslo", "'=Rome"}
    groups = [(own, "site", name) for name, own in sites.items()]
    groups += [(own, "kept:method", x) for x, own in metrics["subgroups"]["method"].items()]
    for group, column, name in groups:
        own = [x for x in rows if x[column].lstrip("'").lower() == name.lower()]
        figures = group["methods"]["own"]
        assert figures.keys() == metrics["methods"]["own"].keys()
        assert group["cohort"]["cases"] == len(own) / 2
        right = np.mean([x["svm"] == x["label"] for x in own])
        assert figures["svm_accuracy"] == pytest.approx(right)
        precision = np.mean([float(x["precision"]) for x in own])
        assert figures["precision_at_5"] == pytest.approx(precision)
        low, high = group["intervals"]["own"]["svm_accuracy"]
        assert low < right <= high
    assert [x["levels"]["recording"]["count"] for x, *_ in groups] == [18, 18, 18, 36, 18]
    # Every rating joins a first lesion with a second one.
    assert metrics["subgroups"]["method"]["A"]["methods"]["own"]["spearman"] is None
    assert metrics["methods"]["own"]["spearman"] is not None


def test_a_subgroup_of_an_outside_cohort_scores_as_it_would_alone(tmp_path):
    settings = study_settings()
    settings.methods = None
    Atlas.fit(Cohort.read(write_study(tmp_path / "a")), settings).save(tmp_path / "atlas")
    settings.atlas, settings.protocol.by = str(tmp_path / "atlas"), "site"
    folder = write_study(tmp_path / "b", prefix="q", seed=1)
    pairs = [(a, b) for a in range(18) for b in range(a)]
    ratings = [{"a": f"q{a}-0", "b": f"q{b}-1", "score": SCORES[(a + b) % 4]} for a, b in pairs]
    write_rows(folder / "ratings.csv", ratings)
    cohort = Cohort.read(folder, settings.data)
    group = evaluate(cohort, settings).metrics["subgroups"]["site"]["Oslo"]
    alone = evaluate(cohort[[x.extra["site"] == "Oslo" for x in cohort]], settings).metrics
    assert alone["methods"]["own"]["spearman"] is not None
    assert group["methods"]["own"] == pytest.approx(alone["methods"]["own"])
    for name, level in alone["levels"].items():
        assert group["levels"][name]["methods"]["own"] == pytest.approx(level["methods"]["own"])


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_a_recording_is_judged_as_its_query_is(textures, tmp_path, pooling):
    def join(number, row):
        row["id"] = row["patient"]
        if number == 1:  # too small to describe alone
            Image.open(tmp_path / row["path"]).crop((0, 0, 20, 20)).save(tmp_path / row["path"])

    settings = quick_settings()
    settings.data.positive, settings.classifier.pooling = "coarse", pooling
    atlas = Atlas.fit(Cohort.read(textures), settings)
    settings.atlas, settings.output = str(atlas.save(tmp_path / "atlas")), str(tmp_path / "out")
    evaluate(Cohort.read(texture_cohort(tmp_path, join, patients=2, seed=1, prefix="q")), settings)
    rows = read_rows(tmp_path / "out" / "levels.csv", level="recording")
    assert [row["id"] for row in rows] == ["q0", "q1", "q1"]
    for row in rows:
        expected = atlas.query(row["path"]).probabilities["coarse"]
        assert float(row["svm:coarse"]) == pytest.approx(expected, abs=1e-5)


def test_pseudonyms_reach_every_level(tmp_path):
    settings = study_settings(output=str(tmp_path / "out"), pseudonyms=str(tmp_path / "key.csv"))
    settings.protocol.name = "loso"
    folder = write_study(tmp_path, lambda row: row.update(method="Smith"), prefix="Smith")
    evaluate(Cohort.read(folder, settings.data), settings)
    for name in ("levels.csv", "predictions.csv", "metrics.json"):
        assert "Smith" not in (tmp_path / "out" / name).read_text()
    cases = read_rows(tmp_path / "out" / "predictions.csv")
    patients = read_rows(tmp_path / "out" / "levels.csv", level="patient", label="ill")
    assert {x["patient"] for x in patients} == {x["patient"] for x in cases if x["label"] == "ill"}


def test_one_site_is_left_out_at_a_time(pcle, tmp_path):
    words = [f"data.cohort={write_study(tmp_path)}", "data.positive=ill", *QUICK, "methods=[own]"]
    status, out, err = pcle("evaluate", *words, "protocol=loso", f"output={tmp_path / 'out'}")
    assert status == 0, err
    rows = read_rows(tmp_path / "out" / "predictions.csv")
    assert len(rows) == 36 and all(x["fold"].lower() == x["site"].lower() for x in rows)
    site = {x["id"]: x["fold"] for x in rows}
    assert all(site[other] != x["fold"] for x in rows for other in x["neighbours"].split("|"))
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    table = tmp_path / "out" / "tables" / "subgroups-all.csv"
    [row] = read_rows(table, group="Oslo", level="lesion", measure="svm_accuracy")
    value = metrics["subgroups"]["site"]["Oslo"]["methods"]["own"]["svm_accuracy"]
    assert (row["count"], row["patients"], float(row["value"])) == ("12", "6", value)
    assert "Oslo" in out and "Oslo" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize(
    ("site", "by", "message"),
    [
        (lambda row: row["method"], None, r"both sides of a split: p0 \(A, B\)"),
        (lambda row: "n/a" if row["id"] == "p3-1" else "A", None, "it is empty for p3-1"),
        (lambda row: "A", None, "there is only 'A'"),
        (lambda row: "A", ["age"], "needs the column .age., which is empty or was not kept"),
    ],
)
def test_sites_that_cannot_be_left_out(tmp_path, site, by, message):
    settings = study_settings()
    settings.protocol.name, settings.protocol.by = "loso", by
    folder = write_study(tmp_path, lambda row: row.update(Site=site(row)))
    with pytest.raises(InputError, match=message):
        evaluate(Cohort.read(folder, settings.data), settings)
