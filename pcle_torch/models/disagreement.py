"""Which runs of stretches have another class than their recording."""

from itertools import groupby

from torch import Tensor

SURE = 0.9


class Disagreement:
    def runs(self, shares: Tensor, areas: Tensor, own: int) -> list[tuple[int, range]]:
        """(S,C) probabilities and (S,) areas → each run's class and rows, strongest first."""
        best, labels = shares.max(1)
        found, start = [], 0
        for label, group in groupby(labels.tolist()):
            rows = range(start, start := start + len(list(group)))
            if label != own and (peak := float(best[rows].max())) > SURE:
                found.append((peak, label, rows))
        return [(label, rows) for _, label, rows in sorted(found, key=lambda x: -x[0])]
