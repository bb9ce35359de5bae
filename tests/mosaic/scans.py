"""Videos of a probe that moves while it scans, and measures that share no code with the product."""

from itertools import pairwise

import numpy as np
from scipy import fft, ndimage, signal

from pcle_torch.mosaic.canvas import Box, Canvas
from tests.mosaic.videos import disc


def swaying(centre, reach, count):
    """A figure of eight, as a function of the time in frames. It crosses itself at its centre."""

    def place(time):
        phase = 2 * np.pi * time / count
        return centre + reach.real * np.sin(phase) + 1j * reach.imag * np.sin(2 * phase)

    return place


def scanned(image, place, count, size, shear=(0, 0), turn=None, squeeze=0.0, noise=0.02):
    """Frames in which each pixel is read at its own time, up to `shear` (x, y) frames apart.

    `turn` gives the probe's angle in radians. `squeeze` is the typical size in pixels of a smooth
    deformation of the tissue that changes from frame to frame.
    """
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:size, :size] - (size - 1) / 2
    waves = rng.normal(size=(6, 2)) * 2 / size
    shapes = np.sin(x[..., None] * waves[:, 0] + y[..., None] * waves[:, 1] + np.arange(6))
    shapes -= shapes[size // 2, size // 2]
    sizes = ndimage.gaussian_filter1d(rng.normal(size=(count, 6, 2)) @ [1, 1j], 1, axis=0)
    sizes *= squeeze / np.sqrt(np.mean(abs(sizes) ** 2) * np.mean(shapes[disc(size)] ** 2) * 6)
    image, frames = ndimage.spline_filter(image), []
    for number in range(count):
        time = number + (shear[0] * x + shear[1] * y) / size
        z = place(time) + (x + 1j * y) * (np.exp(1j * turn(time)) if turn else 1)
        z += shapes @ sizes[number]
        frame = ndimage.map_coordinates(image, [z.imag, z.real], prefilter=False, mode="mirror")
        frames.append(np.clip(frame + noise * rng.normal(size=x.shape), 0, 1) * disc(size))
    return np.round(255 * np.array(frames)).astype(np.uint8)


def band_passed(image, mask, fine=1.5, coarse=8):
    pad = round(4 * coarse)
    shape = [fft.next_fast_len(side + pad, real=True) for side in mask.shape]
    spectra = fft.rfft2(np.array([image * mask, mask], np.float32), shape)
    squares = fft.fftfreq(shape[0])[:, None] ** 2 + fft.rfftfreq(shape[1]) ** 2

    def blur(sigma):
        gains = np.exp(-2 * (np.pi * sigma) ** 2 * squares, dtype=np.float32)
        total, cover = fft.irfft2(spectra * gains, shape)[:, : len(mask), : mask.shape[1]]
        return total / np.maximum(cover, 1e-3)

    return (blur(fine) - blur(coarse)) * mask


def likeness_to_tissue(stitched, image, place):
    """The band-passed correlation with the true tissue, shifted but not turned or scaled."""
    picture, mask = (plane.numpy() for plane in stitched.mosaic)
    corner = np.mean(place(np.array(stitched.frames)) - np.array(stitched.centres) @ [1, 1j])
    y, x = np.indices(mask.shape)
    true = ndimage.map_coordinates(image, [y + corner.imag, x + corner.real], mode="mirror")
    return np.corrcoef(band_passed(picture, mask)[mask], band_passed(true, mask)[mask])[0, 1]


def misplacement(stitched, place):
    """The furthest that a frame's centre is from its true place, once their means agree."""
    errors = place(np.array(stitched.frames)) - np.array(stitched.centres) @ [1, 1j]
    return abs(errors - errors.mean()).max()


def patch_distances(first, second, side=64, reach=32, least=0.5):
    """How far patches of one (image, mask) lie from their matches in another on the same pixels."""
    a, b = (band_passed(*layer, 2, 16) for layer in (first, second))
    both = ndimage.minimum_filter(first[1] & second[1], side + 2, mode="constant")
    b, distances, box = np.pad(b, reach), [], np.ones((side, side))
    for top, left in np.argwhere(both[side // 2 :: side, side // 2 :: side]) * side:
        patch = a[top : top + side, left : left + side]
        patch = patch - patch.mean()
        window = b[top : top + side + 2 * reach, left : left + side + 2 * reach].astype(float)
        sums, squares = (signal.fftconvolve(window**n, box, "valid") for n in (1, 2))
        spread = np.sqrt(np.maximum(squares - sums**2 / side**2, 1e-9) * (patch**2).sum())
        scores = signal.fftconvolve(window, patch[::-1, ::-1], "valid") / spread
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        if scores[row, column] > least:
            lines = (scores[:, column], row), (scores[row], column)
            distances.append(np.hypot(*(summit(*line) - reach for line in lines)))
    return distances


def summit(values, at):
    if at in (0, len(values) - 1):
        return at
    before, top, after = values[at - 1 : at + 2]
    return at + (after - before) / (2 * (2 * top - before - after))


def watch_painting(monkeypatch):
    """Returns a dict that fills with each canvas's painted frames, as (layer, box)."""
    painted, blend = {}, Canvas._blend

    def watched(canvas, layer, box):
        painted.setdefault(canvas, []).append((layer.numpy(), box))
        blend(canvas, layer, box)

    monkeypatch.setattr(Canvas, "_blend", watched)
    return painted


def neighbour_distances(painted, **options):
    """`patch_distances` between all frames that were painted one after the other."""
    distances = []
    for layers in painted.values():
        for pair in pairwise(layers):
            boxes = np.array([box for _, box in pair])
            shared = Box(*boxes[:, :2].max(0), *boxes[:, 2:].min(0))
            if min(shared.shape) > 0:
                parts = [layer[:, *shared.within(box)] for layer, box in pair]
                distances += patch_distances(*((a, b > 0) for a, b in parts), **options)
    return np.array(distances)
