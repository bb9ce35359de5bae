"""Open a capture device or a network stream with PyAV. FFmpeg may open nothing else."""

import re
import time
from contextlib import closing
from itertools import islice
from typing import Any

import av
import numpy as np
import torch
from av.container import InputContainer

from pcle_torch.errors import InputError
from pcle_torch.io.link import Link
from pcle_torch.io.recordings.clips import Frames
from pcle_torch.io.recordings.video import DECODER_OPTIONS, Greys

TIMEOUT = 10.0  # seconds without data
RETRY = 0.5  # seconds between attempts to connect again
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


class _LostError(Exception):
    """Its text is the cause."""


def open_stream(source: str, link: Link) -> tuple[str, Frames, bool]:
    """A name for the source that holds no password, its frames, and whether it is a recording.

    The source must be there at first. When it is lost later, the frames wait for it as `link` says.
    """
    address = _Address(source)
    try:
        container = address.connect(TIMEOUT)
    except _LostError as cause:
        raise InputError(
            f"{address.name}: it cannot be opened ({cause}). {address.remedy}"
        ) from None
    # A server sends a file as fast as it can, and may state only its size.
    has_size = source.startswith("http") and (container.size or 0) > 0
    is_recording = bool(container.duration) or has_size
    return address.name, _mended(address, container, is_recording, link), is_recording


class _Address:
    def __init__(self, source: str) -> None:
        scheme, _, rest = source.partition(":")
        self.name = self._address = source
        self.remedy = (
            "Check that it is a video device, that it is connected, and that you may read it."
        )
        self._driver, self._confined = None, {"protocol_whitelist": "none"}
        if scheme in DRIVERS:
            self._address, self._driver = DRIVERS[scheme] + rest, scheme
        elif rest.startswith("//"):
            self.name = re.sub(r"(?<=//).*@|[?#].*", "", source)
            if scheme not in PROTOCOLS:
                schemes = ", ".join(PROTOCOLS)
                raise InputError(f"{self.name}: a stream's address starts with {schemes}.")
            self._confined = {
                "protocol_whitelist": PROTOCOLS[scheme],
                "format_whitelist": DEMUXERS,
                "analyzeduration": str(ANALYSIS),
            }
            self.remedy = (
                "Check the address, and that it is sending plain video: playlists are refused."
            )
        else:
            self._driver = "v4l2"

    def connect(self, timeout: float) -> InputContainer:
        try:
            container = av.open(
                self._address,
                "r",
                format=self._driver,
                options=dict(DECODER_OPTIONS),
                container_options=dict(self._confined),
                metadata_errors="ignore",
                timeout=(timeout, TIMEOUT),
            )
        except (av.FFmpegError, ValueError) as error:
            raise _LostError(_cause(error)) from None
        if not container.streams.video or container.streams.video[0].codec_context is None:
            container.close()
            raise _LostError("it sends no video in a known codec")
        return container


def _mended(address: _Address, first: InputContainer, is_recording: bool, link: Link) -> Frames:
    """The frames of one connection after another. A recording goes on where it broke off."""
    container: InputContainer | None = first
    grey, given, deadline = Greys(), 0, 0.0
    asked = time.monotonic()
    while container is not None:
        try:
            with closing(_frames(container, grey, is_recording)) as frames:
                for pixels, stamp in islice(frames, given if is_recording else 0, None):
                    given += 1
                    if pixels is None:
                        yield None, None
                        continue
                    link.mend(0 if is_recording else time.monotonic() - asked)
                    yield pixels, stamp
                    asked = time.monotonic()
            return
        except InputError as error:
            raise InputError(f"{address.name}: {error}") from None
        except _LostError as cause:
            if link.lost is None:  # a connection that gives no frame does not prolong the wait
                link.lost, deadline = str(cause), time.monotonic() + link.patience
        container = _again(address, link, deadline)


def _again(address: _Address, link: Link, deadline: float) -> InputContainer | None:
    """None if the link is closed first."""
    while (left := deadline - time.monotonic()) > 0:
        if link.closed.wait(min(RETRY, left)):
            return None
        try:
            return address.connect(min(left, TIMEOUT))
        except _LostError:
            continue
    waited = f" and was not back within {link.patience:g} s" if link.patience else ""
    raise InputError(
        f"{address.name}: the video stopped ({link.lost}){waited}. "
        "Check the source, and start again. --wait sets how long to wait for it."
    )


def _frames(container: InputContainer, grey: Greys, is_recording: bool) -> Frames:
    video = container.streams.video[0]
    # For bare pictures, FFmpeg makes up stamps at a rate that it guesses.
    is_bare = not container.duration and container.format.flags & NO_TIMESTAMPS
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
            if is_recording and not isinstance(error, OSError | av.ExitError):
                raise InputError(f"it is damaged ({_cause(error)}). Check the file.") from None
            raise _LostError(_cause(error)) from None
    if not is_recording:
        raise _LostError("the sender closed it")


def _cause(error: Exception) -> str:
    """FFmpeg's reason alone, since its whole message holds the address."""
    if isinstance(error, av.ExitError):
        return f"nothing came for {TIMEOUT:g} s"
    return getattr(error, "strerror", None) or "this system has no such driver"
