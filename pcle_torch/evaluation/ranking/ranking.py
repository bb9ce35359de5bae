"""Runs in order of one measure, with a test by patient between every two."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from difflib import get_close_matches
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pcle_torch.errors import InputError
from pcle_torch.evaluation.outcome import Evaluation
from pcle_torch.evaluation.ranking.mismatch import other_cases, other_folds
from pcle_torch.evaluation.ranking.runs import StoredRun, is_auc, runs_in
from pcle_torch.evaluation.statistics import paired
from pcle_torch.evaluation.statistics.figures import Figure, Resampling
from pcle_torch.pipeline.method import is_control

DEFAULT_MEASURES = ("svm_accuracy", "knn_accuracy", "spearman", "concept_auc")
LOWER_IS_BETTER = ("svm_brier", "svm_log_loss", "svm_calibration_error")
OF_THE_POSITIVE = ("sensitivity", "specificity", "ppv", "npv")
OTHER_FOLDS = "They have different folds."
MOST_ENTRIES = 200

Source = str | os.PathLike[str] | Evaluation


@dataclass(frozen=True)
class Entry:
    """A method of a run. Equal values share a rank; controls and undefined ones have none."""

    rank: int | None
    run: str
    method: str
    value: float | None
    interval: tuple[float, float] | None
    chance: float | None
    reason: str | None
    control: bool = False
    """It only checks another method, so it follows all of those."""


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns. `as_json` gives the content of ranking.json."""

    measure: str
    ranking: list[Entry]
    """The best first."""
    tests: dict[tuple[int, int], paired.Verdict]
    """For each two places in `ranking`, the earlier less the later. They are corrected together."""
    cases: int
    patients: int
    """Of the held-out cases; only the labelled ones count, if there are any."""
    simulated: bool
    warnings: list[str]

    def as_json(self) -> dict[str, Any]:
        tests = [
            {"a": a, "b": b, **asdict(verdict), "significant": verdict.significant}
            for (a, b), verdict in self.tests.items()
        ]
        return vars(self) | {"ranking": list(map(asdict, self.ranking)), "tests": tests}


def compare(
    runs: Source | Sequence[Source] | Mapping[str, Source],
    measure: str | None = None,
    methods: Sequence[str] | None = None,
) -> Comparison:
    """Rank evaluations, or the folders of evaluations and sweeps. A mapping gives them names.

    Each method of each run is an entry, unless `methods` names some. Runs on different cases or
    folds are refused.
    """
    stored = list(read_runs(runs))
    for other in stored[1:]:
        if difference := other_cases(stored[0], other) or other_folds(stored[0], other):
            raise InputError(f"{difference} Evaluate both with one cohort, protocol and seed.")
    return rank(stored, measure, [methods] if isinstance(methods, str) else methods)


def read_runs(runs: Source | Sequence[Source] | Mapping[str, Source]) -> Iterator[StoredRun]:
    if isinstance(runs, str | os.PathLike | Evaluation):
        runs = [runs]
    named = (
        list(runs.items())
        if isinstance(runs, Mapping)
        else [(f"run {n}" if isinstance(x, Evaluation) else str(x), x) for n, x in enumerate(runs)]
    )
    seen = set()
    for name, source in named:
        if isinstance(source, Evaluation):
            with TemporaryDirectory(prefix="pcle-") as scratch:
                source.save(scratch)
                yield StoredRun.read(name, Path(scratch))
            continue
        for part, folder in runs_in(Path(source).expanduser()).items():
            if folder.resolve() in seen:
                raise InputError(f"{folder} is given twice. Name each run once.")
            seen.add(folder.resolve())
            own = f"{name}, {part}" if part and named[1:] else part or name
            yield StoredRun.read(own, folder)


