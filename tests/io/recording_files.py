"""Small simulated recordings."""

import av
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import encapsulate
from scipy.ndimage import gaussian_filter

from pcle_torch.io.recordings.opening import open_clip


def moving(count=12, shape=(48, 70), steps=3, noise=0.0, seed=0):
    """(count, H, W) uint8 views of a texture that moves by `steps` pixels a frame."""
    rng = np.random.default_rng(seed)
    places = np.cumsum(np.broadcast_to(steps, count))
    scene = gaussian_filter(rng.normal(size=(shape[0], shape[1] + places[-1])), 3)
    scene = 128 + 45 * scene / scene.std()
    views = np.stack([scene[:, x : x + shape[1]] for x in places])
    return np.rint(views + rng.normal(0, noise, views.shape)).clip(0, 255).astype(np.uint8)


def in_green(frames):
    return np.stack([0 * frames, frames, 0 * frames], axis=-1)


def write_video(path, frames, codec, pix_fmt="yuv420p", rate=25, options=None, muxer=None):
    with path.open("wb") as file, av.open(file, "w", options=muxer or {}) as container:
        video = container.add_stream(codec, rate=rate, options=options or {})
        video.height, video.width = frames[0].shape[:2]
        video.pix_fmt, video.bit_rate, video.thread_count = pix_fmt, 2_000_000, 1
        for pixels in frames:
            form = "rgb24" if pixels.ndim == 3 else "gray" if pixels.itemsize == 1 else "gray16le"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format=form)
            if form == "gray" and pix_fmt != "gray":
                frame = frame.reformat(format="rgb24")
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return path


def write_dicom(path, pixels, model="MONOCHROME2", bits=12, syntax=None, **elements):
    data = pydicom.Dataset()
    data.SOPClassUID, data.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2.3"
    data.set_pixel_data(pixels, model, bits, generate_instance_uid=False)
    data.update(elements)
    if syntax == uid.RLELossless:
        data.compress(syntax, generate_instance_uid=False)
    elif syntax:
        data.file_meta.TransferSyntaxUID = syntax
    data.save_as(path, enforce_file_format=True)
    return path


def write_coded(path, pixels, syntax, items, model="MONOCHROME2", bits=12, **elements):
    data = pydicom.dcmread(write_dicom(path, pixels, model, bits, **elements))
    data.file_meta.TransferSyntaxUID = syntax
    data.PixelData = encapsulate(items, has_bot=False)
    data["PixelData"].VR, data["PixelData"].is_undefined_length = "OB", True
    data.save_as(path, enforce_file_format=True)
    return path


def read(path, start=None, end=None):
    return np.stack([frame.pixels.numpy() for frame in open_clip(path, start, end).frames()])
