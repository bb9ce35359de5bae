import json
import shutil
from dataclasses import asdict

import numpy as np
import pytest
import torch
from PIL import Image

from pcle_torch import Atlas, Cohort, InputError
from pcle_torch.atlas import store
from pcle_torch.atlas.results import UNCHECKED
from tests.cohorts import SIGMAS, quick_settings, texture, texture_cohort


@pytest.fixture
def new_image(tmp_path):
    Image.fromarray(texture(SIGMAS["coarse"], 99)).save(tmp_path / "new.png")
    return tmp_path / "new.png"


def test_a_new_image_finds_its_class(stored_atlas, new_image):
    result = Atlas.load(stored_atlas).query(new_image, top=4)
    assert [neighbour.label for neighbour in result.neighbours] == ["coarse"] * 4
    distances = [neighbour.distance for neighbour in result.neighbours]
    assert distances == sorted(distances)
    assert (result.label, result.classifier, result.warnings) == ("coarse", "svm", [UNCHECKED])
    assert sum(result.probabilities.values()) == pytest.approx(1)


def test_an_indexed_image_finds_itself(stored_atlas, textures):
    first = Atlas.load(stored_atlas).query(textures / "p3-1.png").neighbours[0]
    assert (first.id, first.patient) == ("p3-1", "p3")
    assert first.distance < 1e-5


def test_a_moved_atlas_answers_alike_without_its_cohort(tmp_path, new_image):
    cohort = texture_cohort(tmp_path / "cohort")
    atlas = Atlas.fit(Cohort.read(cohort), quick_settings())
    expected, original = atlas.query(new_image), np.asarray(Image.open(cohort / "p0-0.png"))
    atlas.save(tmp_path / "first")
    shutil.rmtree(cohort)
    (tmp_path / "first").rename(tmp_path / "moved")
    Atlas.load(tmp_path / "moved").save(tmp_path / "copy")
    loaded = Atlas.load(tmp_path / "copy")
    assert asdict(loaded.query(new_image)) == asdict(expected)
    assert np.array_equal(next(loaded.index.mosaics(0)).image.numpy(), original)
    assert str(tmp_path) not in (tmp_path / "copy" / "atlas.json").read_text()


@pytest.mark.parametrize("change", [{"cache": None}, {"memory_mb": 0}, {"cache_gb": 0}])
def test_cache_and_memory_do_not_change_the_result(stored_atlas, textures, change):
    expected = Atlas.load(stored_atlas).index.outputs
    outputs = Atlas.fit(Cohort.read(textures), quick_settings(**change)).index.outputs
    torch.testing.assert_close(outputs, expected)


def test_the_cache_follows_content_and_survives_damage(tmp_path):
    cohort = texture_cohort(tmp_path / "cohort")

    def fit(cache):
        return Atlas.fit(Cohort.read(cohort), quick_settings(cache=cache)).index.outputs

    fit(str(tmp_path / "cache"))
    Image.fromarray(texture(2.0, 7)).save(cohort / "p0-0.png")
    expected = fit(None)
    torch.testing.assert_close(fit(str(tmp_path / "cache")), expected)
    for entry in sorted((tmp_path / "cache" / "entries").iterdir())[::2]:
        entry.write_bytes(entry.read_bytes()[:1] + b"?")
    torch.testing.assert_close(fit(str(tmp_path / "cache")), expected)


def test_several_radii_and_three_classes(tmp_path, new_image):
    settings = quick_settings()
    settings.sift.radii = [8, 16]
    atlas = Atlas.fit(
        Cohort.read(texture_cohort(tmp_path, patients=9, classes=list(SIGMAS))), settings
    )
    signatures = atlas.index.outputs[atlas.method.signature.name]
    torch.testing.assert_close(signatures.view(18, 2, 12).sum(2), torch.full((18, 2), 0.5))
    result = atlas.query(new_image, top=100)
    assert (result.label, len(result.probabilities), len(result.neighbours)) == ("coarse", 3, 18)


def test_without_the_classifier_the_neighbours_vote(textures, new_image):
    result = Atlas.fit(Cohort.read(textures), quick_settings(stages=["words"])).query(new_image, 1)
    assert (result.classifier, result.probabilities) == ("neighbour_vote", {"coarse": 1, "fine": 0})


def test_an_unlabelled_cohort_only_searches(tmp_path, new_image):
    cohort = Cohort.read(texture_cohort(tmp_path, lambda _, row: row.pop("label")))
    result = Atlas.fit(cohort, quick_settings()).query(new_image)
    assert (result.label, result.probabilities, len(result.neighbours)) == (None, {}, 5)
    with pytest.raises(InputError, match="`label` column"):
        Atlas.fit(cohort, quick_settings(stages=["words", "classifier"]))


