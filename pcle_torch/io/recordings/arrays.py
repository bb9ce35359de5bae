"""Read frames that are already in memory: an array, a tensor, or a list of either."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from pcle_torch.errors import InputError
from pcle_torch.io.image_formats import Array
from pcle_torch.io.recordings.clips import Footage, Stream, channel_of, check_alike, sampled

_FORMS = "Give (H, W) or (H, W, 3) for a still, and (T, H, W) or a list of frames for a video."


def as_frames(given: Any) -> tuple[Array, ...]:
    """Each frame as (H, W) or (H, W, 3). Arrays are not copied."""
    if isinstance(given, np.ndarray | torch.Tensor):
        whole = as_array(given)
        if whole.ndim == 3 and len(whole) == 3:
            raise InputError(f"The shape {whole.shape} may be three frames or colours. {_FORMS}")
        is_one = whole.ndim < 3 or (whole.ndim == 3 and whole.shape[2] in (1, 3, 4))
        given = [whole] if is_one else whole
    elif not isinstance(given, Iterable):
        raise InputError(f"A {type(given).__name__} is neither a path nor frames. {_FORMS}")
    frames = tuple(_frame(as_array(each)) for each in given)
    if not frames:
        raise InputError(f"There are no frames. {_FORMS}")
    for number, frame in enumerate(frames, 1):
        check_alike(f"Frame {number}", frame, frames[0])
    return frames


def as_array(given: Any) -> Array:
    if isinstance(given, torch.Tensor):
        given = (given.float() if given.dtype == torch.bfloat16 else given).numpy(force=True)
    return np.asarray(given)


def frames_digest(frames: tuple[Array, ...]) -> str:
    digest = hashlib.sha256(f"{frames[0].shape} {frames[0].dtype}".encode())
    for frame in frames:
        digest.update(np.ascontiguousarray(frame).data)
    return digest.hexdigest()[:32]


def open_frames(frames: tuple[Array, ...]) -> Footage:
    def stream() -> Stream:
        for frame in frames:
            yield None, frame.view

    channel = channel_of(frames[number] for number in sampled(len(frames)))
    return Footage(stream, frames[0], len(frames), channel=channel)


def _frame(samples: Array) -> Array:
    if samples.ndim == 3 and samples.shape[2] not in (1, 3, 4) and len(samples) in (1, 3):
        samples = np.moveaxis(samples, 0, 2)  # channels first, as torch has them
    if samples.ndim == 3 and samples.shape[2] == 1:
        samples = samples[..., 0]
    is_grey_or_rgb = samples.ndim == 2 or (samples.ndim == 3 and samples.shape[2] == 3)
    if not is_grey_or_rgb or samples.dtype.kind not in "uif" or not samples.size:
        raise InputError(f"A frame is {samples.dtype} of shape {samples.shape}. {_FORMS}")
    return samples
