"""What every kind of recording shares: frames, limits, a time window and one grey scale."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.io.image_formats import Array
from pcle_torch.io.images import grey_from, rescaled, shown_channel, unsigned_scale

MAX_FRAMES = 100_000
MAX_FRAME_PIXELS = 4096 * 4096
COLOUR_SAMPLES = 8  # frames, spread over a clip, that decide how its colour becomes grey
END_SLACK = 1.0  # seconds by which `end` may overshoot: people round a clip's length up
CLOCK_SLACK = 6e-4  # seconds; containers round their times to milliseconds

# Each stored frame's time, if the file states it, and a call that gives its upright samples,
# (H, W) or (H, W, 3). A call is valid until the stream moves on.
Stream = Generator[tuple[float | None, Callable[[], Array]], None, None]
# Each (H,W) frame, or None for a damaged one, and its time stamp in seconds, if it has one.
Frames = Generator[tuple[Tensor | None, float | None], None, None]


class Frame(NamedTuple):
    """One grey frame of a recording."""

    number: int  # its place among the stored frames of the whole file, from 0
    time: float | None  # seconds from the file's start
    pixels: Tensor  # (H, W) uint8 or uint16, on the CPU


@dataclass
class Footage:
    """What the reader of a format knows of a file."""

    stream: Callable[[], Stream]
    first: Array  # the samples of the first frame
    count: int | None
    rate: float | None = None
    pixel_size_um: float | None = None
    channel: int | None = None  # the primary that shows the grey; None is luminance
    warnings: list[str] = field(default_factory=list)


class Clip:
    """A recording's frames from `start` up to `end` seconds. It holds no file open."""

    def __init__(
        self, path: Path, footage: Footage, start: float | None = None, end: float | None = None
    ) -> None:
        self.path = path
        self.shape: tuple[int, int] = (footage.first.shape[0], footage.first.shape[1])
        self.rate = footage.rate
        self.count = footage.count  # for progress bars only: it may be an estimate
        self.pixel_size_um = footage.pixel_size_um
        self.warnings = footage.warnings
        self._footage = footage
        self._start = 0.0 if start is None else start
        self._end = math.inf if end is None else end
        with reading(path):
            check_size(*self.shape, footage.count)
            if start is not None or end is not None:
                self._check_window()

    def frames(self) -> Iterator[Frame]:
        """Stream the frames. Each call is a pass of its own, and closes the file when dropped."""
        with reading(self.path), closing(self._window()) as window:
            for number, time, load in window:
                grey = self._grey(number, load())
                if grey.dtype not in (np.uint8, np.uint16):
                    grey = rescaled(grey, *self._scale)
                yield Frame(number, time, torch.from_numpy(np.require(grey, None, ["C", "W"])))

    def _check_window(self) -> None:
        if self.rate is None:
            raise InputError(
                "the recording states no frame rate, so it cannot be cut by time. "
                "Leave start and end empty, or keep only the frames that you want."
            )
        if not 0 <= self._start < self._end:
            raise InputError(
                f"start ({self._start:g} s) must be at least 0 and before end ({self._end:g} s)."
            )
        length = (self.count or 0) / self.rate
        if self._start + 1 / self.rate > length or length + END_SLACK < self._end < math.inf:
            for _ in self._window():  # the length may be an estimate; the stream has the last word
                pass
        if self.count is not None:
            self.count = max(1, round((min(length, self._end) - self._start) * self.rate))

    def _window(self) -> Generator[tuple[int, float | None, Callable[[], Array]], None, None]:
        length, found = 0.0, False
        with closing(self._footage.stream()) as stream:
            for number, (time, load) in enumerate(stream):
                check_size(*self.shape, number + 1)
                if time is None and self.rate is not None:
                    time = number / self.rate
                clock = (time or 0) + CLOCK_SLACK
                length = (time or 0) + (1 / self.rate if self.rate else 0)
                if clock >= self._end:
                    break
                if clock >= self._start:
                    found = True
                    yield number, time, load
        if self._start >= length + (CLOCK_SLACK if found else 0):
            raise InputError(
                f"start ({self._start:g} s) is past the end of the recording, which lasts "
                f"{length:.2f} s. Give start and end in seconds."
            )
        if length + END_SLACK < self._end < math.inf:
            raise InputError(
                f"end ({self._end:g} s) is past the end of the recording, which lasts "
                f"{length:.2f} s. Correct it, or leave it empty to read to the end."
            )
        if not found:
            raise InputError(
                f"no frame lies between {self._start:g} s and {self._end:g} s. Widen the interval."
            )

    def _grey(self, number: int, samples: Array) -> Array:
        check_alike(f"frame {number + 1}", samples, self._footage.first)
        return samples if samples.ndim == 2 else grey_from(samples, self._footage.channel)

    @cached_property
    def _scale(self) -> tuple[float, float]:
        """Signed and float samples take one pass over the whole file to find their range."""
        with closing(self._footage.stream()) as stream:
            return unsigned_scale(self._grey(n, load()) for n, (_, load) in enumerate(stream))


class NamedError(InputError):
    """Bad input whose message names its file already."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while reading a recording into an InputError that names it."""
    try:
        yield
    except (NamedError, MemoryError):
        raise
    except InputError as error:
        raise NamedError(f"{path}: {error}") from None
    except FileNotFoundError:
        raise NamedError(f"{path}: there is no such file. Check the path.") from None
    except PermissionError:
        raise NamedError(f"{path}: permission denied. Check the path and permissions.") from None
    except Exception as error:  # on damaged files, decoders raise a dozen unrelated types
        raise NamedError(f"{path}: {damaged(getattr(error, 'strerror', error))}") from error


def damaged(sign: object) -> InputError:
    return InputError(f"the recording is damaged or cut short ({sign}). Copy or export it again.")


def check_size(height: int, width: int, count: int | None) -> None:
    """Refuse a recording that is past the limits."""
    if height * width > MAX_FRAME_PIXELS:
        raise InputError(
            f"its frames are {width:,} × {height:,} pixels, over the limit of "
            f"{MAX_FRAME_PIXELS:,} a frame. Crop them or scale them down."
        )
    if count is not None and count > MAX_FRAMES:
        raise InputError(
            f"it has more than the limit of {MAX_FRAMES:,} frames. Split it into shorter files."
        )


def check_alike(name: str, samples: Array, first: Array) -> None:
    """Refuse a frame whose size or depth is not that of the first."""
    if samples.shape[:2] != first.shape[:2] or samples.dtype != first.dtype:
        this, that = (f"{a.shape[1]} × {a.shape[0]} pixels of {a.dtype}" for a in (samples, first))
        raise InputError(
            f"{name} is {this}, but the first frame is {that}. "
            "Give a recording whose frames all have one size and depth."
        )


def sampled(count: int) -> list[int]:
    """The numbers of a few frames from the first to the last."""
    return sorted({round(k * (count - 1) / (COLOUR_SAMPLES - 1)) for k in range(COLOUR_SAMPLES)})


def channel_of(frames: Iterable[Array]) -> int | None:
    """The primary in which the (H, W, 3) frames among these show grey, if there is one."""
    colours = [frame[::7, ::7].reshape(-1, 3).copy() for frame in frames if frame.ndim == 3]
    return shown_channel(np.concatenate(colours)) if colours else None
