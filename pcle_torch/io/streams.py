"""Open a capture device or a network stream with PyAV. FFmpeg may open nothing else."""

import re
from typing import Any

import av
import numpy as np
import torch
from av.container import InputContainer

from pcle_torch.errors import InputError
from pcle_torch.io.recordings.clips import Frames
from pcle_torch.io.recordings.video import DECODER_OPTIONS, Greys

TIMEOUT = 10.0  # seconds without data
PROTOCOLS = {
    "rtsp": "rtsp,rtp,udp,tcp",
    "rtp": "rtp,udp",
    "udp": "udp",
    "tcp": "tcp",
    "srt": "srt",
    "http": "http,tcp",
}
# None of these is a playlist or a list of files.
DEMUXERS = "rtsp,rtp,mpegts,mpeg,mpegvideo,h264,hevc,mjpeg,mpjpeg,matroska,mov,flv,nut,avi,asf"
DRIVERS = {"dshow": "video=", "avfoundation": ""}  # with what each puts before a device's name
NO_TIMESTAMPS: Any = av.format.Flags.no_timestamps.value  # an int, whatever PyAV's stubs say
ANALYSIS = 500_000  # microseconds of a stream that are read to learn its format


def open_stream(source: str) -> tuple[str, Frames, bool]:
    """A name for the source that holds no password, its frames, and whether it is a recording."""
    scheme, _, rest = source.partition(":")
    name, address, driver = source, source, None
    confined = {"protocol_whitelist": "none"}
    remedy = "Check that it is a video device, that it is connected, and that you may read it."
    if scheme in DRIVERS:
        address, driver = DRIVERS[scheme] + rest, scheme
    elif rest.startswith("//"):
        name = re.sub(r"(?<=//).*@|[?#].*", "", source)
        if scheme not in PROTOCOLS:
            raise InputError(f"{name}: a stream's address starts with {', '.join(PROTOCOLS)}.")
        confined = {
            "protocol_whitelist": PROTOCOLS[scheme],
            "format_whitelist": DEMUXERS,
            "analyzeduration": str(ANALYSIS),
        }
        remedy = "Check the address, and that it is sending plain video: playlists are refused."
    else:
        driver = "v4l2"
    try:
        container = av.open(
            address,
            "r",
            format=driver,
            options=dict(DECODER_OPTIONS),
            container_options=confined,
            metadata_errors="ignore",
            timeout=TIMEOUT,
        )
    except (av.FFmpegError, ValueError) as error:
        raise InputError(f"{name}: it cannot be opened ({_cause(error)}). {remedy}") from None
    if not container.streams.video or container.streams.video[0].codec_context is None:
        container.close()
        raise InputError(f"{name}: it sends no video in a known codec. {remedy}")
    return name, _frames(container, name), bool(container.duration)


def _frames(container: InputContainer, name: str) -> Frames:
    video, grey = container.streams.video[0], Greys()
    is_recording = bool(container.duration)  # which a server sends as fast as it can
    # For bare pictures, FFmpeg makes up stamps at a rate that it guesses.
    is_bare = not is_recording and container.format.flags & NO_TIMESTAMPS
    cause = None if is_recording else "the sender closed it"
    with container:
        try:
            for packet in container.demux(video):
                try:
                    decoded = video.decode(packet)
                except av.InvalidDataError:  # a lost packet; the next key frame mends it
                    yield None, None
                    continue
                for frame in decoded:
                    if frame.is_corrupt:
                        yield None, None
                        continue
                    pixels = torch.from_numpy(np.require(grey(frame), None, ["C", "W"]))
                    yield pixels, None if is_bare else frame.time
        except av.FFmpegError as error:
            cause = _cause(error)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    if cause:
        raise InputError(f"{name}: the video stopped ({cause}). Check the source, and start again.")


def _cause(error: Exception) -> str:
    """FFmpeg's reason alone, since its whole message holds the address."""
    if isinstance(error, av.ExitError):
        return f"nothing came for {TIMEOUT:g} s"
    return getattr(error, "strerror", None) or "this system has no such driver"
