"""Dense SIFT written slowly and plainly, in float64, from docs/method/descriptor.md."""

import math

import numpy as np


def disc_inside(mask, x, y, radius):
    rows, columns = np.ogrid[: mask.shape[0], : mask.shape[1]]
    return bool(mask[(columns - x) ** 2 + (rows - y) ** 2 <= radius**2].all())


def block_histograms(image, mask, block, bins):
    height, width = image.shape
    blocks = np.zeros((math.ceil(height / block), math.ceil(width / block), bins))
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            if mask[y, x - 1] and mask[y, x + 1] and mask[y - 1, x] and mask[y + 1, x]:
                dx, dy = image[y, x + 1] - image[y, x - 1], image[y + 1, x] - image[y - 1, x]
                below, share = divmod(math.atan2(dy, dx) / math.tau * bins, 1)
                histogram = blocks[y // block, x // block]
                histogram[int(below) % bins] += (1 - share) * math.hypot(dx, dy)
                histogram[int(below + 1) % bins] += share * math.hypot(dx, dy)
    return blocks


def pool(blocks, x, y, sigma, reach):
    """The Gaussian sum about (x, y) of the blocks within `reach` of the nearest, all in blocks."""
    rows, columns = np.ogrid[: blocks.shape[0], : blocks.shape[1]]
    weights = np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * sigma**2))
    weights *= (abs(columns - round(x)) <= reach) & (abs(rows - round(y)) <= reach)
    return np.tensordot(weights, blocks, 2)


def triangle(fine, centre):
    """The mass of a 16-bin histogram under a triangle that is 45° wide each way."""
    return sum(max(0, 1 - abs((k - centre + 8) % 16 - 8) / 2) * fine[k] for k in range(16))


def dominant_direction(blocks, x, y, cell):
    fine = pool(blocks, x, y, cell, math.ceil(3 * cell))
    smooth = [triangle(fine, k) for k in range(16)]
    k = int(np.argmax(smooth))
    before, peak, after = smooth[k - 1], smooth[k], smooth[(k + 1) % 16]
    return k + 0.5 * (before - after) / (before - 2 * peak + after)


def descriptor(blocks, x, y, cell, oriented):
    turn = dominant_direction(blocks, x, y, cell) if oriented else 0
    cells = []
    for v in (-1.5, -0.5, 0.5, 1.5):
        for u in (-1.5, -0.5, 0.5, 1.5):
            centre = complex(x, y) + cell * complex(u, v) * np.exp(1j * math.tau * turn / 16)
            histogram = sum(
                (1 - abs(centre.real - i))
                * (1 - abs(centre.imag - j))
                * pool(blocks, i, j, 0.45 * cell, math.ceil(1.25 * cell))
                for i in (math.floor(centre.real), math.floor(centre.real) + 1)
                for j in (math.floor(centre.imag), math.floor(centre.imag) + 1)
            )
            if oriented:
                histogram = np.array([triangle(histogram, turn + 2 * k) for k in range(8)])
            cells.append(histogram * math.exp(-(u**2 + v**2) / 8))
    raw = np.concatenate(cells)
    clipped = np.minimum(raw / np.linalg.norm(raw), 0.2)
    return clipped / np.linalg.norm(clipped)


def dense_sift(image, mask, radius, step, block, oriented):
    """Descriptors (N, 128), validity (N,) and positions (N, 2) of one (H, W) image."""
    blocks = block_histograms(image, mask, block, 16 if oriented else 8)
    positions = [
        (x, y)
        for y in range(radius, image.shape[0] - radius, step)
        for x in range(radius, image.shape[1] - radius, step)
    ]
    valid = np.array([disc_inside(mask, x, y, radius) for x, y in positions])
    descriptors = np.zeros((len(positions), 128))
    for n in np.flatnonzero(valid):
        x, y = ((pixel + 0.5) / block - 0.5 for pixel in positions[n])
        descriptors[n] = descriptor(blocks, x, y, radius / 2 / block, oriented)
    return descriptors, valid, np.array(positions, dtype=float)
