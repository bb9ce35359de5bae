"""The Leung–Malik bank beside SciPy's FFT convolutions: real frames, one grid, equal threads.

All return the 48 float32 responses at 24 + k · step along each axis of a 576×576 frame. The target
is at the default step of 8, which gives 66×66 points. Our cost falls with the square of the step
and an FFT's hardly does, so smaller steps are shown too.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import fft, signal

from benchmarks.harness import THREADS, Row, publish, race, speedup
from benchmarks.sift import SIDE, load_frames
from pcle_torch.nn.texton import RADIUS, Textons, leung_malik
from pcle_torch.settings.groups import TextonSettings

Array = NDArray[np.float32]
Peer = Callable[[Array], Array]


def scipy_ways(step: int) -> dict[str, Peer]:
    """Each takes one frame (H, W) to (48, rows, columns)."""
    kernels = leung_malik().flip(1, 2).float().numpy()
    spectra = fft.rfft2(kernels, (SIDE, SIDE))
    grid = slice(2 * RADIUS, None, step)

    def convolve(frame: Array) -> Array:
        maps = signal.fftconvolve(frame[None], kernels, "full", axes=(1, 2))
        return np.array(maps[:, :SIDE, :SIDE][:, grid, grid])

    def tuned(frame: Array) -> Array:
        """The filters' spectra are ready, nothing is padded, and only the grid's rows are made."""
        spectrum = fft.rfft2(frame)
        rows = (fft.ifft(spectrum * each, axis=0, overwrite_x=True)[grid] for each in spectra)
        return np.stack([fft.irfft(each, axis=1)[:, grid] for each in rows])

    return {"fftconvolve": convolve, "tuned scipy.fft": tuned}


def run() -> list[Row]:
    torch.set_num_threads(THREADS)
    images = load_frames()[0][: 2 * THREADS]
    frames, default, rows = images[:, 0].numpy(), TextonSettings().step, []
    with ThreadPoolExecutor(THREADS) as pool:

        def one_frame_a_thread(peer: Peer) -> list[Array]:
            return list(pool.map(peer, frames))

        for step in (default, 4, 1):
            ours = partial(Textons(step).responses, images)
            peers = {name: partial(one_frame_a_thread, f) for name, f in scipy_ways(step).items()}
            expected = ours()
            for peer in peers.values():
                theirs = torch.from_numpy(np.stack(peer())).flatten(2).mT
                torch.testing.assert_close(theirs, expected, atol=1e-5, rtol=0)
            times = race({"ours": ours, **peers}, 7 if step == default else 3, len(frames))
            best = min(peers, key=lambda name: times[name].median)
            title = f"Leung–Malik bank, step {step}, against SciPy's best ({best})"
            rows.append(speedup(title, times["ours"], times[best], 2 if step == default else None))
    return rows


if __name__ == "__main__":
    publish("filters", run())
