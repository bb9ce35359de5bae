"""Whole commands and scripts in processes of their own, on loopback."""

import csv
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from pcle_torch import Cohort, InputError
from pcle_torch.errors import TeamError
from pcle_torch.pipeline.launch import together
from tests.cohorts import QUICK, quick_settings, texture_cohort
from tests.team import jobs

ROOT = Path(__file__).parents[2]
LINUX = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and names `lo`")


@pytest.fixture
def start():
    """Start Python with some arguments. It is ended with the test."""
    with ExitStack() as stack:

        def run(*words, **variables):
            process = subprocess.Popen(
                [sys.executable, *map(str, words)],
                env=os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"} | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        yield run


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def figures(output):
    return json.loads((output / "metrics.json").read_text())["methods"]


@LINUX
def test_torchrun_gives_one_output_that_equals_one_process(start, pcle, textures, tmp_path):
    words = ["evaluate", f"data.cohort={textures}", "protocol.folds=3", "cache=null", *QUICK]
    launcher = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    process = start(
        *("-m", "torch.distributed.run", *launcher, "-m", "pcle_torch"),
        *(*words, f"output={tmp_path / 'two'}"),
        GLOO_SOCKET_IFNAME="lo",
    )
    assert pcle(*words, f"output={tmp_path / 'one'}")[0] == 0
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    assert out.count("Report: ") == err.count("16 cases from 8 patients") == 1
    one, two = (figures(tmp_path / name)["dense_sift"] for name in ("one", "two"))
    assert two == pytest.approx(one, abs=1e-4)


@LINUX
@pytest.mark.acceptance
def test_two_slurm_nodes_with_their_own_caches_sweep_until_a_mistake(start, textures, tmp_path):
    words = ["-m", "pcle_torch", "train", "-m", f"data.cohort={textures}", *QUICK]
    words += ["sift.radii=[12],[200]"]
    job = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0", "GLOO_SOCKET_IFNAME": "lo"}
    job |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    nodes = [
        start(
            *(*words, f"output={tmp_path / n}", f"cache={tmp_path / f'cache{n}'}"),
            **job,
            SLURM_PROCID=n,
        )
        for n in "01"
    ]
    (out, err), second = (node.communicate(timeout=300) for node in nodes)
    assert [node.returncode for node in nodes] == [2, 2], err
    assert second == ("", "") and "Atlas of 16 cases" in out
    assert err.count("error: ") == 1 and "and 6 more" in err and "Traceback" not in err
    assert (tmp_path / "0/0/atlas").is_dir() and not (tmp_path / "1/0/atlas").exists()


@pytest.mark.acceptance
def test_a_sweep_with_an_own_module_and_a_bad_recording(pcle, tmp_path, monkeypatch):
    cohort = texture_cohort(tmp_path / "cohort")
    (cohort / "p0-1.png").write_bytes(b"not an image")
    monkeypatch.chdir(tmp_path)
    words = ["evaluate", f"data.cohort={cohort}", "output=out", "data.skip_bad=true", *QUICK]
    own = ["--config-dir", ROOT / "examples/own_descriptor", "experiment=patches"]
    status, out, err = pcle(*words, "methods=[patches]", "devices=2,1", *own[2:], "-m", *own[:2])
    assert status == 0 and out.count("Skipped: ") == 2, err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cohort", "out"]
    assert sorted(path.name for path in Path("out").iterdir()) == [
        ".runs",
        "0",
        "1",
        "multirun.yaml",
        *(f"ranking.{kind}" for kind in ("csv", "html", "json", "svg")),
        "sweep.csv",
    ]
    with Path("out/sweep.csv").open() as file:
        assert [row["devices"] for row in csv.DictReader(file)] == ["2", "1"]
    two, one = (figures(Path("out", job))["patches"] for job in "01")
    assert two == pytest.approx(one, abs=1e-4)


@pytest.mark.acceptance
@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_job_of_hydras_launchers_starts_its_own_workers(start, textures, tmp_path, launcher):
    words = ["train", "-m", f"data.cohort={textures}", f"output={tmp_path}", "cache=null", *QUICK]
    process = start("-m", "pcle_torch", *words, "devices=2", f"hydra/launcher={launcher}")
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0 and out.count("Atlas of 16 cases") == 1, err


@pytest.mark.acceptance
def test_a_mistake_that_only_a_worker_meets_is_the_usual_error(textures):
    with pytest.raises(InputError, match="only the worker sees this"):
        together(jobs.lone_mistake, Cohort.read(textures), quick_settings(devices=2))


@pytest.mark.acceptance
def test_a_crash_is_named_also_to_a_caller_on_another_thread(textures, capfd):
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(together, jobs.crash, Cohort.read(textures), quick_settings(devices=2))
    with pytest.raises(TeamError, match=r"Worker 1 failed \(KeyError: 'a bug'.*jobs.py"):
        job.result()
    assert capfd.readouterr() == ("", "")


UNGUARDED = """
import signal, sys
from pcle_torch import Cohort
from pcle_torch import Settings
from pcle_torch.pipeline.launch import together
from tests.team.jobs import stall

signal.signal(signal.SIGINT, signal.default_int_handler)
print("started", flush=True)
together(stall, Cohort.read(sys.argv[1]), Settings(device="cpu", devices=2, output=sys.argv[2]))
"""


def running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def listening(pid):
    """The hexadecimal addresses that a process listens on."""
    own = {str(link.readlink()) for link in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [path.read_text() for path in Path(f"/proc/{pid}/net").glob("tcp*")]
    rows = [line.split() for table in tables for line in table.splitlines()[1:]]
    return {r[1].partition(":")[0] for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in own}


def wait_for(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@LINUX
@pytest.mark.acceptance
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_workers_stay_on_loopback_and_end_with_a_script(start, textures, tmp_path, number):
    script, note, temporary = tmp_path / "script.py", tmp_path / "pids", tmp_path / "tmp"
    script.write_text(UNGUARDED)
    temporary.mkdir()
    parent = start(script, textures, note, TMPDIR=str(temporary))
    wait_for(lambda: parent.poll() is not None or (note.exists() and note.read_text()), 200)
    pids = note.read_text().split()
    assert [listening(pid) for pid in pids] == [{"0100007F"}] * 2
    parent.send_signal(number)
    assert parent.communicate(timeout=60)[0] == "started\n" and parent.returncode == -number
    wait_for(lambda: not running(pids[1]), 30)
    assert not list(temporary.glob("pcle-*"))
