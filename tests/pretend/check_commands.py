"""Whole commands give the CPU's answers on the pretend GPU. See plugin.py."""

import csv
import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.frames import moving_frames
from pcle_torch.cli.main import main
from pcle_torch.io.encoding import write_video
from tests.cohorts import SIGMAS, texture, texture_cohort, write_rows
from tests.networks import tiny_dino
from tests.pretend import ledger

SMALL = [
    *("sift.radii=[12]", "sift.step=8", "words.count=12", "words.iterations=8", "texton.words=12"),
    *("histology.words=10", "histology.radius=12", "deep.words=12", "deep.mixed_precision=false"),
    *("metric.select=false", "metric.steps=4", "metric.end_to_end_steps=4"),
    *("metric.descriptors=32", "protocol.folds=2", "protocol.bootstrap=20"),
]
METHODS = "methods=[all,deep,deep_words,fused]"
COMMANDS = ("train", "query", "add", "query the added", "mosaic", "evaluate")
KERNELS = {"auto": "compiled loops", "off": "plain torch", "interpret": "Triton's interpreter"}


class Ran(NamedTuple):
    out: str
    log: str
    counts: ledger.Counts

    def kernels(self):
        places = (place for kind, place in self.counts if kind == "launches")
        return {place.split()[1] for place in places if " " in place}


def run(*words):
    out, log = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(log), ledger.counting() as counts:
        status = main([str(word) for word in words])
    assert status == 0, log.getvalue()
    return Ran(out.getvalue(), log.getvalue(), counts)


def assert_alike(found, expected, tolerance=1e-3):
    """The same structure and text, and numbers within a tolerance."""
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair, tolerance)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, abs=tolerance)
    else:
        assert found == expected


