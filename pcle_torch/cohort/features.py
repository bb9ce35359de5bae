"""Precomputed features: .npy files of shape (D,) or (N,D). Nothing in them is unpickled."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcle_torch.cohort.records import Case
from pcle_torch.errors import InputError
from pcle_torch.io.files import content_digest

MAX_NUMBERS = 1 << 27
MAX_WIDTH = 1 << 16
MAX_MAGNITUDE = 1e15  # so that sums of squares fit float32


@dataclass(frozen=True)
class FeatureLayout:
    """What all files of one column have in common."""

    kind: str
    """`vector`: one a case. `set`: many descriptors a case, which are counted as words."""
    width: int
    distance: str


@dataclass(frozen=True)
class FeatureFile:
    """A file that was found to fit its layout."""

    path: Path
    digest: str

    def load(self) -> NDArray[np.float32]:
        """(N,D); N is 1 for a vector."""
        values = _values(self.path, _opened(self.path))
        if content_digest(self.path) != self.digest:
            raise InputError(f"{self.path}: it changed while it was in use. Run the command again.")
        return values


def feature_names(cases: Iterable[Case]) -> list[str]:
    return sorted({name for case in cases for r in case.recordings for name in r.features})


def find_layout(cases: Sequence[Case], name: str, distance: str | None = None) -> FeatureLayout:
    """The layout of most of a column's files. Those that do not open have no say."""
    shapes, histograms = [], []
    for path in (r.features[name] for c in cases for r in c.recordings if name in r.features):
        with suppress(InputError):
            array = _opened(path)
            shapes.append(array.shape)
            if array.size == array.shape[-1]:
                values = _values(path, array)
                histograms.append(values.min() >= 0 and abs(values.sum() - 1) < 1e-3)
    usual = Counter((len(shape), shape[-1]) for shape in shapes).most_common(1)
    axes, width = usual[0][0] if usual else (1, 0)
    if axes == 2 and any(len(shape) == 2 and shape[0] > 1 for shape in shapes):
        return FeatureLayout("set", width, "chi2")
    return FeatureLayout("vector", width, distance or ("chi2" if all(histograms) else "cosine"))


def case_features(
    case: Case, layouts: Mapping[str, FeatureLayout]
) -> tuple[dict[str, list[FeatureFile]], list[str]]:
    """A case's distinct files by column, and a message for each one that is bad or absent."""
    found: dict[str, list[FeatureFile]] = {}
    faults: list[tuple[int, str]] = []
    for name, layout in layouts.items():
        named = [(r.row, r.features[name]) for r in case.recordings if name in r.features]
        if not named:
            cause = f"features:{name} is empty for the case {case.id}. Name its .npy file."
            faults.append((case.recordings[0].row, cause))
        for row, path in named:
            try:
                file = _checked(path, name, layout)
                if all(file.digest != other.digest for other in found.setdefault(name, [])):
                    found[name].append(file)
            except InputError as error:
                faults.append((row, str(error)))
    return found, [f"row {row}: {fault}" if row else fault for row, fault in faults]


def _checked(path: Path, name: str, layout: FeatureLayout) -> FeatureFile:
    array, width = _opened(path), layout.width
    many = layout.kind == "set"
    if array.shape[-1] != width or (array.ndim != 2 if many else array.size != width):
        raise InputError(
            f"{path}: its shape is {array.shape}, but features:{name} has the shape "
            f"{f'(N, {width})' if many else f'({width},)'}. Compute all its files in the same way."
        )
    values = _values(path, array)
    if not many and layout.distance == "chi2" and (values.min() < 0 or values.max() == 0):
        raise InputError(
            f"{path}: it is negative somewhere or zero throughout, but features:{name} holds "
            f"histograms. Correct it, or train with features.{name}.distance=cosine."
        )
    return FeatureFile(path, content_digest(path))


def _opened(path: Path) -> NDArray[Any]:
    """Mapped, so that a huge array is refused unread."""
    try:
        if not path.is_file():
            raise InputError(f"{path}: no such file. Correct the path, or restore the file.")
        array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except InputError:
        raise
    except (OSError, ValueError, OverflowError, SyntaxError, TokenError) as error:
        cause = str(error).partition("\n")[0][:100]
        raise InputError(
            f"{path}: it is not a whole .npy file of plain numbers ({cause}). "
            "Write it with numpy.save, from an array of floats."
        ) from None
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        raise InputError(
            f"{path}: it holds {array.dtype} of shape {array.shape}. "
            "Give real numbers, of shape (D,) or (N, D)."
        )
    if array.size > MAX_NUMBERS or array.shape[-1] > MAX_WIDTH:
        raise InputError(
            f"{path}: its shape {array.shape} is past the limit of {MAX_WIDTH:,} columns and "
            f"{MAX_NUMBERS:,} numbers. Keep fewer rows, or reduce the columns."
        )
    return array


def _values(path: Path, array: NDArray[Any]) -> NDArray[np.float32]:
    if not (float(array.min()) >= -MAX_MAGNITUDE and float(array.max()) <= MAX_MAGNITUDE):
        raise InputError(
            f"{path}: it has NaN, infinite or huge values (beyond ±{MAX_MAGNITUDE:g}). "
            "Compute it again, or leave the case out."
        )
    return np.array(array, np.float32, order="C", ndmin=2)
