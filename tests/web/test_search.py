import asyncio
import errno
import html
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict

import av
import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from pcle_torch import Atlas, Cohort
from pcle_torch.io.scratch import Scratch
from pcle_torch.web import uploads
from pcle_torch.web.site import case_key
from tests.cohorts import quick_settings, texture, texture_cohort
from tests.io.recording_files import write_coded
from tests.web.serving import probe_video


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where temporary files go."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def examined(client, content, name="polyp.mp4", **scale):
    answer = client.post("/uploads", params={"name": name, **scale}, content=content)
    assert answer.status_code == 202, answer.text
    while "doing" in (state := client.get(answer.json()["status"]).json()):
        time.sleep(0.02)
    return state


def listed(page, after=""):
    """The ids on a page's cards."""
    return [
        html.unescape(x)
        for x in re.findall(r"</b>\s*<small>(.*?)</small>", page.split(after)[1] if after else page)
    ]


def png(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def test_an_upload_is_answered_as_a_query_and_then_removed(video_atlas, client_of, scratch):
    video = probe_video(scratch.parent / "new.mp4", "coarse", 99)
    client = client_of(video_atlas)
    state = examined(client, video.read_bytes(), field_um=240)
    expected = asdict(Atlas.load(video_atlas).query(video, field_um=240)) | {"path": "polyp.mp4"}
    assert state["result"] == json.loads(json.dumps(expected))
    page = client.get(state["view"]).text
    assert "from the field of view (240 µm across)" in page
    assert client.post("/uploads?field_um=0.24", content=b"x").status_code in (400, 422)
    assert listed(page, "Most similar") == [case["id"] for case in expected["neighbours"]]
    for address in re.findall(r'(?:src=|href=|": )"(/[^"]*)"', page):
        assert client.get(html.unescape(address)).status_code == 200, address
    assert not list(scratch.rglob("recording"))
    client.__exit__(None, None, None)
    assert not list(scratch.glob("pcle*"))
    client.__enter__()


def test_a_video_in_dicom_is_answered_like_the_video(video_atlas, client_of, scratch):
    video = probe_video(scratch.parent / "new.mp4", "coarse", 99, frames=6).read_bytes()
    dicom = write_coded(scratch.parent / "IM1", np.zeros((8, 8), "u2"), uid.MPEG4HP41, [video])
    client = client_of(video_atlas)
    plain, wrapped = (examined(client, content) for content in (video, dicom.read_bytes()))
    assert wrapped["result"] == plain["result"]


def test_old_uploads_are_forgotten(stored_atlas, client_of, scratch, monkeypatch):
    monkeypatch.setattr(uploads, "MOST_KEPT", 1)
    client = client_of(stored_atlas)
    first, second = (examined(client, png(texture(1.0, seed)))["view"] for seed in range(2))
    examined(client, b"")  # the worker has finished with the second by the time that this ends
    assert client.get(first).status_code == 404
    assert 1 <= len(list(scratch.rglob("pcle-upload-*"))) <= 2
    assert first != second


@pytest.mark.parametrize(
    "content",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{0}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile '{0}'\n",
        "",
    ],
)
def test_a_playlist_is_not_followed(videos, video_atlas, client_of, scratch, content):
    text = content.format(videos / "secretfile0.mp4")
    state = examined(client_of(video_atlas), text.encode(), "list.m3u8")
    assert state["error"].startswith("list.m3u8: ")
    assert str(scratch) not in state["error"]
    assert not list(scratch.rglob("pcle-upload-*/*"))


def test_the_size_limit_holds_with_and_without_a_stated_length(stored_atlas, client_of, scratch):
    client = client_of(stored_atlas, upload_mb=0.01)
    for body in (bytes(10_001), iter([bytes(6000)] * 2)):
        answer = client.post("/uploads", content=body)
        assert (answer.status_code, "0.01 MB" in answer.json()["error"]) == (413, True)
    assert not list(scratch.rglob("pcle-upload-*"))


def test_a_killed_apps_uploads_go_at_the_next_start(scratch):
    script = (
        "import os; from pcle_torch.io.scratch import Scratch; "
        "own = Scratch(); (own.path / 'recording').touch(); os._exit(1)"
    )
    running = Scratch()
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"TMPDIR": str(scratch)})
    assert list(scratch.rglob("recording"))
    uploads.Uploads(1).close()
    assert list(scratch.iterdir()) == [running.path]


