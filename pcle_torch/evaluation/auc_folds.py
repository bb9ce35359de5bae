"""Further folds for the AUC, where a protocol holds patients out one at a time.

An AUC pairs only cases that one model scored, and a lone patient has no other to be paired with.
"""

import numpy as np

from pcle_torch.evaluation.measures import Ints
from pcle_torch.evaluation.splits import Fold, stratified_parts

MOST_PARTS = 5
LEAST_PATIENTS = 4  # two to hold out, and two to learn from


def auc_folds(folds: list[Fold], patients: Ints, labels: Ints, seed: int) -> list[Fold]:
    """About five folds of several patients and classes; none if most of `folds` have several."""
    count = len(np.unique(patients))
    alone = sum(len(np.unique(patients[fold.test])) == 1 for fold in folds)
    if 2 * alone <= len(folds) or count < LEAST_PATIENTS:
        return []
    sizes = [len(np.unique(patients[labels == c])) for c in np.unique(labels[labels >= 0])]
    parts = max(2, min(MOST_PARTS, count // 2, *sizes))
    found: dict[bytes, Fold] = {}
    for draw in range(-(-MOST_PARTS // parts)):
        part = stratified_parts(patients, labels, parts, [seed, draw])
        for number in range(parts):
            train, test = np.flatnonzero(part != number), np.flatnonzero(part == number)
            if len(set(labels[train].tolist()) - {-1}) >= min(2, len(sizes)):
                found.setdefault(test.tobytes(), Fold(0, f"auc_{len(found)}", train, test))
    return list(found.values())
