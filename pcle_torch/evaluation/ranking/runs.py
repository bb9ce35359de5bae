"""A finished evaluation, as its folder has it. Those of release 0.2 have all that is needed."""

import csv
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from pcle_torch.cohort.cohort import match_label
from pcle_torch.errors import InputError
from pcle_torch.evaluation.breakdown.predictions import AUC_PREDICTIONS, RETRIEVAL
from pcle_torch.evaluation.scoring import Scores
from pcle_torch.evaluation.splits import Fold
from pcle_torch.evaluation.statistics.figures import Figure, Resampling, mean_figure
from pcle_torch.evaluation.summary import CLASSIFIERS, Repeats, Truth, class_figures
from pcle_torch.evaluation.trust import trust_figures
from pcle_torch.io.files import as_cell

Scored = dict[str, list[tuple[Fold, Scores]]]
NO_AUC = "Runs of release 0.2 or earlier have no AUC that holds under lopo. Evaluate it again."


@dataclass(frozen=True)
class StoredRun:
    name: str
    metrics: dict[str, Any]
    cases: dict[str, tuple[str, str]]
    """The held-out cases in the order of their ids, each with its patient and its label."""
    truth: Truth
    scored: Scored
    """By method. Folds count `cases`, and list no training cases."""
    further: Scored
    """The further folds of the AUC, if there are any."""

    @classmethod
    def read(cls, name: str, folder: Path) -> "StoredRun":
        file = folder / "metrics.json"
        try:
            metrics = json.loads(file.read_text(encoding="utf-8"))
            classes, settings = tuple(metrics["classes"]), metrics["settings"]
            named = metrics.get("positive", settings["data"]["positive"])
            has_further = metrics["protocol"].get("auc_folds")
            methods = list(metrics["methods"])
            rows = _rows(file := folder / "predictions.csv")
            cases = dict(sorted((x["id"], (x["patient"], x["label"])) for x in rows))
            codes = {"": -1} | {label: c for c, label in enumerate(classes)}
            truth = Truth(
                np.array([codes[label] for _, label in cases.values()]),
                np.unique([patient for patient, _ in cases.values()], return_inverse=True)[1],
                classes,
                named and match_label(named, classes),
            )
            scored = _scored(rows, list(cases), classes)
            count = len(methods) * len(cases) * metrics["protocol"]["repeats"]
            if list(scored) != methods or len(rows) != count:
                raise ValueError("its rows are not those of metrics.json")
            rows = _rows(file := folder / AUC_PREDICTIONS) if has_further else []
            return cls(name, metrics, cases, truth, scored, _scored(rows, list(cases), classes))
        except FileNotFoundError:
            raise InputError(f"{file}: no such file. Restore it, or evaluate again.") from None
        except (ValueError, KeyError, TypeError, AttributeError, csv.Error) as error:
            cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
            raise InputError(
                f"{file}: it is not as `pcle evaluate` writes it ({cause}). "
                "Restore it, or evaluate again."
            ) from None

    def split(self, *, further: bool = False) -> list[set[tuple[int, ...]]]:
        """For each repeat, the cases that were held out together. Folds' names do not count."""
        folds = next(iter(((further and self.further) or self.scored).values()))
        return [
            {tuple(fold.test.tolist()) for fold, _ in folds if fold.repeat == repeat}
            for repeat in sorted({fold.repeat for fold, _ in folds})
        ]

    def figure(self, method: str, measure: str, resampling: Resampling) -> Figure:
        """Worked out from the predictions where they allow it, so that it can be tested."""
        if is_auc(measure) and self.metrics["protocol"]["name"] == "lopo" and not self.further:
            return Figure(reason=self.metrics["undefined"][method].get(measure, NO_AUC))
        folds, scores = zip(*self.scored[method], strict=True)
        repeats = Repeats(folds, scores, self.truth, self.further.get(method, ()))
        neighbours = self.metrics["settings"]["classifier"]["neighbours"]
        found = class_figures(repeats, resampling, neighbours)
        figure = (found | trust_figures(repeats, resampling)).get(measure, Figure())
        classifier, _, kind = measure.partition("_")
        if kind == "balanced_accuracy" and figure.value is not None:
            right = [1.0 * (x.argmax(1) == repeats.labels) for x in repeats.weighed(classifier)]
            weights = 1 / np.bincount(repeats.labels)[repeats.labels]
            mean = mean_figure(right, repeats.patients, resampling, weights=weights)
            figure = replace(figure, evidence=mean.evidence)
        value, interval, chance, reason = (
            self.metrics[key][method].get(measure)
            for key in ("methods", "intervals", "chance", "undefined")
        )
        if figure.value is not None:
            return replace(figure, chance=chance)
        if value is None or is_auc(measure):
            return Figure(reason=reason or figure.reason or "The run does not have this measure.")
        return Figure(value, interval and tuple(interval), chance)