@pytest.mark.parametrize("pause", [0.01, 60])
def test_stalled_and_trickling_uploads_lose_their_places(scratch, monkeypatch, pause):
    now = 0.0

    async def body(count, size, pause):
        nonlocal now
        for _ in range(count):
            yield bytes(size)
            now += pause
            await asyncio.sleep(0)

    async def send(store):
        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: now)
        slow = [store.receive("a", None, body(10**4, 1, pause)) for _ in range(4)]
        errors = await asyncio.gather(*slow, return_exceptions=True)
        assert [error.status_code for error in errors] == [408] * 4
        steady = body(30, uploads.LEAST_BYTES, uploads.PATIENCE / 2)
        return await store.receive("b", None, steady)

    with closing(uploads.Uploads(10)) as store, ThreadPoolExecutor(1) as thread:
        upload = thread.submit(asyncio.run, send(store)).result()
        assert list(scratch.rglob("recording")) == [upload.file]


def test_a_full_disk_is_named(stored_atlas, client_of, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    client = client_of(stored_atlas)
    monkeypatch.setattr(uploads, "_subject", full)
    assert "is full" in examined(client, b"x")["error"]
    monkeypatch.setattr(uploads.Uploads, "_store", full)
    answer = client.post("/uploads", content=b"x")
    assert (answer.status_code, "is full" in answer.json()["error"]) == (507, True)


def test_a_stored_video_is_masked_and_free_of_metadata(video_atlas, client_of):
    client, address = client_of(video_atlas), f"/view/{case_key('secretcase0')}/videos/0.mp4"
    content = client.get(address).content
    assert b"secret" not in content
    with av.open(io.BytesIO(content)) as container:
        assert container.streams.video[0].codec_context.name == "h264"
        frames = np.stack([x.to_ndarray(format="gray") for x in container.decode(video=0)])
    assert len(frames) == 10
    assert frames[:, :6, :10].max() < 20  # where the stamp was
    assert frames[:, 40:80, 40:80].mean() > 80
    assert client.get(address, headers={"range": "bytes=4-7"}).content == b"ftyp"


def test_videos_can_be_left_out(videos, tmp_path):
    folder = Atlas.fit(Cohort.read(videos), quick_settings(videos=False)).save(tmp_path / "atlas")
    assert not list(folder.rglob("*.mp4"))


def test_a_box_searches_with_its_region_alone(stored_atlas, client_of):
    client = client_of(stored_atlas)
    view = examined(client, png(np.hstack([texture(1.0, 50), texture(4.0, 51)])))["view"]
    for box, label in (("0,0,0.5,1", "fine"), ("0.5,0,1,1", "coarse")):
        assert f'<b id="label">{label}</b>' in client.get(view, params={"box": box}).text
    assert "too little tissue" in client.get(view, params={"box": "0,0,0.03,0.03"}).text
    for box in ("nan,0,1,1", "0,0,2,1", "1,0,0,1", "a"):
        assert client.get(view, params={"box": box}).status_code == 400


def test_a_case_is_shown_with_other_patients(stored_atlas, client_of):
    found = listed(client_of(stored_atlas).get(f"/view/{case_key('p0-0')}").text, "Most similar")
    assert len(found) == 5
    assert not any(name.startswith("p0-") for name in found)


def test_filters_and_pages(video_atlas, client_of, monkeypatch):
    client = client_of(video_atlas)

    def numbers(**filters):
        return [int(name[-1]) for name in listed(client.get("/cases", params=filters).text)]

    assert numbers(label="fine") == numbers(concept="small_cells") == [0, 2, 4, 6]
    assert numbers(patient=" SecretPatient3") == [3]
    assert numbers(label="fine", concept="large_cells") == []
    monkeypatch.setattr("pcle_torch.web.browse.PAGE", 3)
    assert [numbers(page=page) for page in (1, 2, 3)] == [[0, 1, 2], [3, 4, 5], [6, 7]]


def test_users_text_stays_text_and_a_new_atlas_is_picked_up(stored_atlas, client_of, tmp_path):
    mark = "<script>'\"x"
    folder = shutil.copytree(stored_atlas, tmp_path / "atlas")
    client = client_of(folder)

    def edit(number, row):
        row.update({key: mark + row[key] for key in ("id", "patient", "label")})
        row[f"concept:{mark}"] = number % 2

    cohort = Cohort.read(texture_cohort(tmp_path / "cohort", edit))
    Atlas.fit(cohort, quick_settings()).save(folder)
    upload = examined(client, png(texture(1.0, 7)), mark)["view"]
    for address in ("/", f"/cases?patient={mark}", f"/view/{case_key(mark + 'p0-0')}", upload):
        page = client.get(address).text
        assert "&lt;script&gt;" in page
        assert "<script>" not in page
        assert "not a medical device" in page


def test_the_log_has_the_cause_of_a_failed_upload(video_atlas, client_of, monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("the cause")

    monkeypatch.setattr(uploads, "_subject", fail)
    assert "log has the cause" in examined(client_of(video_atlas), b"anything")["error"]
    assert any("RuntimeError: the cause" in record.getMessage() for record in caplog.records)
