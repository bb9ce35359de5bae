"""Folds by patient. They depend on the cohort, the protocol and the seed, and on nothing else."""

import warnings
from dataclasses import dataclass
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold

from pcle_torch.cohort.cohort import Cohort
from pcle_torch.cohort.groups import EMPTY, group_names
from pcle_torch.errors import InputError, listing
from pcle_torch.evaluation.measures import Ints
from pcle_torch.pipeline.codes import label_codes, patient_codes
from pcle_torch.settings import Settings, is_reducible
from pcle_torch.settings.groups import ProtocolSettings

TRAINING_ONLY = ("train", "training")
"""Values of the `fold` column that are never held out."""

AUC_PARTS = 5
AUC_PATIENTS = 4  # two to hold out, and two to learn from


@dataclass(frozen=True)
class Fold:
    repeat: int
    name: str
    train: Ints
    test: Ints

    @property
    def folder(self) -> str:
        """A name for its logs that any file system takes."""
        name = f"fold_{quote(self.name, safe='')}"
        return f"{name}_repeat_{self.repeat}" if self.repeat else name


def protocol_name(cohort: Cohort, protocol: ProtocolSettings) -> str:
    if protocol.name != "auto":
        return protocol.name
    return "given" if any(case.fold is not None for case in cohort.cases) else "kfold"


def idle_keys(cohort: Cohort, settings: Settings) -> list[str]:
    """A warning for each key of `protocol` that is set, but can change nothing."""
    protocol, name = settings.protocol, protocol_name(cohort, settings.protocol)
    if settings.atlas:
        keys, why = (
            ["name", "folds", "repeats", "whole_database"],
            "atlas= scores the whole cohort once",
        )
    elif name == "kfold":
        keys, why = [], ""
    else:
        keys = ["folds", "repeats"]
        why = f"protocol={name} has only one set of folds. For random ones, use protocol=kfold"
    return [
        f"protocol.{key}={getattr(protocol, key)} is not used, since {why}."
        for key in keys
        if getattr(protocol, key) != getattr(ProtocolSettings(), key)
        and not is_reducible(settings, f"protocol.{key}")
    ]


def make_folds(cohort: Cohort, protocol: ProtocolSettings, seed: int) -> list[Fold]:
    patients = patient_codes(cohort.cases).numpy()
    count = int(patients.max()) + 1
    name = protocol_name(cohort, protocol)
    if count < 2:
        raise InputError(
            f"{cohort.table}: there is one patient. Cross-validation needs two or more."
        )
    if name == "lopo":
        return _held_out_in_turn(np.array([case.patient for case in cohort.cases]))
    if name == "loso":
        return _by_site(cohort, protocol.columns[0])
    if name == "given":
        return _given(cohort)
    if count < protocol.folds:
        raise InputError(
            f"{cohort.table}: {count} patients cannot fill {protocol.folds} folds. "
            f"Use protocol.folds={count} or fewer, or protocol=lopo."
        )
    labels = label_codes(cohort.cases, cohort.classes).numpy()
    return [
        fold
        for repeat in range(protocol.repeats)
        for fold in _held_out_in_turn(
            stratified_parts(patients, labels, protocol.folds, [seed, repeat]), repeat
        )
    ]


def stratified_parts(patients: Ints, labels: Ints, parts: int, seed: list[int]) -> Ints:
    """(n,) each case's part: patients stay whole, classes are spread, and no part is empty."""
    shuffled = np.random.default_rng(seed).permutation(patients.max() + 1)[patients]
    part: Ints = shuffled % parts
    if np.unique(labels, return_counts=True)[1].max() < parts:
        return part  # too few of every class to spread any
    # scikit-learn places the most lopsided patients first and takes equals in the order of their
    # codes, so the shuffled codes are what makes repeats differ.
    spread = np.empty_like(part)
    with warnings.catch_warnings(action="ignore"):  # a rare class cannot be in every part
        for number, (_, test) in enumerate(
            StratifiedGroupKFold(parts).split(labels, labels, shuffled)
        ):
            spread[test] = number
    return spread if len(np.unique(spread)) == parts else part


def _held_out_in_turn(parts: NDArray[np.generic], repeat: int = 0) -> list[Fold]:
    return [
        Fold(repeat, str(part), np.flatnonzero(parts != part), np.flatnonzero(parts == part))
        for part in np.unique(parts)
    ]


def _by_site(cohort: Cohort, column: str) -> list[Fold]:
    sites = group_names(cohort, column)
    start = f"{cohort.table}: protocol=loso holds out each value of {column!r}, but"
    found: dict[str, set[str]] = {}
    for case, site in zip(cohort.cases, sites, strict=True):
        found.setdefault(case.patient, set()).update(site.split(" | "))
    if blank := [case.id for case, x in zip(cohort.cases, sites, strict=True) if x == EMPTY]:
        raise InputError(f"{start} it is empty for {listing(blank, ', ', 3)}. Fill it in.")
    if both := [f"{name} ({', '.join(sorted(x))})" for name, x in found.items() if len(x) > 1]:
        raise InputError(
            f"{start} these patients have several, and would be on both sides of a split: "
            f"{listing(both, ', ', 3)}. Give all of a patient's cases one value."
        )
    if len(set(sites)) < 2:
        raise InputError(f"{start} there is only {sites[0]!r}. Use protocol=kfold.")
    return _held_out_in_turn(np.array(sites))


def _given(cohort: Cohort) -> list[Fold]:
    if blank := [case.id for case in cohort.cases if case.fold is None]:
        raise InputError(
            f"{cohort.table}: the `fold` column is missing or empty for {listing(blank, ', ', 3)}. "
            "Fill it in (`train` is never held out), or use protocol=kfold."
        )
    folds = _held_out_in_turn(np.array([case.fold for case in cohort.cases]))
    if len(folds) < 2 or all(fold.name.casefold() in TRAINING_ONLY for fold in folds):
        raise InputError(
            f"{cohort.table}: the `fold` column leaves nothing to train on or nothing to test. "
            "Give at least two folds, or use protocol=kfold."
        )
    return [fold for fold in folds if fold.name.casefold() not in TRAINING_ONLY]


def auc_folds(folds: list[Fold], patients: Ints, labels: Ints, seed: int) -> list[Fold]:
    """About five folds of several patients and classes; none if most of `folds` have several.

    An AUC pairs only cases that one model scored, and a lone patient has no other to pair with.
    """
    count = len(np.unique(patients))
    alone = sum(len(np.unique(patients[fold.test])) == 1 for fold in folds)
    if 2 * alone <= len(folds) or count < AUC_PATIENTS:
        return []
    sizes = [len(np.unique(patients[labels == c])) for c in np.unique(labels[labels >= 0])]
    parts = max(2, min(AUC_PARTS, count // 2, *sizes))
    found: dict[bytes, Fold] = {}
    for draw in range(-(-AUC_PARTS // parts)):
        part = stratified_parts(patients, labels, parts, [seed, draw])
        for number in range(parts):
            train, test = np.flatnonzero(part != number), np.flatnonzero(part == number)
            if len(set(labels[train].tolist()) - {-1}) >= min(2, len(sizes)):
                found.setdefault(test.tobytes(), Fold(0, f"auc_{len(found)}", train, test))
    return list(found.values())
