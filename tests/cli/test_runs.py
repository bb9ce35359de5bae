"""Hydra's runs and sweeps, and the results that they must not replace."""

import csv
import json
import logging
import os
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from PIL import Image

from pcle_torch import Atlas
from pcle_torch.cli.config import Composition, make_settings
from pcle_torch.web.site import Site
from tests.cohorts import QUICK, texture_cohort

ROOT = Path(__file__).parents[2]
AWKWARD = "étude [2024], a=b ${x} it's"


@pytest.fixture
def keys(tmp_path, monkeypatch):
    """The keys of a small cohort, `c`, in an otherwise empty working folder."""
    monkeypatch.chdir(tmp_path)
    texture_cohort(tmp_path / "c", patients=4)
    return ["data.cohort=c", "protocol.folds=2", *QUICK]


def here():
    return sorted(path.name for path in Path().iterdir())


def manifest(folder):
    return json.loads(Path(folder, "atlas/atlas.json").read_text())


def count(folder):
    """The words of a folder's atlas, which must open whole."""
    atlas = Atlas.load(folder, "cpu")
    assert all(load().mask.any() for load in atlas.index.loaders.values())
    return atlas.settings.words.count


def snapshot(folder):
    return yaml.safe_load(Path(folder, ".hydra/config.yaml").read_text())


def table(folder):
    with Path(folder, "sweep.csv").open() as file:
        return list(csv.DictReader(file))


def test_the_groups_compose(tmp_path):
    (tmp_path / "logger").mkdir()
    (tmp_path / "logger/mine.yaml").write_text("_target_: a.B\nx: 1\nto: ${output}/${data.sheet}")
    words = ["+aggregation=vlad", "aggregation.count=16", "descriptor._target_=my.Class"]
    words += ["trainer.precision=bf16-mixed", "+trainer.max_epochs=2", "++seed=3"]
    words += ["logger=mine", "~logger.x", f"output={AWKWARD}", "data.sheet=2024_01"]
    settings = make_settings([*words, "data.columns.concept:é.a=Größe, µm"], tmp_path)
    assert settings.aggregation == {"name": "vlad", "count": 16}
    assert settings.descriptor == {"_target_": "my.Class"}
    assert settings.trainer == {"precision": "bf16-mixed", "max_epochs": 2}
    assert settings.logger == {"_target_": "a.B", "to": f"{AWKWARD}/2024_01"}
    assert (settings.seed, settings.data.columns) == (3, {"concept:é.a": "Größe, µm"})


@pytest.mark.parametrize("text", ["a\\", "a\\${b}\\\\${", "${", 'a"b', "1e3", "true", "a #b: c"])
def test_text_arrives_as_it_was_typed(text):
    assert make_settings([f"data.positive={text}"]).data.positive == text


def test_sweeps_take_hydras_functions():
    words = [
        "seed=range(2)",
        "protocol=glob(*o*,exclude=[auto,kfold,loso])",
        "sift.step=choice(4,8)",
    ]
    jobs = Composition("train", [*words, "output=o"], sweep=True).settings()
    assert [(x.seed, x.protocol.name, x.sift.step, x.output) for x in jobs] == [
        (0, "lopo", 4, "o/0"), (0, "lopo", 8, "o/1"), (1, "lopo", 4, "o/2"), (1, "lopo", 8, "o/3"),
    ]  # fmt: skip


def test_cfg_prints_and_writes_nothing(pcle, keys):
    status, out, _ = pcle("train", *keys, "output=${", "texton.words=${words.count}", "--cfg")
    shown = yaml.safe_load(out)
    assert (status, shown["output"], shown["texton"]["words"]) == (0, "${", 12)
    assert yaml.safe_load(pcle("train", "--cfg", "hydra")[1])["hydra"]["job"]["name"] == "train"
    assert here() == ["c"]


