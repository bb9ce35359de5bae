"""Timing beside a peer, and the JSON and table that every benchmark writes."""

import json
import os
import platform
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("PCLE_TEST_DATA", ROOT.parent / "shared" / "data"))
THREADS = 2


@dataclass(frozen=True)
class Timing:
    """Seconds per item: the median and the interquartile range over the rounds."""

    median: float
    iqr: float


@dataclass(frozen=True)
class Row:
    """One figure. `value` meets `target` when at least as large, or as small with `at_most`."""

    name: str
    value: float
    unit: str
    target: float | None = None
    at_most: bool = False
    detail: str = ""

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        met = self.value <= self.target if self.at_most else self.value >= self.target
        return f"{'≤' if self.at_most else '≥'} {self.target:g}: {'met' if met else 'MISSED'}"


def race(
    runners: Mapping[str, Callable[[], object]], rounds: int = 7, items: int = 1
) -> dict[str, Timing]:
    """Time each runner after a warm-up, in turns, so that a slow spell hits all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(rounds + 1):
        for name, run in runners.items():
            start = time.perf_counter()
            run()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            seconds[name].append((time.perf_counter() - start) / items)
    timings = {}
    for name, (_, *timed) in seconds.items():
        low, median, high = statistics.quantiles(timed, n=4, method="inclusive")
        timings[name] = Timing(median, high - low)
    return timings


def peak_gigabytes() -> float:
    """The most that this process has held (Linux). Unlike getrusage's, it is not inherited."""
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def speedup(name: str, ours: Timing, peer: Timing, target: float | None = None) -> Row:
    """The row for our speed as a multiple of a peer's."""
    detail = " against ".join(
        f"{t.median * 1e3:.4g} ms (IQR {t.iqr * 1e3:.2g})" for t in (ours, peer)
    )
    return Row(name, peer.median / ours.median, "×", target, detail=detail)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def _commit() -> str:
    if shutil.which("git") is None:
        return ""
    found = subprocess.run(["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, text=True)
    return found.stdout.strip()


def publish(name: str, rows: list[Row], heading: str = "", folder: Path | None = None) -> None:
    """Print a Markdown table, and write it and its JSON to outputs/benchmarks."""
    lines = [heading, ""] if heading else []
    lines += ["| benchmark | measured | target | detail |", "|---|---|---|---|"]
    lines += [
        f"| {r.name} | {_figure(r.value)} {r.unit} | {r.verdict} | {r.detail} |" for r in rows
    ]
    table = "\n".join(lines) + "\n"
    record = {
        "commit": _commit(),
        "machine": platform.platform(),
        "cpu": torch.backends.cpu.get_cpu_capability(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_initialized() else None,
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "rows": [asdict(row) for row in rows],
    }
    folder = folder or ROOT / "outputs" / "benchmarks"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps(record, indent=2), encoding="utf-8")
    (folder / f"{name}.md").write_text(table, encoding="utf-8")
    print(table)
