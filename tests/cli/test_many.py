"""`query` and `mosaic` with a table or many recordings."""

import csv
import json

import numpy as np
import pytest
import tifffile
from PIL import Image

from pcle_torch import Atlas
from tests.cohorts import texture


@pytest.fixture
def files(textures, tmp_path):
    (tmp_path / "broken.png").write_bytes(b"no picture")
    Image.fromarray(texture(1, 0, 16)).save(tmp_path / "tiny.png")
    bad = [tmp_path / name for name in ("broken.png", "absent.png", "tiny.png")]
    return [bad[0], textures / "p0-0.png", *bad[1:], textures / "p1-0.png"]


def test_a_bad_file_stops_no_other_query(pcle, stored_atlas, files, tmp_path):
    table, page = tmp_path / "out.csv", tmp_path / "out.html"
    status, out, err = pcle("query", stored_atlas, *files, "--json", "--csv", table, "--html", page)
    entries = json.loads(out)
    assert status == 2 and "3 of 5" in err and "tiny.png" in err
    assert [each["path"] for each in entries] == list(map(str, files))
    assert ["error" in each for each in entries] == [True, False, True, True, False]
    assert entries[1::3] == json.loads(pcle("query", stored_atlas, *files[1::3], "--json")[1])
    rows = list(csv.DictReader(table.open()))
    assert list(rows[0])[:2] == ["path", "method"] and sum(bool(x["error"]) for x in rows) == 3
    assert page.read_text().count("No answer for") == 3
    assert pcle("query", stored_atlas, files[0], "--json")[:2] == (2, "")


def test_a_video_that_is_too_small_is_named(pcle, stored_atlas, tmp_path):
    tifffile.imwrite(tmp_path / "tiny.tif", np.stack([texture(1, n, 16) for n in range(5)]))
    status, _, err = pcle("query", stored_atlas, tmp_path / "tiny.tif")
    assert status == 2 and "tiny.tif: " in err and "32 pixels" in err


def test_a_table_of_queries(pcle, stored_atlas, files, tmp_path):
    table = tmp_path / "list.csv"
    table.write_text(f"id;Datei\na;{files[1]}\nb;broken.png\nc;{files[4]}\nc;{files[1]}\n")
    status, out, _ = pcle("query", stored_atlas, table, "--json", "data.columns.path=Datei")
    a, b, c = json.loads(out)
    assert (status, a["id"], a["label"], b["id"]) == (2, "a", "fine", "b")
    assert "skip_bad" not in b["error"] and sorted(c["held_as"]) == ["p0-0", "p1-0"]
    table.write_text(f"path\n{files[1]}\nbroken.png\n")
    good, bad = Atlas.load(stored_atlas).query_all(table)
    assert good.probabilities == a["probabilities"] and "broken.png" in bad.error


def test_mosaics_of_many(pcle, files, tmp_path):
    (tmp_path / "list.csv").write_text(f"path\n{files[1]}\n")
    words = files[0], files[1], tmp_path / "list.csv", "mosaic.roi=true", files[2]
    status, _, err = pcle("mosaic", *words, "--output", tmp_path / "out")
    rows = list(csv.DictReader((tmp_path / "out" / "mosaics.csv").open()))
    assert status == 2 and "2 of 4" in err
    assert [row["folder"] for row in rows] == ["", "p0-0", "p0-0-2", ""]
    assert (tmp_path / "out" / "p0-0-2" / "mosaic-000.png").is_file()
