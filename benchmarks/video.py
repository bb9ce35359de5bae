"""A real video beside the first release; registration beside scikit-image; growth with length."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import torch
from skimage.registration import phase_cross_correlation
from torch import Tensor

from benchmarks.harness import DATA, ROOT, THREADS, Row, publish, race, speedup
from benchmarks.memory import measure
from pcle_torch import Atlas, Cohort, Settings
from pcle_torch.io.encoding import write_video
from pcle_torch.io.recordings.opening import open_clip
from pcle_torch.io.recordings.repeats import distinct
from pcle_torch.mosaic.registration import find_translations

VIDEO = DATA / "pcle" / "colon.mpeg"
RATE = 12
RELEASE = "4e4d011"
# Answers one query for each line that it reads. With no cache, each does all the work.
ANSWERER = """
import sys
from pcle_torch import Atlas
atlas = Atlas.load(sys.argv[1], "cpu")
for _ in sys.stdin:
    print(atlas.query(sys.argv[2]).neighbours[0].id, flush=True)
"""


def real_frames() -> Tensor:
    """The video's distinct frames, (130, H, W) uint8."""
    clip = open_clip(VIDEO)
    assert clip is not None
    return torch.stack([frame.pixels for frame in distinct(clip.frames())])


def write_long_video(path: Path, frames: Tensor, count: int, rate: float = RATE) -> None:
    """There and back, mirrored on every other trip, so that the probe keeps finding new tissue."""
    trip = torch.cat([frames, frames.flip(0)[1:]]).numpy()
    write_video(path, islice(cycle([*trip, *trip[:, :, ::-1]]), count), rate, quality=20)


def translation(frames: Tensor) -> Row:
    """Both get full frames and find sub-pixel shifts; scikit-image takes a pair a thread."""
    images = frames[:33, :576, :576].float()
    images -= images.mean((1, 2), keepdim=True)
    pairs = images[:-1].numpy(), images[1:].numpy()
    with ThreadPoolExecutor(THREADS) as pool:
        times = race(
            {
                "ours": lambda: [
                    find_translations(a, b)
                    for a, b in zip(images[:-1].split(4), images[1:].split(4), strict=True)
                ],
                "peer": lambda: list(
                    pool.map(lambda a, b: phase_cross_correlation(a, b, upsample_factor=10), *pairs)
                ),
            },
            rounds=5,
            items=len(images) - 1,
        )
    return speedup("translation, 576×576, against scikit-image", times["ours"], times["peer"], 1)


def python_in(tree: Path, *words: object) -> "subprocess.Popen[str]":
    """Python with the package of a checkout, and our number of threads."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(THREADS))
    return subprocess.Popen(
        [sys.executable, *map(str, words)],
        cwd=tree,
        env=os.environ | threads | {"PYTHONPATH": str(tree)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def pcle_in(tree: Path, *words: object) -> None:
    with python_in(tree, "-m", "pcle_torch", *words) as process:
        process.communicate()
    assert process.returncode == 0, f"pcle {words[0]} failed in {tree}"


@contextmanager
def answerer(tree: Path, atlas: Path) -> Iterator[Callable[[], None]]:
    """A call that has a running process of a checkout answer the video."""
    with python_in(tree, "-c", ANSWERER, atlas, VIDEO.resolve()) as process:

        def ask() -> None:
            assert process.stdin and process.stdout
            print(file=process.stdin, flush=True)
            assert process.stdout.readline(), f"the query failed in {tree}"

        yield ask


def beside_the_release(folder: Path) -> list[Row]:
    """Both answer from one atlas, which the release trains, in processes that take turns."""
    trees = {"ours": ROOT.resolve(), "peer": folder / "release"}
    trees["peer"].mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=trees["peer"], check=True)
    cohort, output = DATA / "glas", folder / "released"
    options = f"data.cohort={cohort.resolve()}", f"output={output}", "device=cpu", "cache=null"
    pcle_in(trees["peer"], "train", *options)
    with (
        answerer(trees["ours"], output / "atlas") as ours,
        answerer(trees["peer"], output / "atlas") as peer,
    ):
        loaded = race({"ours": ours, "peer": peer}, rounds=5)
    words = "query", output, VIDEO.resolve(), "--device=cpu"
    whole = race({name: partial(pcle_in, tree, *words) for name, tree in trees.items()}, rounds=5)
    name = f"{VIDEO.name} to its answer, against {RELEASE}"
    return [
        speedup(f"{name}: atlas loaded", loaded["ours"], loaded["peer"], 2.5),
        speedup(f"{name}: all of pcle query", whole["ours"], whole["peer"]),
    ]


def beside_rigid(atlas: Atlas) -> Row:
    """The atlas holds stills, so the motion that it is fitted with changes only its queries."""
    settings = replace(atlas.settings, mosaic=replace(atlas.settings.mosaic, motion="rigid"))
    rigid = Atlas.fit(Cohort.read(DATA / "glas"), settings)
    times = race({"ours": lambda: atlas.query(VIDEO), "rigid": lambda: rigid.query(VIDEO)}, 5)
    ours, peer = times["ours"].median, times["rigid"].median
    name = f"{VIDEO.name} to its answer: time, deformable against rigid"
    return Row(name, ours / peer, "×", 2, at_most=True, detail=f"{ours:.2f} against {peer:.2f} s")


def run() -> list[Row]:
    torch.set_num_threads(THREADS)
    frames = real_frames()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        atlas = Atlas.fit(Cohort.read(DATA / "glas"), Settings(cache=None))
        atlas.save(folder / "atlas")
        short, long = folder / "short.mp4", folder / "long.mp4"
        write_long_video(short, frames, 259)
        write_long_video(long, frames, 2590)
        times = race({"real": lambda: atlas.query(VIDEO), "short": lambda: atlas.query(short)}, 3)
        start = time.perf_counter()
        atlas.query(long)
        longer = (time.perf_counter() - start) / times["short"].median
        peaks = [measure("-m", "pcle_torch", "query", folder, file)[1] for file in (short, long)]
        released = beside_the_release(folder)
    seconds = times["real"].median
    detail = f"{len(frames)} frames in {seconds:.2f} s"
    return [
        Row("video to signature", len(frames) / RATE / seconds, "× real time", 3, detail=detail),
        *released,
        beside_rigid(atlas),
        translation(frames),
        Row("ten times the frames: time", longer, "×", detail="2,590 against 259 frames"),
        Row(
            "ten times the frames: peak memory",
            peaks[1] / peaks[0],
            "×",
            1.5,
            at_most=True,
            detail=f"{peaks[1]:.2f} against {peaks[0]:.2f} GB",
        ),
    ]


if __name__ == "__main__":
    publish("video", run())