def test_images_are_brought_to_the_atlas_scale(tmp_path):
    cohort = texture_cohort(tmp_path, lambda _, row: row.update(pixel_size_um=0.8))
    atlas = Atlas.load(Atlas.fit(Cohort.read(cohort), quick_settings()).save(tmp_path / "atlas"))
    enlarged = tmp_path / "enlarged.png"
    Image.open(cohort / "p1-0.png").resize((448, 448), Image.Resampling.BICUBIC).save(enlarged)
    known = atlas.query(enlarged, pixel_size_um=0.2)
    assert (known.neighbours[0].id, known.label, known.warnings) == ("p1-0", "coarse", [UNCHECKED])
    unknown = atlas.query(enlarged)
    assert unknown.neighbours[0].distance > 10 * known.neighbours[0].distance
    assert "pixel size is unknown" in unknown.warnings[0]
    with pytest.raises(InputError, match="micrometres"):
        atlas.query(enlarged, pixel_size_um=200)


def test_all_bad_files_are_named_at_once(tmp_path):
    cohort = texture_cohort(tmp_path)
    (cohort / "p0-0.png").unlink()
    (cohort / "p1-0.png").write_text("not an image")
    Image.new("L", (100, 100), 0).save(cohort / "p2-0.png")
    Image.new("L", (100, 100), 128).save(cohort / "p3-0.png")
    with pytest.raises(InputError) as error:
        Atlas.fit(Cohort.read(cohort), quick_settings())
    lines = str(error.value).splitlines()
    assert [line.partition(":")[0] for line in lines[:-1]] == ["row 2", "row 4", "row 6", "row 8"]
    assert "no such file" in lines[0] and "blank" in lines[2] and "blank" in lines[3]


def test_too_little_tissue_names_the_remedy(tmp_path, textures):
    cohort = texture_cohort(tmp_path)
    Image.fromarray(texture(1.0, 0, size=20)).save(cohort / "p5-1.png")
    with pytest.raises(InputError, match=r"p5-1\.png.*smaller than one descriptor.*sift\.radii"):
        Atlas.fit(Cohort.read(cohort), quick_settings())
    settings = quick_settings()
    settings.words.count = 5000
    with pytest.raises(InputError, match=r"words\.count"):
        Atlas.fit(Cohort.read(textures), settings)


def test_one_class_is_refused(tmp_path):
    cohort = Cohort.read(texture_cohort(tmp_path, classes=["fine"]))
    with pytest.raises(InputError, match=r"two classes.*only 'fine'.*stages=\[words\]"):
        Atlas.fit(cohort, quick_settings())


def test_a_failed_save_leaves_the_earlier_atlas(stored_atlas, tmp_path, new_image, monkeypatch):
    target = shutil.copytree(stored_atlas, tmp_path / "atlas")
    before = Atlas.load(target).query(new_image)
    other = Atlas.fit(Cohort.read(texture_cohort(tmp_path / "other", seed=1)), quick_settings())

    def full_disk(*_, **__):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(store, "write_json", full_disk)
        for folder in (target, tmp_path / "fresh"):
            with pytest.raises(OSError, match="No space"):
                other.save(folder)
    assert Atlas.load(target).query(new_image) == before
    assert not list(tmp_path.glob("*fresh*"))
    other.save(target)
    assert Atlas.load(target).query(new_image) == other.query(new_image) != before
    assert len(list((target / "mosaics").iterdir())) == 2 * 16


def test_an_atlas_is_not_saved_over_other_files(stored_atlas, new_image):
    with pytest.raises(InputError, match="not an atlas"):
        Atlas.load(stored_atlas).save(new_image.parent)
    assert new_image.exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest.update(format=99), "Upgrade"),
        (lambda manifest: manifest.update(state="../../secret"), "not one of its files"),
        (lambda manifest: manifest.update(index="0" * 32), "damaged"),
        (lambda manifest: manifest["cases"].pop(), "damaged"),
        (lambda manifest: manifest.pop("classes"), "damaged"),
    ],
)
def test_a_damaged_atlas_is_named(stored_atlas, tmp_path, edit, message):
    manifest = shutil.copytree(stored_atlas, tmp_path / "atlas") / "atlas.json"
    content = json.loads(manifest.read_text())
    edit(content)
    manifest.write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        Atlas.load(manifest.parent)
