"""Decode video files with PyAV, at their stored depth."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import islice
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import ColorRange
from av.video.stream import VideoStream

from pcle_torch.errors import InputError
from pcle_torch.io.image_formats import Array
from pcle_torch.io.images import grey_from, oriented
from pcle_torch.io.pixel_shape import shape_warnings
from pcle_torch.io.recordings.clips import (
    COLOUR_SAMPLES,
    MAX_FRAME_PIXELS,
    Footage,
    Stream,
    channel_of,
    check_size,
    damaged,
)
from pcle_torch.io.recordings.interlacing import from_one_field, is_combed

LUMA_FIRST = re.compile(r"gray(\d+[lb]e)?|yuv[aj]?4\d\dp(\d+[lb]e)?|nv12|nv21")
DARK = 0.04  # of white; a frame that is dimmer on average may show nothing but a logo
DARK_FRAMES = 500  # that are searched for light when no key frame has any
ATTACHED_PICTURE = 0x400  # FFmpeg's disposition of cover art
# Decoders pad their frames, so theirs is a backstop above our own limit.
DECODER_OPTIONS = {"max_pixels": str(2 * MAX_FRAME_PIXELS)}
COMBED = "it is interlaced, so its combed frames are rebuilt from every other row"

Opener = Callable[[], BinaryIO]


def open_video(opener: Opener, demuxer: str) -> Footage:
    """Read the header and a few frames of a video."""
    with opener() as file:
        size = file.seek(0, os.SEEK_END)
    with _opened(opener, demuxer) as (container, video):
        rate = video.guessed_rate or video.average_rate
        if video.frames and video.average_rate and demuxer == "mov":
            rate = video.average_rate  # exact, also where the rate varies
        seconds = (container.duration or 0) / av.time_base
        count = video.frames or round(seconds * (rate or 0)) or None
        if demuxer.startswith("mpeg") and count and count > size // 16:
            count = None  # a jump in the time stamps, from which the length is estimated
        check_size(video.height, video.width, count)
        first = next(container.decode(video), None)
        if first is None:
            raise damaged("no frame can be decoded")
        check_size(first.height, first.width, count)
        channel = channel_of(_colour_samples(container, video, first))
        orientation = _orientation(first)
        warnings = shape_warnings(float(video.sample_aspect_ratio or 1), 1)
    read = partial(_samples, in_colour=channel is not None, orientation=orientation, notes=warnings)
    return Footage(
        stream=partial(_stream, opener, demuxer, read),
        first=read(first),
        count=count,
        rate=float(rate) if rate else None,
        channel=channel,
        warnings=warnings,
    )


@contextmanager
def _opened(opener: Opener, demuxer: str) -> Iterator[tuple[InputContainer, VideoStream]]:
    """FFmpeg gets an open file, one demuxer and no protocol, so it can open nothing else."""
    confined = {"protocol_whitelist": "none", "format_whitelist": demuxer}
    with (
        opener() as file,
        av.open(
            file,
            "r",
            format=demuxer,
            options=dict(DECODER_OPTIONS),
            container_options=confined,
            metadata_errors="ignore",
        ) as container,
    ):
        videos = [
            video
            for video in container.streams.video
            if not int(getattr(video, "disposition", 0)) & ATTACHED_PICTURE
        ]
        if not videos:
            raise InputError("the file holds no video. Check that it is the right one.")
        if videos[0].codec_context is None:
            raise InputError("its video codec is not known. Export it as H.264 or FFV1.")
        yield container, videos[0]


def _orientation(frame: av.VideoFrame) -> int:
    """EXIF's code for the quarter turns and the mirroring of a frame's display matrix."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    (a, b, _), (c, d, _), _ = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3).tolist()
    is_swapped = abs(b) > abs(a)  # x goes to a·x + c·y, and y to b·x + d·y
    across, down = (c, b) if is_swapped else (a, d)
    return 4 * is_swapped + ((3 if across < 0 else 4) if down < 0 else (2 if across < 0 else 1))


