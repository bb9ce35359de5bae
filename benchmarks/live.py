"""`pcle watch` at the probe's top rate: `python -m benchmarks.live [SECONDS]`. Needs Linux."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch.nn.functional as F

from benchmarks.harness import DATA, THREADS, Row, publish
from benchmarks.video import real_frames, write_long_video
from pcle_torch import Atlas, Cohort, Settings

SIDE, RATE, SECONDS = 576, 18, 240
QUICK_MS = 250


def write_inputs(folder: Path, seconds: float) -> tuple[Path, Path]:
    """A default atlas of real tissue, and a real probe video that goes to and fro."""
    frames = F.interpolate(real_frames()[None], (SIDE, SIDE), mode="bilinear", antialias=True)[0]
    write_long_video(folder / "probe.mp4", frames, round(seconds * RATE), RATE)
    atlas = Atlas.fit(Cohort.read(DATA / "glas"), Settings(cache=None))
    return atlas.save(folder / "atlas"), folder / "probe.mp4"


def usage(pid: int) -> tuple[float, float]:
    """A process's resident MB and its seconds of CPU."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    ticks, pages = int(fields[11]) + int(fields[12]), int(fields[21])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6, ticks / os.sysconf("SC_CLK_TCK")


def watch(atlas: Path, video: Path, seconds: float) -> list[Row]:
    command = [
        sys.executable,
        "-m",
        "pcle_torch",
        "watch",
        str(atlas),
        str(video),
        "--device",
        "cpu",
    ]
    environment = os.environ | {"OMP_NUM_THREADS": str(THREADS)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout is not None
        samples = [(json.loads(line), *usage(process.pid)) for line in process.stdout]
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    summary, _, _ = samples.pop()
    lines = [line for line, _, _ in samples]
    latencies = [line["latency_ms"] for line in lines if line["latency_ms"] is not None]
    handled, total = lines[-1]["frames"], round(seconds * RATE)
    # The first quarter fills the stitcher's bounded memories.
    early, late = (
        statistics.median(mb for line, mb, _ in samples if 0 <= line["time"] / seconds - at < 0.25)
        for at in (0.25, 0.75)
    )
    slow_early, slow_late = (
        statistics.median(
            line["latency_ms"]
            for line in lines
            if line["latency_ms"] is not None and 0 <= line["time"] / seconds - at < 0.25
        )
        for at in (0.25, 0.75)
    )
    cuts = statistics.quantiles(latencies, n=20)
    answered = statistics.mean(bool(line["neighbours"]) for line in lines)
    return [
        Row(
            f"pcle watch, {SIDE}×{SIDE} at {RATE} a second: frames handled",
            100 * handled / total,
            "%",
            100,
            detail=f"{handled:,} of {total:,} in {seconds:g} s",
        ),
        Row(
            f"updates under {QUICK_MS} ms",
            100 * statistics.mean(ms < QUICK_MS for ms in latencies),
            "%",
            95,
            detail=f"of {len(latencies):,}, {answered:.0%} with an answer; "
            f"median {cuts[9]:.0f} ms, 95% within {cuts[18]:.0f} ms",
        ),
        Row(
            "memory, last quarter against second",
            late / early,
            "×",
            1.1,
            at_most=True,
            detail=f"{late:.0f} against {early:.0f} MB",
        ),
        Row(
            "median latency, last quarter against second",
            slow_late / slow_early,
            "×",
            1.25,
            at_most=True,
            detail=f"{slow_late:.0f} against {slow_early:.0f} ms",
        ),
        Row("CPU time a frame", 1e3 * (samples[-1][2] - samples[0][2]) / handled, "ms"),
        *against_query(summary, atlas, video),
    ]


def against_query(summary: dict[str, Any], atlas: Path, video: Path) -> list[Row]:
    """The last line beside a query of the same file: its wait, and its probabilities."""
    loaded, began = Atlas.load(atlas, "cpu"), time.perf_counter()
    query = asdict(loaded.query(video))
    waited, queried = summary["latency_ms"] / 1e3, time.perf_counter() - began
    ours, theirs = ([result, *result["segments"]] for result in (summary, query))
    gap = max(
        abs(one["probabilities"][name] - share)
        for one, other in zip(ours, theirs, strict=True)
        for name, share in other["probabilities"].items()
    )
    return [
        Row(
            "wait for the closing summary, against a query of the file",
            waited / queried,
            "×",
            1,
            at_most=True,
            detail=f"{waited:.1f} against {queried:.1f} s",
        ),
        Row(
            "its probabilities' largest difference from the query's",
            100 * gap,
            "%",
            0.1,
            at_most=True,
            detail=f"over the whole and {len(ours) - 1:,} segments",
        ),
    ]


def run(seconds: float = SECONDS) -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        return watch(*write_inputs(Path(scratch), seconds), seconds)


if __name__ == "__main__":
    publish("live", run(*map(float, sys.argv[1:])))
