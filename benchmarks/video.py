"""From a real video to its signature; registration beside scikit-image; growth with length."""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import torch
from skimage.registration import phase_cross_correlation
from torch import Tensor

from benchmarks.harness import DATA, THREADS, Row, publish, race, speedup
from benchmarks.memory import measure
from pcle_torch import Atlas, Cohort, Settings
from pcle_torch.data.encoding import write_video
from pcle_torch.data.recordings import distinct, open_clip
from pcle_torch.mosaic.registration import find_translations

VIDEO = DATA / "pcle" / "colon.mpeg"
RATE = 12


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
    seconds = times["real"].median
    detail = f"{len(frames)} frames in {seconds:.2f} s"
    return [
        Row("video to signature", len(frames) / RATE / seconds, "× real time", 3, detail=detail),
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
