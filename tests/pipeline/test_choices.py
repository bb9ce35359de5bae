"""`descriptor` and `aggregation`, through every stage."""

import json
import re

import numpy as np
import pytest
import torch

from pcle_torch import Atlas, Cohort, InputError, Settings, evaluate, nn
from pcle_torch.pipeline.catalogue import all_methods
from pcle_torch.pipeline.methods import scored_methods, search_method
from pcle_torch.pipeline.steps import aggregated
from pcle_torch.pipeline.views import tiling
from tests.cohorts import QUICK, quick_settings, texture_cohort, texture_rows, write_rows
from tests.networks import tiny_dino

VLAD = {"name": "vlad", "count": 4}


class Projected(nn.VLAD):
    """A subclass with a `forward`, an argument and random weights of its own."""

    distance = "cosine"

    def __init__(self, centres, temperature, size=6):
        super().__init__(centres, temperature)
        self.head = torch.nn.Linear(centres.numel(), size)

    def forward(self, descriptors, valid):
        return self.head(super().forward(descriptors, valid))


class Faulty(torch.nn.Module):
    def __init__(self, centres, temperature, fault):
        super().__init__()
        self.fault, self.distance = fault, "manhattan" if fault == "distance" else "chi2"

    def forward(self, descriptors, valid):
        mean = descriptors.mean(1)
        return {"shape": descriptors, "nan": mean / 0, "negative": -mean}[self.fault]


OWN = {"_target_": f"{__name__}.Projected", "count": 4, "size": 300}
OWN_SIFT = {"_target_": "pcle_torch.nn.DenseSIFT", "radius": 10, "step": 10}


def annotate(number, row):
    row["concept:fine"], row["histology"] = int(row["label"] == "fine"), row["path"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("choices")
    tiny_dino(folder / "dinov2")
    return texture_cohort(folder, annotate, patients=6)


def settings_for(folder, **values):
    settings = quick_settings(**values)
    settings.deep.model, settings.protocol.folds = str(folder / "dinov2"), 2
    settings.deep.words = settings.texton.words = settings.histology.words = 6
    settings.metric.select, settings.metric.steps, settings.metric.end_to_end_steps = False, 2, 2
    settings.embedding.components, settings.embedding.ridge = 2, 1.0
    return settings


def descriptors_of(atlas, row):
    chunks = tiling.describe(nn.DenseSIFT(12, 8), atlas.index.mosaics(row), "cpu")
    return torch.cat([chunk.descriptors for chunk in chunks])[None]


def test_an_atlas_holds_the_public_modules_vlad_however_it_is_tiled(folder, monkeypatch):
    monkeypatch.setattr(tiling, "_TILE", tiling._Budget(70**2, 1 << 15))
    settings = settings_for(folder, aggregation={"name": "vlad"}, stages=["words"], cache=None)
    atlas = Atlas.fit(Cohort.read(folder), settings)
    monkeypatch.undo()
    signatures = atlas.index.outputs[atlas.method.signature.name]
    assert (signatures.shape, atlas.method.distance) == ((12, 32 * 128), "euclidean")
    expected = nn.VLAD(**atlas.states["vlad.sift12.32"])(descriptors_of(atlas, 3).double())
    torch.testing.assert_close(signatures[3], expected[0].float(), atol=2e-4, rtol=0)


@pytest.mark.parametrize("aggregation", [VLAD, OWN], ids=["vlad", "own"])
def test_every_kind_of_method_takes_it(folder, aggregation, tmp_path):
    methods = ["dense_sift", "dense_sift_weights", "dense_sift_end_to_end", "semantic_learned"]
    methods += ["semantic_end_to_end", "mvmme_sift", "fused_classical"]
    settings = settings_for(folder, aggregation=aggregation, methods=methods)
    settings.sift.radii = "auto" if aggregation is VLAD else [8, 12]
    settings.classifier.neighbours = 1
    assert not [m for m in methods if "words." in all_methods(settings)[m].signature.name]
    cohort = Cohort.read(texture_cohort(tmp_path, annotate, patients=12))  # MVMME needs so many
    figures = evaluate(cohort, settings).metrics["methods"]
    for method in methods:
        assert figures[method]["knn_accuracy"] > 0.7, method
        assert figures[method]["concept_auc"] > 0.7, method


def test_the_commands_take_vlad(folder, tmp_path, pcle):
    keys = [*QUICK, "aggregation=vlad", "aggregation.count=4", f"data.cohort={folder}"]
    keys += [f"output={tmp_path}", "stages=[words,semantics,classifier]", "protocol.folds=2"]
    extra = texture_cohort(tmp_path / "extra", patients=1, seed=1, prefix="x")
    for words in (
        ("evaluate", *keys),
        ("train", *keys),
        ("add", tmp_path / "atlas", extra),
        ("export", tmp_path / "atlas", tmp_path / "exported"),
        ("query", tmp_path / "atlas", extra / "x0-1.png", "--json", "--html", tmp_path / "q.html"),
    ):
        status, output, error = pcle(*words)
        assert status == 0, error
    [answer] = json.loads(output)
    assert (answer["neighbours"][0]["id"], answer["label"]) == ("x0-1", "fine")
    assert answer["neighbours"][0]["distance"] < 1e-3
    assert np.load(tmp_path / "exported" / "signatures.npy").shape == (14, 4 * 128)
    assert "The aggregation is vlad" in (tmp_path / "report.html").read_text()
    assert "has the aggregation vlad" in (tmp_path / "q.html").read_text()


def test_a_users_classes_run_only_when_allowed_and_unchanged(folder, tmp_path, monkeypatch):
    settings = settings_for(folder, descriptor=OWN_SIFT, aggregation=OWN)
    fitted = Atlas.fit(Cohort.read(folder), settings)
    place, targets = fitted.save(tmp_path / "atlas"), [OWN_SIFT["_target_"], OWN["_target_"]]
    assert (fitted.method.name, fitted.method.distance) == ("own_densesift", "cosine")
    assert fitted.index.outputs[fitted.method.signature.name].shape == (12, 300)
    for allowed, refused in (targets, targets[::-1]):
        with pytest.raises(InputError, match=f"--allow {refused}"):
            Atlas.load(place, allow=allowed)
    atlas = Atlas.load(place, allow=targets)
    atlas.settings.seed = 1  # the weights come from the atlas
    assert atlas.query(folder / "p1-0.png") == fitted.query(folder / "p1-0.png")
    monkeypatch.setattr(f"{__name__}.Projected", nn.VLAD)
    with pytest.raises(InputError, match="source or weights"):
        Atlas.load(place, allow=targets)


def test_a_users_module_gets_a_bounded_sample_of_a_large_case(folder, monkeypatch):
    seen = set()
    monkeypatch.setattr(aggregated, "MOST_DESCRIPTORS", 50)
    monkeypatch.setattr(Projected, "forward", lambda _, x, valid: seen.add(x.shape) or x.mean(1))
    Atlas.fit(Cohort.read(folder), settings_for(folder, aggregation=OWN, stages=["words"]))
    assert seen == {(1, 50, 128)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fault": "shape"}, "gave the shape"),
        ({"fault": "nan"}, "NaN"),
        ({"fault": "negative"}, "negative"),
        ({"fault": "raises"}, "failed on descriptors"),
        ({"fault": "distance"}, "manhattan"),
        ({"faulty": 1}, "cannot be built"),
    ],
)
def test_a_users_mistakes_are_named(folder, arguments, message):
    config = {"_target_": f"{__name__}.Faulty", "count": 2, **arguments}
    with pytest.raises(InputError, match=rf"aggregation \(.*Faulty\).*{message}"):
        Atlas.fit(Cohort.read(folder), settings_for(folder, aggregation=config))


