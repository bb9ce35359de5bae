"""What every release owes to the atlases and ratings of earlier ones. See the fixtures' notes."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

import pcle_torch
from pcle_torch import Atlas
from pcle_torch.atlas import store
from pcle_torch.cli.main import main
from pcle_torch.web.app import create_app
from pcle_torch.web.guard import Access
from pcle_torch.web.site import Site
from tests.cohorts import write_rows

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSIONS = {1: "0.1.0", 2: "0.2.0"}  # that wrote each format
# A still differs between processors by rounding alone. A video is also decoded and registered.
TOLERANCES = {"query.png": 0.005, "query.mp4": 0.02}


@pytest.fixture(params=VERSIONS, ids="format-{}".format)
def stored(request, tmp_path, monkeypatch):
    """A copy of a fixture, as the working folder."""
    monkeypatch.chdir(shutil.copytree(FIXTURES / f"format-{request.param}", tmp_path / "copy"))
    return Path("atlas")


def old_answers():
    return {each["path"]: each for each in json.loads(Path("expected.json").read_bytes())}


def check_holds(found, expected, tolerance):
    """An answer may gain keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            check_holds(found[key], value, tolerance)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            check_holds(*pair, tolerance)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, abs=tolerance)
    else:
        assert found == expected


def check_answer(found, name):
    expected = old_answers()[name]
    # Their words may change. Each finding adds a sentence, as does each of these cautions.
    cautions = ("too small to tell", "none of the nearest cases")
    warnings = [x for x in found["warnings"] if not any(caution in x for caution in cautions)]
    assert len(warnings) == len(expected.pop("warnings")) + len(found.get("findings", ()))
    check_holds(found, expected, TOLERANCES[name])


def test_it_keeps_its_rigid_mosaics(stored):
    atlas = Atlas.load(stored, "cpu")
    assert atlas.settings.mosaic.motion == "rigid" != pcle_torch.Settings().mosaic.motion
    manifest = atlas.save("again") / "atlas.json"
    written = json.loads(manifest.read_bytes())
    assert written["settings"]["mosaic"]["motion"] == "rigid"
    written["settings"]["mosaic"]["motion"] = "deformable"
    manifest.write_text(json.dumps(written))
    assert Atlas.load("again", "cpu").settings.mosaic.motion == "deformable"
    del written["settings"]["mosaic"]["motion"]  # as the first release of format 2 wrote it
    manifest.write_text(json.dumps(written))
    assert Atlas.load("again", "cpu").settings.mosaic.motion == "rigid"


def test_it_opens_whole(stored):
    atlas = Atlas.load(stored, "cpu")
    assert atlas.settings.stages == ["words", "metric", "semantics", "embedding", "classifier"]
    assert (len(atlas), atlas.classes, atlas.simulated) == (8, ("benign", "neoplastic"), True)
    assert len(atlas.concepts) == 8
    assert atlas.positive == {"0.1.0": None, "0.2.0": "neoplastic"}[atlas.version]
    for row in range(len(atlas)):
        # What this release computes from the stored mosaics must fit the stored signatures.
        run = atlas.examine_mosaics(list(atlas.index.mosaics(row)))
        [nearest] = atlas.answer(run, 1)[0].neighbours
        assert nearest.id == atlas.index.cases[row].id
        assert nearest.distance < 1e-3
    copy = atlas.save("again")
    for kind in ("mosaics", "videos", "histology"):
        names = {path.name for path in (stored / kind).iterdir()}
        assert names
        assert names == {path.name for path in (copy / kind).iterdir()}


@pytest.mark.parametrize("name", TOLERANCES)
def test_it_answers_the_same(stored, pcle, device, name):
    options = ["--top=3", "--pixel-size-um=0.85", f"--device={device.type}", "--json"]
    status, printed, errors = pcle("query", stored, name, *options)
    assert status == 0, errors
    check_answer(json.loads(printed)[0], name)


@pytest.mark.parametrize("stored", [2], indirect=True)
def test_it_makes_the_same_mosaics(stored):
    """Also once it is written in the current format."""
    expected = np.asarray(Image.open("query-mosaic.png"), dtype=float)
    for folder in (stored, Atlas.load(stored, "cpu").save("again")):
        [mosaic] = Atlas.load(folder, "cpu").examine(["query.mp4"], 0.85).corpus.mosaics(0)
        assert mosaic.image.shape == expected.shape
        assert abs(mosaic.image.numpy() - expected).mean() < 0.5


def test_it_takes_new_cases_and_exports_them(stored, pcle):
    before = store.read_manifest(stored)
    rows = [{"id": n, "path": n, "patient": n, "pixel_size_um": 0.85} for n in TOLERANCES]
    write_rows(Path("cases.csv"), rows)
    Path("ratings.csv").unlink(missing_ok=True)
    assert pcle("add", stored, "cases.csv")[0] == 0
    assert store.read_manifest(stored)["state"] == before["state"]
    assert pcle("export", stored, "exported")[0] == 0
    distances = np.load("exported/distances.npy")
    ids = [case["id"] for case in before["cases"]]
    assert distances.shape == (10, 10)
    for row, (name, answer) in enumerate(old_answers().items(), len(ids)):
        for each in answer["neighbours"]:
            check_holds(distances[row, ids.index(each["id"])], each["distance"], TOLERANCES[name])


@pytest.mark.parametrize("stored", [1], indirect=True)
def test_its_ratings_are_read_and_go_on(stored, pcle):
    assert pcle("ratings", stored, "--add", "another")[0] == 0
    assert pcle("ratings", stored, "--csv", "now.csv")[0] == 0
    assert Path("now.csv").read_text("utf-8") == Path("ratings.csv").read_text("utf-8")


def test_it_is_served(stored):
    app = create_app(Site(stored, partial(Atlas.load, stored, "cpu")), Access(), 5)
    with TestClient(app, "http://localhost:8000") as client:
        views = set(re.findall(r'href="(/view/\w+)"', client.get("/cases").text))
        assert len(views) == 8
        pages = [client.get(page).raise_for_status().text for page in ("/", "/raters", *views)]
        assert ("simulated rater" in pages[1]) == Path("ratings.csv").exists()
        media = set(re.findall(r'"(/(?:view|cases)/[^"]+\.(?:jpg|mp4))[?"]', "".join(pages)))
        for kind in ("/videos/", "/mosaics/", "/histology"):
            assert any(kind in address for address in media), kind
        for address in media:
            assert client.get(address).raise_for_status().content


def test_an_atlas_keeps_the_version_that_trained_it(stored, stored_atlas, capsys):
    version = VERSIONS[store.read_manifest(stored)["format"]]
    assert Atlas.load(Atlas.load(stored).save("again")).version == version
    assert store.read_manifest(stored_atlas)["version"] == pcle_torch.__version__
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"pcle_torch {pcle_torch.__version__}\n"
