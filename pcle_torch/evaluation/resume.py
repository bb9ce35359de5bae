"""Finished folds on disk, so that a killed evaluation goes on at the next one."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pcle_torch.evaluation.scoring import Scores
from pcle_torch.evaluation.splits import Fold
from pcle_torch.io.files import bytes_digest, fingerprint, write_bytes

FOLDER = "finished_folds"

_OWN_FILE = re.compile(r"[0-9a-f]{32}-[0-9a-f]{32}\.npz|\.[0-9a-f]{32}\.part")


class FinishedFolds:
    """One file a fold, named by what it was computed from and by a digest of its own bytes.

    `identity` names the cohort's content, the settings, the code and the methods. Opening the
    folder removes the files of any other evaluation.
    """

    def __init__(self, output: Path, identity: object, folds: Sequence[Fold]) -> None:
        self._folder, self._identity = output / FOLDER, identity
        wanted = {self._key(fold) for fold in folds}
        for path in list(self._folder.glob("*")):
            if _OWN_FILE.fullmatch(path.name) and path.name.partition("-")[0] not in wanted:
                path.unlink(missing_ok=True)

    def load(self, fold: Fold) -> dict[str, Scores] | None:
        """A fold's scores by method, or None if they are absent or damaged."""
        for path in list(self._folder.glob(f"{self._key(fold)}-*.npz")):
            content = path.read_bytes()
            if path != self._path(fold, content):
                path.unlink(missing_ok=True)
                continue
            scores: dict[str, Scores] = {}
            with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
                for key, array in arrays.items():
                    method, _, name = key.rpartition("/")
                    scores.setdefault(method, {})[name] = array
            return scores
        return None

    def save(self, fold: Fold, scores: dict[str, Scores]) -> None:
        arrays: dict[str, Any] = {
            f"{method}/{name}": x for method, own in scores.items() for name, x in own.items()
        }
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        write_bytes(self._path(fold, buffer.getvalue()), buffer.getvalue())

    def _key(self, fold: Fold) -> str:
        split = [fold.repeat, fold.name, fold.train.tolist(), fold.test.tolist()]
        return fingerprint(self._identity, split)

    def _path(self, fold: Fold, content: bytes) -> Path:
        return self._folder / f"{self._key(fold)}-{bytes_digest(content)}.npz"