def every_command(folder, device):
    cohort, output, flag = folder / "cohort", folder / device, ("--device", device)
    keys = [*SMALL, f"data.cohort={cohort}", f"device={device}", f"cache={output / 'cache'}"]
    keys += [f"deep.model='{folder / 'dino'}'", f"output={output}"]
    video, extra = cohort / "probe.mp4", folder / "extra"
    return {
        "train": run("train", *keys, "stages=[words,metric,semantics,embedding,classifier]"),
        "query": run("query", output, video, "--json", "--html", output / "query.html", *flag),
        "query on the CPU": run("query", output, video, "--json", "--device", "cpu"),
        "add": run("add", output, extra, f"cache={output / 'cache'}", *flag),
        "query the added": run("query", output, extra / "x1-0.png", "--json", "--top", 1, *flag),
        "mosaic": run("mosaic", video, "--output", output / "mosaics", *flag),
        "evaluate": run("evaluate", *keys, METHODS),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    cohort, rows = folder / "cohort", []

    def annotate(number, row):
        rows.append(row)
        row["fine_labels"] = f"{row['label']}-{number // 4 % 2}"
        row["concept:blobs"] = int(row["label"] == "coarse")
        if number % 2 == 0 or number % 3 == 0:
            grey = texture(SIGMAS[row["label"]] * 1.5, [7, number])
            Image.fromarray(np.dstack([grey, grey // 2, grey])).save(cohort / f"h{number}.png")
            row["histology"] = f"h{number}.png"

    texture_cohort(cohort, annotate)
    ratings = [
        {"a": a["id"], "b": b["id"], "score": 2 if a["label"] == b["label"] else -1}
        for number, a in enumerate(rows)
        for b in rows[number + 2 :]
    ]
    write_rows(cohort / "ratings.csv", ratings)
    write_video(cohort / "probe.mp4", iter(moving_frames(20, 160).numpy()), 12, quality=20)
    texture_cohort(folder / "extra", patients=2, seed=1, prefix="x")
    tiny_dino(folder / "dino")
    return folder


@pytest.fixture(scope="module")
def on_cpu(folder):
    return every_command(folder, "cpu")


@pytest.fixture(scope="module")
def on_gpu(folder, on_cpu):
    """With TF32 allowed for matrix products too, as a caller might have it.

    It runs after the CPU, which would otherwise have to fetch the shared deep network back.
    """
    torch.set_float32_matmul_precision("high")
    try:
        return every_command(folder, "cuda")
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("command", COMMANDS)
def test_it_runs_kernels_and_none_falls_back_or_rounds_to_tf32(on_gpu, command):
    ran = on_gpu[command]
    assert ran.log.count("(pretend GPU), with Triton kernels") == 1
    assert "plain torch" not in ran.log
    assert ran.kernels()
    assert [place for kind, place in ran.counts if kind == "TF32"] == []


@pytest.mark.parametrize("command", ["query", "query on the CPU", "query the added"])
def test_a_query_has_the_cpus_answer(on_gpu, on_cpu, command):
    (found,), (expected,) = (json.loads(own[command].out) for own in (on_gpu, on_cpu))
    assert found["neighbours"] and found["probabilities"] and found["concepts"]
    assert_alike(found, expected)


def test_the_cpu_leaves_the_gpu_alone(on_gpu, on_cpu):
    assert not any(ran.counts for ran in (on_gpu["query on the CPU"], *on_cpu.values()))


def test_a_mosaic_is_the_cpus(folder, on_gpu, on_cpu):
    places = [folder / device / "mosaics" for device in ("cuda", "cpu")]
    assert_alike(*(json.loads((own / "mosaics.json").read_text()) for own in places), 0.01)
    found, expected = (np.array(Image.open(own / "mosaic-000.png"), int) for own in places)
    assert abs(found - expected).max() <= 1


def test_every_method_has_the_cpus_predictions(folder, on_gpu, on_cpu):
    def read(device):
        with (folder / device / "predictions.csv").open(encoding="utf-8") as file:
            return [
                {key: float(x) if ":" in key and x else x for key, x in row.items()}
                for row in csv.DictReader(file)
            ]

    found = read("cuda")
    assert len({row["method"] for row in found}) >= 26
    assert_alike(found, read("cpu"))


@pytest.mark.parametrize("choice", ["vlad", "moments"])
def test_another_aggregation_has_the_cpus_answer(folder, tmp_path, choice, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # --config-dir adds to it
    code = "--config-dir", Path(__file__).parents[2] / "examples" / "own_descriptor"
    keys = [*SMALL, f"data.cohort={folder / 'cohort'}", "cache=null"]
    keys += [f"aggregation={choice}", "aggregation.count=4"]

    def answer(device):
        fit = run("train", *code, *keys, f"device={device}", f"output={tmp_path / device}")
        assert [place for kind, place in fit.counts if kind == "TF32"] == []
        flags = "--json", "--device", device, "--allow", "moments.Moments", *code
        return json.loads(run("query", tmp_path / device, folder / "extra/x1-0.png", *flags).out)

    assert_alike(answer("cuda"), answer("cpu"), 1e-2)


def test_plain_torch_and_the_interpreted_kernels_give_the_same_answer(tmp_path, monkeypatch):
    rows = [{"path": f"{i}.png", "patient": i, "label": "ab"[i % 2]} for i in range(4)]
    for i in range(5):
        Image.fromarray(texture(1.0 + i % 2 + i / 4, i, 41)).save(tmp_path / f"{i}.png")
    write_rows(tmp_path / "cases.csv", rows)
    keys = [*SMALL[:2], "words.count=4", "words.iterations=3", "stages=[words]", "cache=null"]

    def answer(mode, device):
        monkeypatch.setenv("PCLE_KERNELS", mode)
        output = tmp_path / f"{mode}-{device}"
        fit = run("train", *keys, f"data.cohort={tmp_path}", f"output={output}", f"device={device}")
        query = run("query", output, tmp_path / "4.png", "--json", "--device", device)
        assert "plain torch runs" not in fit.log + query.log
        assert KERNELS[mode] in query.log and not query.kernels()
        return json.loads(query.out)

    expected = answer("auto", "cpu")
    for choice in ("off", "cpu"), ("off", "cuda"), ("interpret", "cpu"):
        assert_alike(answer(*choice), expected, 1e-4)
