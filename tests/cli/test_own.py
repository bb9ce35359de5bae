import csv
import json
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from pcle_torch import Atlas, Cohort, evaluate
from pcle_torch.atlas import export
from pcle_torch.errors import InputError
from pcle_torch.models.search import pairwise
from tests.cohorts import QUICK, quick_settings, texture_cohort, write_rows

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, folder, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, str(folder)])
    runpy.run_path(str(EXAMPLES / name))


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def with_features(folder, images=False, prefix="p", seed=0, **shapes):
    """A cohort whose features tell the class, with a concept."""
    rng = np.random.default_rng(seed)

    def edit(number, row):
        row["concept:rough"] = int(row["label"] == "fine")
        for name, shape in shapes.items():
            values = rng.normal(size=shape) + (3 if row["label"] == "fine" else -3)
            np.save(folder / f"{name}{number}.npy", values)
            row[f"features:{name}"] = f"{name}{number}.npy"
        if not images:
            del row["path"]

    return texture_cohort(folder, edit, prefix=prefix, seed=seed)


def figures(output):
    return json.loads((output / "metrics.json").read_text())["methods"]


def test_the_examples_of_features_and_export(pcle, tmp_path, monkeypatch, capsys):
    cohort, out = tmp_path / "cohort", tmp_path / "out"
    example("own_features.py", cohort, monkeypatch)
    assert pcle("check", cohort)[0] == 0
    for command in ("train", "evaluate"):
        assert pcle(command, f"data.cohort={cohort}", f"output={out}", *QUICK)[0] == 0
    assert list(figures(out)) == ["mine"] and figures(out)["mine"]["svm_accuracy"] > 0.9
    _, text, _ = pcle("query", out / "atlas", cohort / "2.npy", "--json", "--csv", out / "q.csv")
    assert json.loads(text)[0]["neighbours"][0]["id"] == "2"
    assert rows_of(out / "q.csv")[0]["unfamiliar"] == "False"

    monkeypatch.setattr(export, "BLOCK", 7 * 40)
    for _ in range(2):
        assert pcle("export", out / "atlas", out / "export")[0] == 0
    given = np.stack([np.load(cohort / f"{case}.npy") for case in range(40)])
    unit = given / np.linalg.norm(given, axis=1, keepdims=True)
    np.testing.assert_allclose(np.load(out / "export/signatures.npy"), given, rtol=1e-6)
    np.testing.assert_allclose(np.load(out / "export/distances.npy"), 1 - unit @ unit.T, atol=1e-6)
    example("read_export.py", out / "export", monkeypatch)
    assert len({line.partition(" ")[2] for line in capsys.readouterr().out.splitlines()}) == 2
    table = (cohort / "cases.csv").read_text()
    assert "overwritten" in pcle("export", out / "atlas", cohort)[2]
    assert (cohort / "cases.csv").read_text() == table


def test_features_alone_feed_every_stage(pcle, tmp_path):
    cohort = with_features(tmp_path / "cohort", one=(6,), many=(30, 4))
    words = [f"data.cohort={cohort}", f"output={tmp_path}", *QUICK, "protocol.folds=2"]
    status, _, error = pcle("evaluate", *words, "methods=[all,fused]", "metric.target=labels")
    assert status == 0, error
    scored = figures(tmp_path)
    assert {"one_weights", "many_end_to_end", "semantic_many", "mvmme", "fused"} <= set(scored)
    assert min(own["knn_accuracy"] for own in scored.values()) > 0.9
    assert "no images" in pcle("train", *words, "method=dense_sift")[2]

    assert pcle("train", *words, "stages=[semantics,embedding]")[0] == 0
    query = ["query", tmp_path / "atlas", cohort / "one2.npy", "--html", tmp_path / "q.html"]
    assert "--features many=FILE.npy" in pcle(*query)[2]
    assert "class: coarse" in pcle(*query, "--features", f"many={cohort / 'many2.npy'}")[1]
    assert pcle("export", tmp_path / "atlas", tmp_path / "export")[0] == 0
    scores = [float(row["concept:rough"]) for row in rows_of(tmp_path / "export/concepts.csv")]
    assert min(scores[::4]) > max(scores[2::4])

    assert "already has" in pcle("add", tmp_path / "atlas", cohort)[2]
    other = with_features(tmp_path / "other", prefix="q", seed=1, one=(6,), many=(9, 4))
    outside = ["evaluate", f"data.cohort={other}", f"atlas={tmp_path / 'atlas'}", *words[1:]]
    assert pcle(*outside)[0] == 0 and figures(tmp_path)["fused"]["knn_accuracy"] == 1
    assert "now has 32" in pcle("add", tmp_path / "atlas", other)[1]
    assert "already holds these files" in pcle(*outside, "protocol.different_patients=true")[2]


