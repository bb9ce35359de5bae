import csv
import json
import subprocess
import sys

import pytest
import torch

from pcle_torch.cli.config import make_settings
from tests.cohorts import QUICK, texture_cohort


def test_train_evaluate_and_query_with_awkward_paths_and_text(pcle, tmp_path):
    def hostile(number, row):
        row.update(id=f"=<b>[red]{number}", label=f"<script>{row['label']}", name="Ann Other")

    cohort = texture_cohort(tmp_path / "étude [2024], a=b ${x}", hostile)
    output = cohort / "2024_01"
    assert pcle("train", f"data.cohort={cohort}", f"output={output}", *QUICK)[0] == 0
    assert pcle("evaluate", f"data.cohort='{cohort}'", f"output={output}", *QUICK)[0] == 0
    query = ["query", output / "atlas", cohort / "p0-0.png", cohort / "p1-0.png", "--top", 3]
    status, out, _ = pcle(*query, "--json", "--html", output / "q.html", "--csv", output / "q.csv")
    first, second = json.loads(out)
    assert status == 0
    assert list(first) == [
        "path", "method", "neighbours", "label", "classifier", "probabilities", "concepts",
        "warnings", "histology", "unfamiliar", "segments", "findings", "scale",
        "unfamiliar_checked", "held_as", "id", "threshold",
    ]  # fmt: skip
    assert list(first["neighbours"][0]) == ["id", "patient", "label", "distance"]
    assert (first["label"], second["label"]) == ("<script>fine", "<script>coarse")
    assert "=<b>[red]0" in pcle(*query)[1]
    for page in ("report.html", "q.html"):
        html = (output / page).read_text()
        assert "<script>" not in html and "&lt;script&gt;fine" in html
        assert "data:image/jpeg" in html and "http:" not in html and "https:" not in html
    for table in ("predictions.csv", "folds.csv", "q.csv"):
        cells = [cell for row in csv.reader((output / table).open()) for cell in row]
        assert "'=<b>[red]0" in cells and not any(cell.startswith("=") for cell in cells)
    assert not any(b"Ann Other" in f.read_bytes() for f in output.rglob("*") if f.is_file())


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sift.radi=[8]", "Did you mean sift.radii?"),
        ("+sift.radi=[8]", "no key sift.radi"),
        ("sift.step=0", "sift.step=0"),
        ("sift.step=fast", "sift.step"),
        ("sift.radii=8,16", "sift.radii=[a,b]"),
        ("sift.radii=[2]", "at least 4"),
        ("protocol=loo", "lopo"),
        ("methods=[sift]", "dense_sift"),
        ("stages=[word]", "no stage 'word'"),
        ("device=tpu", "auto, cpu or cuda"),
        ("data.cohort=nowhere", "nowhere"),
        ("data.positive=ill", "coarse"),
        ("lopo", "KEY=VALUE"),
    ],
)
def test_a_mistake_exits_2_with_one_message(pcle, textures, tmp_path, override, message):
    status, out, err = pcle("evaluate", f"data.cohort={textures}", f"output={tmp_path}", override)
    assert (status, out) == (2, "")
    assert message in err.partition("error: ")[2]


def test_cuda_without_a_gpu(pcle, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    status, _, err = pcle("train", "device=cuda")
    assert status == 2 and "device=cpu" in err


def test_a_sweep_has_a_folder_a_job_and_one_table(pcle, textures, tmp_path):
    words = [f"data.cohort={textures}", *QUICK, "-m", "words.count=6,9", f"output={tmp_path}"]
    assert pcle("evaluate", *words)[0] == 0
    rows = list(csv.DictReader((tmp_path / "sweep.csv").open()))
    assert [(row["job"], row["words.count"]) for row in rows] == [("0", "6"), ("1", "9")]
    metrics = json.loads((tmp_path / "1" / "metrics.json").read_text())
    assert metrics["settings"]["words"]["count"] == 9
    assert float(rows[1]["knn_accuracy"]) == metrics["methods"]["dense_sift"]["knn_accuracy"]


def test_users_own_configs_join_the_groups(tmp_path):
    folder = tmp_path / "my configs, é"
    (folder / "experiment").mkdir(parents=True)
    (folder / "experiment" / "mine.yaml").write_text(
        "# @package _global_\nwords: {count: 7}\nseed: 3"
    )
    settings = make_settings(["experiment=mine", "seed=4", "protocol=lopo"], folder)
    assert (settings.words.count, settings.seed, settings.protocol.name) == (7, 4, "lopo")


def test_imports_stay_light():
    code = """
import sys, pcle_torch
from pcle_torch.cli.main import main
try:
    main(["--help"])
except SystemExit:
    assert "torch" not in sys.modules
of_lightning = {"CohortData", "MetricLearning"}
[getattr(pcle_torch, name) for name in set(pcle_torch.__all__) - of_lightning]
assert not {"hydra", "lightning", "av", "matplotlib"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "query" in done.stdout