def test_a_run_in_hydras_folder_can_be_repeated(pcle, keys, tmp_path):
    def loggers():
        own = map(logging.getLogger, ("", "pcle_torch", "filelock"))
        return [(each.level, list(each.handlers), each.propagate) for each in own]

    before, cohort = loggers(), Path("c").rename(AWKWARD)
    words = [*keys, f"data.cohort={cohort}", "cache=cache", "hydra.run.dir=é, ${words.count}"]
    status, out, err = pcle("train", *words, "hydra.job.chdir=true", "hydra.verbose=true")
    assert status == 0, err
    assert (loggers(), Path.cwd()) == (before, tmp_path)
    assert here() == sorted([AWKWARD, "cache", "é, 12"])
    assert not Path("é, 12/cache").exists()
    log = Path("é, 12/train.log").read_text()
    assert [text.count("8 cases from 4 patients") for text in (out, err, log)] == [0, 1, 1]
    assert [text.count("Atlas of 8 cases") for text in (out, err)] == [1, 0]
    assert "[DEBUG]" in log

    assert pcle("train", "--repeat", "é, 12", "output=again")[0] == 0
    overrides = yaml.safe_load(Path("é, 12/.hydra/overrides.yaml").read_text())
    assert manifest("again") == manifest("é, 12") and "words.count=12" in overrides
    assert "[DEBUG]" not in Path("again/train.log").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-m", "words.count=6,1"], "words.count=1"),
        (["-m", "device=cpu,tpu"], "auto, cpu or cuda"),
        (["-m", "protocol=glob(x*)"], "no such value"),
        (["-m", "hydra/launcher=ray"], "joblib"),
        (["hydra.run.dri=x"], "hydra.run.dri"),
        (["seed=${nothing}"], "nothing"),
        (["--repeat", "c"], "config.yaml"),
    ],
)
def test_a_mistake_is_found_before_any_job_starts(pcle, keys, words, message):
    status, out, err = pcle("train", *keys, *words)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err
    assert here() == ["c"]


