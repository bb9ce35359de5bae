"""How well held-out distances agree with people's ratings. Everything is a median over folds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy.stats import kendalltau, rankdata

from pcle_torch.cohort.cohort import Ratings
from pcle_torch.cohort.ratings import SCORES
from pcle_torch.evaluation.correlation import CORRELATIONS, Correlations
from pcle_torch.evaluation.measures import Floats, Ints, bhattacharyya, defined_mean, defined_median
from pcle_torch.evaluation.recall import chance_recall, sparse_recall
from pcle_torch.evaluation.scoring import Scores, rated_within
from pcle_torch.evaluation.splits import Fold
from pcle_torch.evaluation.statistics.figures import Figure, Resampling, Totals
from pcle_torch.evaluation.statistics.intervals import CORRELATION, effective_count
from pcle_torch.evaluation.statistics.papers import median_p, meng_z
from pcle_torch.evaluation.summary import with_reason

BINS = 10
LONGEST = 100
"""Neighbours at the end of a sparse recall curve."""
LEVELS = {"very_similar": 2, "similar": 1}
"""The lowest score that each curve counts."""
NEAREST = "nearest"
"""The mode of ratings whose pair was drawn from a method's own neighbours."""

NO_TABLE = "It needs ratings.csv, with the columns `a`, `b` and `score`."
NO_RATINGS = "No rating has both its cases in the held-out fold."
LOPO = "Leaving one patient out holds out no pair of patients. Use protocol=kfold."
ONE_LEVEL = "The scored ratings all have the same score."
CONSTANT = "The scored pairs are all at the same distance."

_BLOCK = 2**18  # weights handled at a time, few enough to stay in the cache