def is_auc(measure: str) -> bool:
    return measure.startswith(("knn_auc", "svm_auc"))


def _rows(file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8-sig", errors="replace", newline="") as lines:
        rows = csv.DictReader(lines, restval="")
        return [{key: _as_text(cell) for key, cell in row.items()} for row in rows]


def _as_text(cell: str) -> str:
    """Without the apostrophe that kept a spreadsheet from running it."""
    return cell[1:] if as_cell(cell[1:]) == cell else cell


def _scored(rows: list[dict[str, str]], ids: list[str], classes: Sequence[str]) -> Scored:
    codes = {label: code for code, label in enumerate(classes)}
    places = {name: place for place, name in enumerate(ids)}
    folds: dict[tuple[str, int, str], list[dict[str, str]]] = {}
    for row in sorted(rows, key=lambda row: row["id"]):
        folds.setdefault((row["method"], int(row["repeat"]), row["fold"]), []).append(row)
    found: Scored = {row["method"]: [] for row in rows}
    for (method, repeat, name), own in sorted(folds.items()):
        fold = Fold(repeat, name, np.arange(0), np.array([places[row["id"]] for row in own]))
        scores = {x: np.array([float(row.get(x) or "nan") for row in own]) for x in RETRIEVAL}
        for key in filter(own[0].__getitem__, CLASSIFIERS):
            scores[key] = np.array([[float(row[f"{key}:{x}"]) for x in classes] for row in own])
            # The class that was called is not always the most probable one.
            scores[f"{key}_weighed"] = np.eye(len(classes))[[codes[row[key]] for row in own]]
        found[method].append((fold, scores))
    return found


def job_name(cells: Mapping[str, object]) -> str:
    """From the cells that start its rows in sweep.csv: `job`, and the keys that vary."""
    job = cells.get("job")
    values = " ".join(f"{key}={value}" for key, value in cells.items() if key != "job")
    return f"job {job} ({values})" if values else f"job {job}"


def runs_in(path: Path) -> dict[str, Path]:
    """By name, the evaluation in a folder, or those of the sweep in it, whichever is newer."""
    if path.name in ("metrics.json", "predictions.csv", "sweep.csv") and path.is_file():
        newest, path = path, path.parent
    elif not path.is_dir():
        raise InputError(f"{path}: there is no such folder. Name the output of `pcle evaluate`.")
    else:
        files = filter(Path.is_file, (path / "metrics.json", path / "sweep.csv"))
        newest = max(files, key=lambda file: file.stat().st_mtime, default=path)
    if newest.name in ("metrics.json", "predictions.csv"):
        return {"": path}
    # A folder can also hold the later jobs of an earlier, longer sweep.
    jobs = dict(_jobs(newest)) if newest.is_file() else {}
    if jobs and all((folder / "metrics.json").is_file() for folder in jobs.values()):
        return jobs
    if found := {x.parent.name: x.parent for x in sorted(path.glob("[!.]*/metrics.json"))}:
        return found
    raise InputError(f"{path}: it holds no evaluation. Name the output of `pcle evaluate`.")


def _jobs(table: Path) -> Iterator[tuple[str, Path]]:
    for row in _rows(table):
        if job := row.get("job"):
            keys = takewhile(lambda key: key not in ("data", "method"), row)
            yield job_name({key: row[key] for key in keys}), table.parent / job