@pytest.mark.parametrize(
    "launcher",
    [
        [],
        ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
        ["hydra/launcher=submitit_local"],
    ],
    ids=["basic", "joblib", "submitit"],
)
def test_a_launcher_runs_every_job_and_a_mistake_is_one_line(pcle, keys, launcher, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    words = [*keys, "-m", "data.cohort=nowhere,c", "output=2024_01, é ${", *launcher]
    status, out, err = pcle("train", *words)
    assert status == 2 and err.count("rror") == 1 and "Traceback" not in err
    assert err.splitlines()[-1].startswith("error: Job 0 (1 of 2 failed): ") and "nowhere" in err
    assert out.count("Job 1: data.cohort=c\n") == out.count("Atlas of 8 cases") == 1
    sweep = Path("2024_01, é ${")
    assert [(row["job"], row["data.cohort"]) for row in table(sweep)] == [("1", "c")]
    assert count(sweep / "1") == 12 and snapshot(sweep / "1")["data"]["cohort"] == "c"
    assert "8 cases" in (sweep / "1/train.log").read_text()
    assert "nowhere" in (sweep / "0/train.log").read_text()


def test_an_output_keeps_the_results_that_others_replace(pcle, keys):
    def run(command, *more):
        status, _, err = pcle(command, *keys, "output=o", *more)
        assert status == 0, err
        return [path for path in Path("o/earlier").glob("*") if f"kept in {path}." in err]

    assert run("train") == run("evaluate", "seed=1") == run("train", "cache=null") == []
    assert run("evaluate", "seed=1") == [] and not Path("o/earlier").exists()
    assert Composition("train", [], repeat=Path("o")).settings()[0].seed == 0
    first, report = manifest("o"), Path("o/report.html").read_bytes()
    assert pcle("train", *keys, "output=o", "stages=[word]")[0] == 2
    assert manifest("o") == first and not Path("o/earlier").exists()

    [kept] = run("train", "words.count=6")
    assert (count("o"), count(kept), manifest(kept)) == (6, 12, first)
    assert (snapshot(kept)["seed"], snapshot(kept)["words"]["count"]) == (0, 12)

    Image.open("c/p0-0.png").rotate(90).save("c/p0-0.png")  # the same path, with other content
    [kept] = run("evaluate", "seed=1")
    assert (kept / "report.html").read_bytes() == report and snapshot(kept)["seed"] == 1
    [kept] = run("train", "words.count=6")
    assert manifest(kept) != manifest("o") and count(kept) == 6


@pytest.mark.parametrize("links", [True, False])
def test_each_run_has_a_folder_and_outputs_train_the_latest(pcle, keys, links, monkeypatch):
    def refuse(*_):
        raise OSError("no links on this disk")

    if not links:
        monkeypatch.setattr(os, "link", refuse)
    latest = Path("outputs/train")
    assert pcle("train", *keys, "words.count=5", f"output={latest}")[0] == 0
    for hidden in (".runs", ".hydra"):  # as the first release left it
        shutil.rmtree(latest / hidden)
    assert pcle("ratings", latest, "--add", "Ann")[0] == 0
    site = Site(latest, lambda: Atlas.load(latest, "cpu"))

    for words in (6, 7, 6):
        assert pcle("train", *keys, f"words.count={words}")[0] == 0
        assert count(latest) == site.current().atlas.settings.words.count == words
        assert snapshot(latest)["words"]["count"] == words
    assert sorted(map(count, Path("outputs/runs").iterdir())) == [6, 7]
    assert [count(kept) for kept in (latest / "earlier").iterdir()] == [5]
    assert "Ann" in pcle("ratings", latest / "atlas")[1]

    texture_cohort(Path("more").absolute(), patients=2, seed=1, prefix="q")
    assert pcle("add", latest, "more", "--device=cpu")[0] == 0
    Image.open("c/p0-0.png").rotate(90).save("c/p0-0.png")
    status, _, error = pcle("train", *keys, "words.count=6")
    assert (status, len(manifest(latest)["cases"])) == (2, 12)
    assert "q0-0" in error
    assert "The new one is in outputs/runs" in error
    assert [len(Atlas.load(run, "cpu")) for run in Path("outputs/runs").iterdir()] == [8, 8, 8]


def test_a_training_must_include_the_cases_that_were_added(pcle, keys):
    assert pcle("train", *keys, "output=o")[0] == 0
    texture_cohort(Path("more").absolute(), patients=2, seed=1, prefix="q")
    assert pcle("add", "o", "more", "--device=cpu")[0] == 0
    rows = Path("more/cases.csv").read_text().splitlines()[1:]
    for image in Path("more").glob("*.png"):
        image.rename(Path("c", image.name))
    table, before = Path("c/cases.csv").read_text().splitlines(), manifest(Path("o"))
    for kept in ([], rows[:3]):  # none of their patients, and not all of their recordings
        Path("c/cases.csv").write_text("\n".join(table + kept))
        status, _, error = pcle("train", *keys, "output=o")
        assert (status, manifest(Path("o"))) == (2, before)
        assert "q1-1" in error
    Path("c/cases.csv").write_text("\n".join(table + rows))
    assert pcle("train", *keys, "output=o")[0] == 0
    assert len(manifest(Path("o"))["cases"]) == 12


def test_an_evaluation_with_no_output_resumes(pcle, keys):
    assert "Resuming" not in pcle("evaluate", *keys)[2]
    assert "Resuming: 2 of 2" in pcle("evaluate", *keys)[2]
    [run] = Path("outputs/runs").iterdir()
    for name in ("metrics.json", "report.html", "evaluate.log"):
        assert Path("outputs/evaluate", name).read_text()[:200] == (run / name).read_text()[:200]
    assert not Path("outputs/evaluate/earlier").exists()


def test_the_example_sweep(pcle, keys):
    script = (ROOT / "examples/sweep/run.sh").read_text().replace("\\\n", " ")
    _, *words, _ = shlex.split(script, comments=True)
    words[words.index("--config-dir") + 1] = ROOT / "examples/sweep"
    status, _, err = pcle(*words, *keys)
    assert status == 0, err
    rows = table("outputs/evaluate")
    pairs = [(row["descriptor"], row["aggregation"]) for row in rows]
    assert pairs == [(d, a) for d in ("sift", "texton") for a in ("words", "vlad")]
    assert all(float(row["svm_accuracy"]) > 0.7 for row in rows)
    jobs = [Path("outputs/evaluate", row["job"]) for row in rows]
    assert len({(job / "predictions.csv").read_text() for job in jobs}) == 4


@pytest.mark.parametrize("source", ["cache=${output}/cache", "experiment=mine"])
def test_a_path_may_refer_to_the_output(pcle, keys, tmp_path, source):
    (tmp_path / "c/experiment").mkdir()
    (tmp_path / "c/experiment/mine.yaml").write_text("# @package _global_\ncache: ${output}/cache")
    settings = make_settings([source, "output=é ${x}/${words.count}"], tmp_path / "c")
    assert settings.cache == "é ${x}/100/cache"
    assert pcle("train", *keys, source, "--config-dir", "c")[0] == 0
    assert here() == ["c", "outputs"] and any(Path().glob("outputs/runs/*/cache/entries/*"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["cache=${data.images}/cache"], "data.images has no value"),
        (["output=runs/${method}"], "method has no value"),
        (["hydra.run.dir=runs/${method}"], "method has no value"),
        (["-m", "seed=1,2", "output=runs/${seed}"], "hydra.sweep.subdir"),
    ],
)
def test_a_path_is_not_made_of_a_setting_with_no_one_value(pcle, keys, words, message):
    status, _, err = pcle("train", *keys, *words)
    assert status == 2 and message in err and here() == ["c"]
