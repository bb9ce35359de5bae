"""Two CPU processes on loopback, of which this is the first."""

import json
import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from pcle_torch import Atlas, Cohort, InputError
from pcle_torch.pipeline.launch import together
from pcle_torch.simulate.cohort import write_cohort
from pcle_torch.team.cluster import launched, leads
from tests.cohorts import QUICK, quick_settings
from tests.team import jobs


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """`jobs.everything` on one process and on two, each from a cold cache."""
    cohort = Cohort.read(write_cohort(tmp_path_factory.mktemp("cohort"), patients=7, field=128))
    assert len(cohort.ratings)
    settings = quick_settings(method="dense_sift_end_to_end")
    settings.stages = ["words", "metric", "semantics", "classifier"]
    settings.protocol.folds = 3
    settings.metric.select, settings.metric.end_to_end_steps = False, 8
    folders = {devices: str(tmp_path_factory.mktemp("run")) for devices in (1, 2)}
    runs = [replace(settings, devices=n, output=path, cache=path) for n, path in folders.items()]
    return [together(jobs.everything, cohort, each) for each in runs]


def test_uneven_and_empty_shards_give_each_result_once(outcomes):
    none, one, five = outcomes[1]["shards"]
    assert none == {} and one == {0: (0, os.getpid())}
    assert [(n, square) for n, (square, _) in five.items()] == [(n, n * n) for n in range(5)]
    assert [pid == os.getpid() for _, pid in five.values()] == [True, False, True, False, True]


def test_a_mistake_in_one_shard_reaches_all(outcomes):
    assert outcomes[1]["mistake"] == ["row 1 is bad"] * 2


def test_the_threads_are_divided_and_given_back(outcomes):
    (threads,) = outcomes[0]["threads"]
    assert outcomes[1]["threads"] == [max(1, threads // 2)] * 2
    assert torch.get_num_threads() == threads and not torch.distributed.is_initialized()


@pytest.mark.parametrize("name", ["centres", "gradients"])
def test_centres_and_gradients_equal_one_process(outcomes, name):
    torch.testing.assert_close(outcomes[1][name], outcomes[0][name])


def test_the_atlas_equals_one_process(outcomes, tmp_path):
    one, two = (outcome["atlas"] for outcome in outcomes)
    assert any(source.summary.frames > 1 for own in two.corpus.sources for source in own)
    assert two.states[two.method.signature.name]["steps"] == 8
    torch.testing.assert_close(two.states, one.states, atol=1e-3, rtol=1e-3, equal_nan=True)
    torch.testing.assert_close(two.index.outputs, one.index.outputs, atol=1e-4, rtol=1e-3)
    assert two.index.holdings == one.index.holdings
    assert Atlas.load(Atlas._of(two).save(tmp_path / "atlas")).settings.devices == 1


def test_the_evaluation_equals_one_process(outcomes):
    one, two = (outcome["evaluation"] for outcome in outcomes)
    assert len(two.folds) == 3 and list(two.scores) == ["dense_sift", "haralick", "hog"]
    for method, folds in one.scores.items():
        for expected, found in zip(folds, two.scores[method], strict=True):
            assert found.keys() == expected.keys()
            for name in expected:
                np.testing.assert_allclose(found[name], expected[name], atol=1e-4, err_msg=name)


def test_one_process_resumes_the_folds_of_two(outcomes, caplog):
    done = outcomes[1]["evaluation"]
    with caplog.at_level("INFO", "pcle_torch"):
        jobs._cross_validate(done.cohort, replace(done.settings, devices=1))
    assert "3 of 3 folds are finished" in caplog.text


def test_a_killed_worker_ends_the_job_and_leaves_the_cache_intact(pcle, textures, tmp_path):
    words = ["train", f"data.cohort={textures}", f"output={tmp_path}", f"cache={tmp_path}", *QUICK]
    fatal = {"_target_": "tests.team.jobs.Fatal", "parent": os.getpid(), "note": tmp_path / "pid"}
    view = [f"views.fatal.{key}={value}" for key, value in fatal.items()]
    handlers = [signal.getsignal(number) for number in signal.Signals]
    status, out, err = pcle(*words, *view, "method=fatal", "devices=2")
    assert [signal.getsignal(number) for number in signal.Signals] == handlers
    assert (status, out) == (1, "") and "Traceback" not in err
    assert err.splitlines()[-1].startswith("error: Worker 1 was killed by signal 9")
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
    assert not (tmp_path / "atlas").exists()
    entries = tmp_path / "entries"
    assert len([json.loads(path.read_text()) for path in entries.glob("*.json")]) == 16
    assert len([load_file(path) for path in entries.glob("*.safetensors")]) >= 16
    assert pcle(*words)[0] == 0


def test_what_cannot_be_launched_is_refused_at_once(textures, monkeypatch):
    cohort, settings = Cohort.read(textures), quick_settings(devices=2)
    with pytest.raises(InputError, match="devices=0"):
        Atlas.fit(cohort, replace(settings, devices=0))
    with pytest.raises(InputError, match="a file of its own"):
        Atlas.fit(cohort, replace(settings, views={"own": {"_target_": "__main__.Own"}}))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", list)
    with pytest.raises(InputError, match="2 processes need a GPU each, and torch finds 1"):
        Atlas.fit(cohort, replace(settings, device="cuda"))


def test_only_the_tasks_of_srun_form_a_team(monkeypatch):
    for name, value in {"SLURM_NTASKS": 4, "SLURM_PROCID": 3, "SLURM_LOCALID": 1}.items():
        monkeypatch.setenv(name, str(value))
    assert launched() is None and leads()
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert launched() == (3, 4, 1) and not leads()