@pytest.mark.parametrize(
    ("name", "aggregation", "view"),
    [
        ("dinov2", VLAD, "vlad.deep_tokens"),
        ("dinov2", {}, "words.deep_tokens"),
        ("texton", VLAD, "vlad.texton"),
        ("hh_sift", {"name": "words"}, "words.hh_sift"),
        ("haralick", {}, "pooled.haralick"),
        ("hog", {}, "pooled.hog"),
    ],
)
def test_the_default_methods_follow_the_descriptor(folder, name, aggregation, view, tmp_path):
    cohort = Cohort.read(folder)
    settings = settings_for(folder, descriptor={"name": name}, aggregation=aggregation)
    settings.metric.target = "labels"
    methods = scored_methods(settings, cohort)
    learned = f"{name}_weights" if "pooled" in view else f"{name}_end_to_end"
    assert [m.name for m in methods] == [name, learned, "semantic", "mvmme", "mvmme_shuffled"]
    assert all(view in m.signature.name and ".sift" not in m.signature.name for m in methods)
    for key, method in all_methods(settings).items():
        if re.search("(dense|cca|mvmme)_sift", key):
            assert ".sift12." in method.signature.name and view not in method.signature.name
    atlas = Atlas.load(Atlas.fit(cohort, settings).save(tmp_path / "atlas"))
    answer = atlas.query(folder / "p1-0.png")
    assert (answer.method, answer.neighbours[0].id) == (learned, "p1-0")


def test_another_network_is_not_called_dinov2(folder):
    settings = Settings(descriptor={"name": "dinov2"})
    settings.deep.model = "torchvision:resnet18"
    assert search_method(settings, Cohort.read(folder)).name == "deep_tokens"


def test_sets_of_precomputed_features_take_it(tmp_path):
    rows, generator = texture_rows(tmp_path, patients=2), np.random.default_rng(0)
    for row in rows:
        row["features:mine"] = row.pop("path") + ".npy"
        np.save(tmp_path / row["features:mine"], generator.random((20, 3)))
    write_rows(tmp_path / "cases.csv", rows)
    atlas = Atlas.fit(Cohort.read(tmp_path), quick_settings(aggregation=VLAD))
    assert atlas.index.outputs[atlas.method.signature.name].shape == (4, 4 * 3)
    with pytest.raises(InputError, match="`descriptor` describes images"):
        Atlas.fit(Cohort.read(tmp_path), quick_settings(descriptor={"name": "texton"}))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"descriptor": {"name": "surf"}}, "descriptor=surf: choose"),
        ({"descriptor": {"name": "sift", "radius": 3}}, r"descriptor.radius. .* sift\.\*"),
        ({"aggregation": "vlad"}, "give a mapping"),
        ({"aggregation": {"name": "vlad", "count": 1}}, "aggregation.count=1"),
        ({"aggregation": {"_target_": 3}}, "aggregation._target_=file.Class"),
        ({"descriptor": {"name": "hog"}, "aggregation": VLAD}, "hog .* aggregation=vlad"),
        ({"aggregation": VLAD, "method": "haralick"}, "vlad is not used by the method haralick"),
        ({"descriptor": {"name": "dinov2"}, "method": "dense_sift"}, "dinov2 is not used"),
    ],
)
def test_what_cannot_work_is_refused_before_any_image_is_read(values, message, tmp_path):
    cohort = Cohort.read(texture_cohort(tmp_path))
    for image in tmp_path.glob("*.png"):
        image.write_bytes(b"")
    for job in (Atlas.fit, evaluate):
        with pytest.raises(InputError, match=message):
            job(cohort, quick_settings(**values))
