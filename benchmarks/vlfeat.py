"""VLFeat's dense SIFT through ctypes (Debian: libvlfeat-dev). Calls release the GIL."""

import ctypes
import ctypes.util
from functools import cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


class _Filter(ctypes.Structure):
    """The head of VlDsiftFilter in vl/dsift.h, whose accessors are inline and so not exported."""

    _fields_ = (
        ("size_and_steps", ctypes.c_int * 4),
        ("bounds", ctypes.c_int * 4),
        ("geometry", ctypes.c_int * 5),
        ("flat_window", ctypes.c_int),
        ("window_size", ctypes.c_double),
        ("count", ctypes.c_int),
        ("length", ctypes.c_int),
        ("frames", ctypes.POINTER(ctypes.c_double)),
        ("descriptors", ctypes.POINTER(ctypes.c_float)),
    )


def available() -> bool:
    return ctypes.util.find_library("vl") is not None


@cache
def _library() -> ctypes.CDLL:
    name = ctypes.util.find_library("vl")
    if name is None:
        raise OSError("VLFeat is not installed; on Debian, install libvlfeat-dev")
    library = ctypes.CDLL(name)
    handle = ctypes.POINTER(_Filter)
    library.vl_dsift_new_basic.argtypes = [ctypes.c_int] * 4
    library.vl_dsift_new_basic.restype = handle
    library.vl_dsift_process.argtypes = [handle, ctypes.c_void_p]
    library.vl_dsift_delete.argtypes = [handle]
    library._vl_dsift_update_buffers.argtypes = [handle]
    return library


class VLFeatSIFT:
    """Flat-window dense SIFT on the grid of `DenseSIFT`, for one image size and one thread."""

    def __init__(self, height: int, width: int, radius: int, step: int) -> None:
        if radius % 4:
            raise ValueError("VLFeat centres its cells on pixels only if 4 divides the radius")
        self._shape = (height, width)
        self._library = _library()
        self._handle = self._library.vl_dsift_new_basic(width, height, step, radius // 2)
        self._filter = self._handle.contents
        self._filter.flat_window = 1
        inset = radius // 4  # the bounds hold the centres of the outer cells
        self._filter.bounds[:] = inset, inset, width - 1 - inset, height - 1 - inset
        self._library._vl_dsift_update_buffers(self._handle)

    def __call__(self, image: Floats) -> tuple[Floats, NDArray[np.float64]]:
        """Descriptors (N, 128) and their x, y (N, 2): views that the next call overwrites."""
        pixels = np.ascontiguousarray(image, dtype=np.float32).reshape(self._shape)
        self._library.vl_dsift_process(self._handle, pixels.ctypes.data)
        count = self._filter.count
        descriptors = np.ctypeslib.as_array(self._filter.descriptors, (count, self._filter.length))
        return descriptors, np.ctypeslib.as_array(self._filter.frames, (count, 4))[:, :2]

    def close(self) -> None:
        self._library.vl_dsift_delete(self._handle)