def rank(
    runs: Sequence[StoredRun], measure: str | None = None, methods: Sequence[str] | None = None
) -> Comparison:
    """`compare`, of runs on the same cases. Those whose folds differ are ranked, but not tested."""
    entrants = _entrants(runs, methods)
    measure = measure or _default_measure(entrants)
    if measure.removesuffix("_by_patient").endswith(OF_THE_POSITIVE):
        entrants = _with_one_positive(entrants)
    settings, truth = [run.metrics["settings"] for run in runs], runs[0].truth
    count = max(own["protocol"]["bootstrap"] for own in settings)
    resampling = Resampling.of(truth.patients, count, min(own["seed"] for own in settings))
    scored = [(run, name, run.figure(name, measure, resampling)) for run, name in entrants]
    _require_values(measure, scored)

    def loss(method: str, figure: Figure) -> tuple[bool, bool, float]:
        sign = 1 if measure in LOWER_IS_BETTER else -1
        return figure.value is None, is_control(method), round(sign * (figure.value or 0), 9)

    scored.sort(key=lambda each: loss(*each[1:]))
    losses = [loss(method, figure) for _, method, figure in scored]
    ranking = [
        Entry(
            None if x.value is None or is_control(method) else 1 + losses.index(loss(method, x)),
            *(run.name, method, x.value, x.interval, x.chance, x.reason, is_control(method)),
        )
        for run, method, x in scored
    ]
    splits = [(run.split(), run.split(further=is_auc(measure))) for run, *_ in scored]
    pairs = list(combinations(range(sum(entry.value is not None for entry in ranking)), 2))
    verdicts = [
        paired.compare(scored[a][2], scored[b][2])
        if splits[a] == splits[b]
        else paired.Verdict(reason=OTHER_FOLDS)
        for a, b in pairs
    ]
    counted = truth.patients[truth.labels >= 0] if (truth.labels >= 0).any() else truth.patients
    return Comparison(
        measure,
        ranking,
        dict(zip(pairs, paired.corrected(verdicts), strict=True)),
        len(counted),
        len(set(counted.tolist())),
        any(run.metrics["simulated"] for run in runs),
        _warnings(runs, measure),
    )


def _entrants(
    runs: Sequence[StoredRun], methods: Sequence[str] | None
) -> list[tuple[StoredRun, str]]:
    known = list(dict.fromkeys(method for run in runs for method in run.scored))
    if unknown := [method for method in methods or () if method not in known]:
        raise InputError(f"No run has the method {unknown[0]!r}. Choose from {', '.join(known)}.")
    found = [(run, x) for run in runs for x in run.scored if not methods or x in methods]
    if len(found) < 2:
        raise InputError("A comparison needs two runs, or two methods of one run. Name more.")
    if len(found) > MOST_ENTRIES:
        raise InputError(
            f"These runs' methods make {len(found)} entries, and at most {MOST_ENTRIES} are "
            "compared. Name fewer runs, or choose with --method."
        )
    return found


def _default_measure(entrants: list[tuple[StoredRun, str]]) -> str:
    """The first of those that most entries have."""
    values = [run.metrics["methods"][method] for run, method in entrants]
    return max(DEFAULT_MEASURES, key=lambda name: sum(x.get(name) is not None for x in values))


def _with_one_positive(entrants: list[tuple[StoredRun, str]]) -> list[tuple[StoredRun, str]]:
    """A run that names no diseased class takes that of the others."""
    named = {run.truth.positive: run.name for run, _ in entrants if run.truth.positive}
    if len(named) > 1:
        both = " and ".join(f"{label} in {name}" for label, name in named.items())
        raise InputError(f"data.positive is {both}. Name the class, as in svm_sensitivity:LABEL.")
    positive = next(iter(named), None)
    return [
        (replace(run, truth=replace(run.truth, positive=positive)), method)
        if positive in run.truth.classes
        else (run, method)
        for run, method in entrants
    ]


def _require_values(measure: str, scored: list[tuple[StoredRun, str, Figure]]) -> None:
    if any(figure.value is not None for *_, figure in scored):
        return
    known = {name for run, method, _ in scored for name in run.metrics["methods"][method]}
    if measure in known:
        raise InputError(f"{measure} is undefined in every run. {scored[0][2].reason}")
    close = get_close_matches(measure, sorted(known), 3, 0.4) or DEFAULT_MEASURES
    raise InputError(f"No run has the measure {measure!r}. Did you mean {' or '.join(close)}?")


def _warnings(runs: Sequence[StoredRun], measure: str) -> list[str]:
    found, further = [], [run.split(further=True) for run in runs if run.further]
    if difference := next(filter(None, (other_folds(runs[0], x) for x in runs[1:])), None):
        found.append(f"{difference} Runs on different folds are not tested against each other.")
    elif is_auc(measure) and any(own != further[0] for own in further):
        found.append("The further folds of the AUC depend on the seed. Give the runs one seed.")
    if old := [run.name for run in runs if "auc_folds" not in run.metrics["protocol"]]:
        found.append(
            f"Written before release 0.3: {', '.join(old)}. Intervals and AUCs are worked out "
            "again from the predictions, and can differ from those in metrics.json."
        )
    return found