def test_features_beside_images_are_needed_only_where_they_are_used(tmp_path):
    cohort = Cohort.read(with_features(tmp_path, images=True, mine=(20, 4)))
    image, features = tmp_path / "p1-0.png", tmp_path / "mine2.npy"
    assert Atlas.fit(cohort, quick_settings()).query(image).label == "coarse"
    assert Atlas.fit(cohort, quick_settings(method="mine")).query(features).label == "coarse"
    settings = quick_settings(method="fused_classical")
    settings.texton.words = 12
    fused = Atlas.fit(cohort, settings)
    assert fused.query(image, features={"mine": features}).neighbours[0].id == "p1-0"
    for file, message in ((image, "--features mine="), (features, "also describes images")):
        with pytest.raises(InputError, match=message):
            fused.query(file)


@pytest.mark.parametrize("shape", [(6,), (30, 4)])
def test_the_cache_and_finished_folds_follow_the_files_content(tmp_path, shape):
    cohort = Cohort.read(with_features(tmp_path, mine=shape))
    kept, fresh = quick_settings(output=str(tmp_path / "out")), quick_settings(cache=None)
    before = evaluate(cohort, kept).metrics["methods"]
    for number in range(16):
        np.save(tmp_path / f"mine{number}.npy", np.random.default_rng(number).normal(size=shape))
    assert before != evaluate(cohort, kept).metrics["methods"]
    assert evaluate(cohort, kept).metrics["methods"] == evaluate(cohort, fresh).metrics["methods"]


def test_bad_features_are_all_named_or_skipped(pcle, tmp_path):
    with_features(tmp_path, mine=(6,))
    bad = [np.full(6, np.nan), np.ones(7), np.ones((2, 6)), np.ones((1, 1, 6)), np.array([{}] * 6)]
    for number, array in enumerate([*bad, np.ones(70_000, bool)]):
        np.save(tmp_path / f"mine{number}.npy", array)
    (tmp_path / "mine6.npy").write_bytes(b"")
    (tmp_path / "mine7.npy").unlink()
    rows = rows_of(tmp_path / "cases.csv")
    rows[8] |= {"features:mine": "", "path": "p4-0.png"}
    write_rows(tmp_path / "cases.csv", rows)
    train = ["train", f"data.cohort={tmp_path}", f"output={tmp_path}", "method=mine", *QUICK]
    for status, *texts in (pcle("check", tmp_path), pcle(*train)):
        assert status == 2
        assert [row for row in range(2, 18) if f"row {row}:" in "".join(texts)] == [*range(2, 11)]
    assert "Atlas of 7 cases" in pcle(*train, "data.skip_bad=true")[1]
    assert "(6,)" in pcle("query", tmp_path / "atlas", tmp_path / "mine1.npy")[2]


