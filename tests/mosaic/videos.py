"""Videos cut from an image along a known path, and measures of their mosaics."""

import numpy as np
import torch
from scipy import ndimage

from pcle_torch.mosaic.stitch import Stitcher
from pcle_torch.settings.groups import MosaicSettings


def texture(seed, shape=(700, 900)):
    """Simulated tissue with detail at several scales, from 0 to 1."""
    rng = np.random.default_rng(seed)
    image = sum(s * ndimage.gaussian_filter(rng.normal(size=shape), s) for s in (1.5, 3, 7))
    return np.clip(0.45 + 0.15 * image / image.std(), 0, 1)


def honeycomb(size, spacing):
    y, x = np.mgrid[:size, :size] * 4 * np.pi / np.sqrt(3) / spacing
    return sum(np.cos(x * np.cos(a) + y * np.sin(a)) for a in 0.2 + np.arange(3) * np.pi / 3) / 3


def disc(size):
    return np.hypot(*(np.mgrid[:size, :size] - (size - 1) / 2)) < 0.47 * size


def film(image, path, angles=None, size=160, pattern=1.0, noise=0.03, top=255, border=True):
    """Frames (N,size,size) centred on the complex `path`, turned by `angles` in degrees."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:size, :size] - (size - 1) / 2
    blotches = ndimage.gaussian_filter(rng.normal(size=x.shape), 2)
    gain = 0.4 * honeycomb(size, 5) + 0.1 * rng.normal(size=x.shape)
    gain += 0.08 * blotches / blotches.std() - 1.2 * (x**2 + y**2) / size**2
    gain -= 0.5 * (abs(x - 0.4 * y - size / 8) < 1.5)
    frames = []
    for centre, angle in zip(path, np.zeros(len(path)) if angles is None else angles, strict=True):
        z = (x + 1j * y) * np.exp(1j * np.radians(angle)) + centre
        frame = ndimage.map_coordinates(image, [z.imag, z.real], order=1) * np.exp(pattern * gain)
        frame = np.clip(frame + noise * rng.normal(size=x.shape), 0, 1)
        if border:
            frame *= disc(size)
            frame[2:8, 2:22] = rng.random((6, 20)) > 0.5  # a time stamp
            frame[-5:-3, -24:-4] = 1  # a scale bar
        frames.append(frame * top)
    return np.round(frames).astype(np.uint8 if top < 256 else np.uint16)


def stitch(frames, device="cpu", mask=None, **settings):
    stitcher = Stitcher(MosaicSettings(**settings), torch.device(device), mask)
    mosaics = [m for frame in frames for m in stitcher.push(torch.from_numpy(frame))]
    mosaics += stitcher.finish()
    assert sum(len(m.frames) for m in mosaics) + sum(stitcher.left_out.values()) == len(frames)
    return mosaics, stitcher


def wander(centre, reach, count=90, turn=15):
    """A curved path with a rest at its start and one halfway, and the probe's angles."""
    speed = np.ones(count)
    speed[: count // 6] = speed[count // 2 : count * 2 // 3] = 0
    t = speed.cumsum() / speed.sum()
    path = centre - reach.real * np.cos(np.pi * t) + 1j * reach.imag * np.sin(2 * np.pi * t)
    return path, turn * np.sin(4 * t)


def errors(stitched, path):
    """The median step error in pixels, and the worst drift as a share of the path's length."""
    found, true = np.array(stitched.centres) @ [1, 1j], path[stitched.frames]
    error = found - found[0] - (true - true[0])
    moving = np.diff(true) != 0
    return np.median(abs(np.diff(error))[moving]), abs(error).max() / abs(np.diff(true)).sum()


def pair_correlations(frames, field, mosaics):
    """Band-passed correlations of successive frames as placed; -1 for a pair that is not."""

    def blur(image, sigma):
        return ndimage.gaussian_filter(image * field, sigma) / covers[sigma]

    covers = {s: ndimage.gaussian_filter(field.astype(np.float32), s) + 1e-6 for s in (3, 20)}
    bands = np.array([blur(f, 3) - blur(f, 20) for f in frames.astype(np.float32)])
    rows, columns = (axis[::7] for axis in np.nonzero(field))
    middle = complex(field.shape[1] - 1, field.shape[0] - 1) / 2
    scores = np.full(len(frames) - 1, -1.0)
    for m in mosaics:
        centres, turns = np.array(m.centres) @ [1, 1j], np.exp(1j * np.radians(m.angles))
        for i in np.flatnonzero(np.diff(m.frames) == 1):
            z = (columns + 1j * rows - middle) * turns[i + 1] + centres[i + 1] - centres[i]
            z = z / turns[i] + middle
            shared = ndimage.map_coordinates(field, [z.imag, z.real], order=0)
            if shared.mean() >= 0.5:
                n = m.frames[i]
                before = ndimage.map_coordinates(bands[n], [z.imag, z.real], order=1)
                scores[n] = np.corrcoef(before[shared], bands[n + 1][rows, columns][shared])[0, 1]
    return scores