def _colour_samples(
    container: InputContainer, video: VideoStream, first: av.VideoFrame
) -> Iterator[Array]:
    """A few (H, W, 3) frames from all over a video, which may well begin in the dark."""
    if first.format.name.startswith("gray"):
        return
    yield (colour := _rgb(first))
    is_lit, start = _is_lit(colour), container.start_time or 0
    for k in range(1, COLOUR_SAMPLES):
        with suppress(av.FFmpegError, StopIteration):  # damage is reported where it is read
            container.seek(start + (container.duration or 0) * k // COLOUR_SAMPLES)
            yield (colour := _rgb(next(container.decode(video))))
            is_lit |= _is_lit(colour)
    if not is_lit:
        with suppress(av.FFmpegError):
            container.seek(start)
            later = map(_rgb, islice(container.decode(video), 0, DARK_FRAMES, 4))
            yield from islice(filter(_is_lit, later), COLOUR_SAMPLES)


def _is_lit(colour: Array) -> bool:
    return bool(colour[::7, ::7].max(axis=2).mean() > DARK * np.iinfo(colour.dtype).max)


def _stream(opener: Opener, demuxer: str, read: Callable[[av.VideoFrame], Array]) -> Stream:
    with _opened(opener, demuxer) as (container, video):
        period = 1 / float(video.guessed_rate or video.average_rate or 25)
        tick = float(video.time_base or 0)
        origin, time = None, -period
        for packet in container.demux(video):
            if packet.is_corrupt:
                raise damaged(f"data is missing after {max(time, 0):.2f} s")
            for frame in video.decode(packet):
                stamp = frame.dts if demuxer == "avi" else frame.pts  # AVI stores no other
                if stamp is not None and (origin is None or stamp * tick - origin <= time):
                    origin = stamp * tick - time - period  # the start, or a clock that was reset
                time = time + period if stamp is None or origin is None else stamp * tick - origin
                yield round(time, 9) + 0.0, partial(read, frame)


class Greys:
    """Grey (H, W) samples of frames as they come. The first lit one decides how colour is read."""

    def __init__(self) -> None:
        self._channel: int | None = None
        self._decided = False

    def __call__(self, frame: av.VideoFrame) -> Array:
        check_size(frame.height, frame.width, None)
        if not self._decided and _is_lit(colour := _rgb(frame)):
            self._channel, self._decided = channel_of([colour]), True
        samples = _samples(frame, self._channel is not None, 1, [])
        return samples if samples.ndim == 2 else grey_from(samples, self._channel)


def _samples(frame: av.VideoFrame, in_colour: bool, orientation: int, notes: list[str]) -> Array:
    if frame.is_corrupt:
        raise damaged(f"the frame at {frame.time or 0:.2f} s cannot be decoded")
    is_plain = LUMA_FIRST.fullmatch(frame.format.name) and not in_colour
    samples = _luma(frame) if is_plain else _rgb(frame)
    if is_combed(samples, frame.interlaced_frame):
        samples = from_one_field(samples)
        if COMBED not in notes:
            notes.append(COMBED)
    return oriented(samples, orientation)


def _rgb(frame: av.VideoFrame) -> Array:
    """(H, W, 3) of 8 or 16 bits."""
    deep = frame.format.components[0].bits > 8
    return frame.to_ndarray(format="rgb48le" if deep else "rgb24")


def _luma(frame: av.VideoFrame) -> Array:
    """The (H, W) first plane at its own depth, with black at 0."""
    form, plane = frame.format, frame.planes[0]
    bits = form.components[0].bits
    dtype = np.dtype("u1" if bits <= 8 else ">u2" if form.is_big_endian else "<u2")
    shape, strides = (frame.height, frame.width), (abs(plane.line_size), dtype.itemsize)
    luma: Array = np.ndarray(shape, dtype, memoryview(plane), strides=strides)
    if plane.line_size < 0:  # stored bottom row first
        luma = luma[::-1]
    if form.name.startswith(("gray", "yuvj")) or frame.color_range == ColorRange.JPEG:
        return luma.astype(dtype.newbyteorder("="))
    if bits == 8:  # the same as the table gives, and faster
        levels: Array = (luma.clip(16, 235) - 16).astype(np.uint16)
        return np.asarray((levels * 255 + 109) // 219, np.uint8)
    return _full_range(bits).take(luma, mode="clip")


@cache
def _full_range(bits: int) -> Array:
    """The table that stretches video levels (16 to 235, at 8 bits) over all of `bits`."""
    levels = (np.arange(2**bits) / 2 ** (bits - 8) - 16) / 219
    return np.asarray(np.rint(levels.clip(0, 1) * (2**bits - 1)), "u1" if bits <= 8 else "u2")