def test_distances_of_vectors_and_clashing_names(pcle, tmp_path):
    with_features(tmp_path, mine=(6,))
    for number in range(16):
        np.save(tmp_path / f"mine{number}.npy", np.random.default_rng(number).dirichlet([1] * 6))
    train = ["train", f"data.cohort={tmp_path}", f"output={tmp_path}", *QUICK]
    for more, distance in (([], "chi2"), (["features.mine.distance=euclidean"], "euclidean")):
        assert pcle(*train, *more)[0] == 0
        assert Atlas.load(tmp_path / "atlas").method.distance == distance
    assert "features:mien" in pcle(*train, "features.mien.distance=cosine")[2]
    for name in ("hog", "sift", "all"):
        cohort = with_features(tmp_path / name, **{name: (6,)})
        assert "is taken" in pcle("check", cohort)[2]


@pytest.fixture
def configs(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield shutil.copytree(EXAMPLES / "own_descriptor", tmp_path / "configs")
    sys.modules.pop("patches", None)


def test_the_example_descriptor_runs_only_when_allowed(pcle, textures, configs, tmp_path):
    words = ["-cd", configs, "experiment=patches", f"data.cohort={textures}", *QUICK]
    status, _, error = pcle("train", *words, f"output={tmp_path}")
    assert status == 0, error
    query = ["query", tmp_path / "atlas", textures / "p1-0.png", "-cd", configs]
    del sys.modules["patches"]
    for command in (query, [*query, "--allow", "other.Class"]):
        status, _, error = pcle(*command)
        assert status == 2 and "--allow patches.Patches" in error and "patches" not in sys.modules
    assert "class: coarse" in pcle(*query, "--allow", "patches.Patches")[1]
    other = texture_cohort(tmp_path / "other", prefix="q", seed=1, patients=2)
    outside = ["evaluate", f"data.cohort={other}", f"atlas={query[1]}", f"output={tmp_path}"]
    assert pcle(*outside, *QUICK)[0] == 2
    assert pcle(*outside, *QUICK, "allow=patches.Patches")[0] == 0
    assert pcle("add", query[1], other, "--allow", "patches.Patches")[0] == 0

    def signatures(*more):
        assert pcle("train", *words, f"output={tmp_path / 'again'}", *more)[0] == 0
        atlas = Atlas.load(tmp_path / "again/atlas", allow="patches.Patches")
        rows = atlas.index.outputs[atlas.method.signature.name]
        return pairwise(rows, rows, "chi2")

    first = signatures()
    assert not torch.allclose(first, signatures("views.patches.radius=2"))
    source = configs / "patches.py"
    source.write_text(source.read_text().replace("patches - patches", "patches[..., :9] - patches"))
    del sys.modules["patches"]
    assert not torch.allclose(first, signatures())
    assert "not those" in pcle(*query, "--allow", "patches.Patches")[2]

    source.write_text(
        source.read_text().replace(":9]", ":KEEP]") + "from patches_size import KEEP\n"
    )
    found = []
    for keep in (9, 30):
        (configs / "patches_size.py").write_text(f"KEEP = {keep}\n")
        del sys.modules["patches"]
        found.append(signatures())
        del sys.modules["patches_size"]
    assert not torch.allclose(*found)


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ({"radius": 3}, "_target_"),
        ({"_target_": "nowhere.Class"}, "cannot be built"),
        ({"_target_": "pcle_torch.DenseSIFT", "radios": 3}, "radios"),
        ({"_target_": "torch.nn.Identity"}, "failed on images"),
        ({"_target_": "torch.nn.CosineSimilarity"}, "gave the shapes"),
    ],
)
def test_mistakes_in_a_view_are_named(textures, view, message):
    with pytest.raises(InputError, match=message):
        Atlas.fit(Cohort.read(textures), quick_settings(views={"mine": view}, method="mine"))


def test_check_reads_a_users_own_config(pcle, textures, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text("# @package _global_\ndata: {positive: absent}")
    status, _, error = pcle("check", textures, "experiment=mine", "--config-dir", tmp_path)
    assert (status, "'absent'" in error) == (2, True)
