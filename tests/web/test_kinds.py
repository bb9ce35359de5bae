"""Every page of the app, and `pcle watch`, on atlases that lack something or have more."""

import html
import json
import re

import numpy as np
import pytest
import tifffile

from pcle_torch import Atlas, Cohort
from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.web.site import case_key
from tests.cohorts import quick_settings, texture_rows, write_rows
from tests.web.serving import probe_video
from tests.web.test_search import examined

KINDS = (
    *("bare", "features", "beside", "one_patient", "words", "key_frames", "roi", "histology"),
    "vlad",
)


def atlas_of(kind, folder):
    rows, settings = texture_rows(folder, patients=4), quick_settings()
    for number, row in enumerate(rows):
        row["concept:fine"] = int(row["label"] == "fine")
        if kind == "bare":
            del row["label"], row["concept:fine"]
        elif kind == "one_patient":
            row["patient"] = "p0"
        elif kind == "histology":
            row["histology"] = row["path"]
        if kind in ("features", "beside", "histology"):
            np.save(folder / f"{number}.npy", np.random.default_rng(number).random(8))
            row["features:mine"] = f"{number}.npy"
            if kind == "features":
                del row["path"]
    if kind in ("key_frames", "roi", "words"):
        rows[0]["path"] = sixteen_bits(folder).name
    settings.mosaic.roi = kind == "roi"
    if kind == "key_frames":
        settings.mosaic.describe = kind
    elif kind == "words":
        settings.stages = ["words"]
    elif kind == "vlad":
        settings.aggregation = {"name": kind}
    elif kind == "beside":
        settings.method = "mine"
    write_rows(folder / "cases.csv", rows)
    return Atlas.fit(Cohort.read(folder), settings).save(folder / "atlas")


def sixteen_bits(folder):
    frames = open_clip(probe_video(folder / "probe.mp4", "fine", 7, frames=6)).frames()
    stack = np.stack([frame.pixels.numpy() for frame in frames]).astype(np.uint16) * 16
    tifffile.imwrite(folder / "probe.tif", stack, photometric="minisblack")
    return folder / "probe.tif"


def assert_opens(client, address):
    """The page, and all that it shows."""
    page = client.get(address)
    assert page.status_code == 200, (address, page.text)
    for part in set(re.findall(r'(?:src=|": )"(/[^"]+)"', page.text)):
        assert client.get(html.unescape(part)).status_code == 200, part
    return page.text


@pytest.mark.parametrize("kind", KINDS)
def test_every_page_opens(kind, tmp_path, client_of, pcle):
    atlas = atlas_of(kind, tmp_path)
    client, case = client_of(atlas), f"/view/{case_key('p0-0')}"
    home = assert_opens(client, "/")
    for address in ("/cases?concept=fine", "/raters", case):
        assert_opens(client, address)

    client.post("/raters", data={"name": "A"})
    link = re.search(r'href="(/rate/\w+)"', client.get("/raters").text)[1]
    rater = client_of(atlas)
    state = rater.post(f"{link}/next").json()
    assert bool(state["round"]) == (kind not in ("features", "one_patient"))
    for each in state["slots"]:
        address = f"{link}/rounds/{state['round']}/{each['slot']}/mosaics/0.jpg"
        assert rater.get(address).status_code == 200

    video = sixteen_bits(tmp_path)
    queried = {
        "features": [tmp_path / "0.npy"],
        "beside": [video, "--features", f"mine={tmp_path / '0.npy'}"],
    }
    status, _, error = pcle(
        "query", atlas, *queried.get(kind, [video]), "--html", tmp_path / "q.html"
    )
    assert status == 0, error
    written = (tmp_path / "q.html").read_text()
    assert 'class="card"' in written
    assert ("Estimated class" in written) == (kind != "bare")
    assert ('class="timeline"' in written) == (kind not in ("features", "beside"))
    assert ("Class map" in written) == (kind not in ("features", "beside", "bare"))

    status, output, error = pcle("watch", atlas, video)
    if kind in ("features", "beside"):
        assert (status, "precomputed features" in error) == (2, True)
        assert 'type="file"' not in home
        assert "pcle query" in home
        return
    assert status == 0, error
    assert json.loads(output.splitlines()[-1])["neighbours"]
    assert "marked region" in assert_opens(client, f"{case}?box=0.1,0.1,0.9,0.9")
    assert "<video" in assert_opens(client, examined(client, video.read_bytes())["view"])


def test_added_cases_are_shown_without_a_restart(tmp_path, client_of, pcle):
    client = client_of(atlas := atlas_of("words", tmp_path))
    rows = texture_rows(more := tmp_path / "more", patients=1, seed=5, prefix="q")
    rows[0] |= {"label": "", "concept:new": 1, "path": probe_video(more / "a.mp4", "fine", 3).name}
    write_rows(more / "cases.csv", rows)
    assert pcle("add", atlas, more)[0] == 0
    assert "q0-0" in assert_opens(client, "/cases?concept=new")
    assert "<video" in assert_opens(client, f"/view/{case_key('q0-0')}")