class RatingResults:
    """The ratings inside each held-out fold, against each method's distances."""

    def __init__(
        self,
        ratings: Ratings,
        folds: Sequence[Fold],
        scores: Mapping[str, Sequence[Scores]],
        resampling: Resampling,
        *,
        lopo: bool = False,
    ) -> None:
        self._ratings, self._scores, self._resampling = ratings, scores, resampling
        self._rows = [np.arange(0) if lopo else rated_within(ratings, f.test) for f in folds]
        self._empty = NO_TABLE if not len(ratings) else LOPO if lopo else NO_RATINGS

    @cached_property
    def figures(self) -> dict[str, dict[str, Figure]]:
        """By method and correlation."""
        if not len(self._ratings):
            return {method: {"kendall_tau": Figure(reason=NO_TABLE)} for method in self._scores}
        figures, first = {}, self._resampling.draws.shape[1]
        for method, values in self._correlations.items():
            gaps = Counter(filter(None, (self._gap(method, f) for f in range(len(self._rows)))))
            figures[method] = {
                name: Figure.of(
                    defined_median(values[:, i, :first]),
                    effective_count(self._involved) / 2,  # a rating takes two
                    0.0,
                    " ".join(gaps),
                    scale=CORRELATION,
                    evidence=self._pseudo_values(values[:, i, 0], values[:, i, first:]),
                ).lacking(gaps)
                for i, name in enumerate(CORRELATIONS)
            }
        return figures

    @cached_property
    def _involved(self) -> Floats:
        """(P,) how many scored ratings each patient has a part in."""
        rows, codes = np.concatenate(self._rows), self._resampling.patients
        both = codes[np.r_[self._ratings.a[rows], self._ratings.b[rows]]]
        return np.bincount(both, minlength=len(self._resampling.draws)).astype(np.float64)

    def _pseudo_values(self, folds: Floats, without: Floats) -> Totals:
        """The patients' parts in the mean of the `folds` (F,), from those `without` each (F,P).

        A rating belongs to two patients, so the jackknife shares it out. That fails for medians.
        """
        means, rated = defined_mean(without.T), self._involved > 0
        rated &= np.isfinite(means)
        parts = np.zeros(len(means))
        if rated.any():
            influence = (rated.sum() - 1) * (means[rated].mean() - means[rated])
            parts[rated] = defined_mean(folds) + influence
        return Totals(parts, rated.astype(np.float64))

    def paper_p(self, measure: str, first: str, second: str) -> float | None:
        """The median p of Steiger's test."""
        own = [self._correlations[m][:, CORRELATIONS.index(measure), 0] for m in (first, second)]
        between = np.full(len(self._rows), np.nan)
        for fold in np.flatnonzero(np.isfinite(own[0] + own[1])).tolist():
            if measure == "pearson":
                x, y = self._distances(first, fold), self._distances(second, fold)
            else:
                x, y = self._ranked[first][fold], self._ranked[second][fold]
            tau = measure == "kendall_tau"
            between[fold] = kendalltau(x, y).statistic if tau else np.corrcoef(x, y)[0, 1]
        counts = np.array([len(rows) for rows in self._rows], dtype=np.float64)
        return median_p(meng_z(own[0], own[1], between, counts))

    def metrics(self) -> dict[str, Any]:
        """The curves and tables of metrics.json."""
        if not len(self._ratings):
            return {}
        patients = self._resampling.patients
        others = len(patients) - np.bincount(patients)[patients]
        longest = int(np.clip(others.max(), 1, LONGEST))
        nearest = np.char.lower(self._ratings.mode) == NEAREST
        apart = self._recall(np.flatnonzero(nearest), others, longest) if nearest.any() else None
        main = self._recall(np.flatnonzero(~nearest), others, longest)
        tables = {method: self._histograms(method) for method in self._scores}
        return {
            "sparse_recall": {"n": list(range(1, longest + 1)), **main, "apart": apart},
            "sigma": {method: self._sigmas(method) for method in self._scores},
            "histograms": {method: table[0] for method, table in tables.items()},
            "bhattacharyya": {method: table[1] for method, table in tables.items()},
        }

    def _sigmas(self, method: str) -> dict[str, dict[str, float | None]]:
        """Each correlation's standard deviation under the resamplings of the patients, and over
        the n folds. The paper's σ is the latter divided by √(n − 1)."""
        sigmas, count = {}, self._resampling.draws.shape[1]
        for i, name in enumerate(CORRELATIONS):
            values = self._correlations[method][:, i]
            resampled, folds = defined_median(values[:, 1:count]), values[:, 0]
            resampled, folds = resampled[np.isfinite(resampled)], folds[np.isfinite(folds)]
            spread = float(folds.std()) if len(folds) > 1 else None
            sigmas[name] = {
                "patients": float(resampled.std(ddof=1)) if len(resampled) > 1 else None,
                "folds": spread,
                "paper": None if spread is None else spread / (len(folds) - 1) ** 0.5,
            }
        return sigmas

    def _distances(self, method: str, fold: int) -> Floats:
        if not len(self._rows[fold]):
            return np.empty(0)
        return self._scores[method][fold]["rating_distances"].astype(np.float64)

    @cached_property
    def _ranked(self) -> dict[str, list[Floats]]:
        folds = range(len(self._rows))
        return {m: [rankdata(self._distances(m, f)) for f in folds] for m in self._scores}

    def _gap(self, method: str, fold: int) -> str | None:
        """Why a fold has no correlation, if it has none."""
        if not len(self._rows[fold]):
            return self._empty
        if not np.ptp(self._ratings.score[self._rows[fold]]):
            return ONE_LEVEL
        return None if np.ptp(self._distances(method, fold)) else CONSTANT

    @cached_property
    def _correlations(self) -> dict[str, Floats]:
        """By method, (F,4,1+B+P): under the resamplings, then without each patient in turn."""
        draws, patients = self._resampling.draws, self._resampling.patients
        shape = (len(self._rows), len(CORRELATIONS), draws.shape[1] + len(draws))
        values = {method: np.full(shape, np.nan) for method in self._scores}
        for fold, rows in enumerate(self._rows):
            correlations = {
                method: Correlations(self._distances(method, fold), self._ratings.score[rows])
                for method in self._scores
                if not self._gap(method, fold)
            }
            if not correlations:
                continue
            a, b = patients[self._ratings.a[rows]], patients[self._ratings.b[rows]]
            size, own = max(8, _BLOCK // len(rows)), np.union1d(a, b)
            for method, correlate in correlations.items():
                values[method][fold] = correlate(np.ones((len(rows), 1)))
            for start in range(0, draws.shape[1], size):
                block = draws[:, start : start + size]
                weights = block[a] * block[b]
                weights[a == b] = block[a[a == b]]  # one patient is drawn once, not twice
                for method, correlate in correlations.items():
                    values[method][fold, :, start : start + block.shape[1]] = correlate(weights)
            for some in np.split(own, range(size, len(own), size)):
                weights = 1.0 * ((a[:, None] != some) & (b[:, None] != some))
                for method, correlate in correlations.items():
                    values[method][fold][:, draws.shape[1] + some] = correlate(weights)
        return values

    def _recall(self, chosen: Ints, others: Ints, longest: int) -> dict[str, Any]:
        """The curves of the ratings `chosen`. `others` (n,) counts each case's candidates."""
        ratings, patients = self._ratings, self._resampling.patients
        usable = np.zeros(len(ratings), dtype=bool)
        usable[chosen] = patients[ratings.a[chosen]] != patients[ratings.b[chosen]]
        chance: dict[str, Any] = {}
        methods: dict[str, dict[str, Any]] = {method: {} for method in self._scores}
        left_out, reasons = {}, []
        for level, lowest in LEVELS.items():
            counted = usable & (ratings.score >= lowest)
            folds = [(f, rows) for f, rows in enumerate(self._rows) if counted[rows].any()]
            why = f"No held-out pair of two patients is rated {level.replace('_', ' ')}."
            why = LOPO if self._empty == LOPO else why
            if missing := len(self._rows) - len(folds):
                left_out[level] = {why: missing}
            if not folds:
                reasons.append(why)
            pairs = (rows[counted[rows]] for _, rows in folds)
            chance[level] = _median_curve(
                [chance_recall(others[ratings.a[i]], others[ratings.b[i]], longest) for i in pairs]
            )
            for method, scores in self._scores.items():
                ranks = (scores[f]["rating_ranks"][counted[rows]] for f, rows in folds)
                methods[method][level] = _median_curve([sparse_recall(r, longest) for r in ranks])
        return {
            "chance": with_reason(chance, reasons),
            "methods": {method: with_reason(own, reasons) for method, own in methods.items()},
            "left_out": left_out,
        }

    def _histograms(self, method: str) -> tuple[dict[str, Any], dict[str, Any]]:
        """The score levels' histograms of distance, and the Bhattacharyya distances of those."""
        folds: list[dict[int, Floats]] = []
        ranges, gaps = [], Counter[str]()
        for fold, rows in enumerate(self._rows):
            distances, scores = self._distances(method, fold), self._ratings.score[rows]
            if not len(rows) or not np.ptp(distances):
                gaps[CONSTANT if len(rows) else self._empty] += 1
                continue
            ranges.append(np.array([distances.min(), distances.max()]))
            bins = ((distances - distances.min()) / np.ptp(distances) * BINS).astype(np.int64)
            levels = {s: bins[scores == s].clip(max=BINS - 1) for s in SCORES if s in scores}
            folds.append({s: np.bincount(x, minlength=BINS) / len(x) for s, x in levels.items()})
        shares = {str(s): _median_curve([own[s] for own in folds if s in own]) for s in SCORES}
        absent = [f"No scored pair has the score {s}." for s in shares if shares[s] is None]
        reasons = absent if folds else list(gaps)
        histograms = {
            "shares": with_reason(shares, reasons),
            "range": _median_curve(ranges, digits=None),
            "left_out": dict(gaps),
            "folds": {str(s): sum(s in own for own in folds) for s in SCORES},
        }
        separation: dict[str, Any] = {}
        for low, high in combinations(SCORES, 2):
            name = f"{low}/{high}"
            found = [bhattacharyya(f[low], f[high]) for f in folds if low in f and high in f]
            # Disjoint folds stay in the median: they are the best separated.
            median = float(np.median(found)) if found else np.nan
            separation[name] = median if np.isfinite(median) else None
            if np.isinf(median):
                reasons = [*reasons, f"The histograms {name} do not overlap."]
            elif not found and folds and shares[str(low)] and shares[str(high)]:
                reasons = [*reasons, f"No fold has both of the scores {name}."]
        return with_reason(histograms, [] if folds else gaps), with_reason(separation, reasons)


def _median_curve(curves: list[Floats], digits: int | None = 6) -> list[float] | None:
    if not curves:
        return None
    median = np.median(curves, 0)
    result: list[float] = (median if digits is None else median.round(digits)).tolist()
    return result
