"""Keeping a new atlas from dropping the cases that were added to the one that it replaces."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from pcle_torch.atlas import store
from pcle_torch.atlas.index import Holding
from pcle_torch.cohort.cells import folded
from pcle_torch.cohort.cohort import Cohort
from pcle_torch.errors import InputError, listing


def foresee_loss(folder: Path, cohort: Cohort) -> None:
    """Refuse before any recording is read, where a cohort lacks an added case's whole patient."""
    patients = {folded(case.patient) for case in cohort.cases}
    _refuse(folder, lambda patient, _: folded(patient) in patients)


def refuse_loss(folder: Path, holdings: list[Holding]) -> None:
    """Refuse unless a new atlas with these holdings has every added case's recordings."""
    digests = {digest for holding in holdings for digest in holding.digests}
    _refuse(folder, lambda _, holding: digests.issuperset(holding.digests))


def stored_holdings(folder: Path) -> list[Holding]:
    return [holding for _, holding in _stored(folder)]


def _stored(folder: Path) -> list[tuple[dict[str, Any], Holding]]:
    with store.reading(folder):
        manifest = store.read_snapshot(folder, torch.device("cpu"))[0]
        return [(case, Holding(**case["holding"])) for case in manifest["cases"]]


def _refuse(folder: Path, is_kept: Callable[[str, Holding], bool]) -> None:
    try:
        cases = _stored(folder)
    except InputError:  # no atlas, or a damaged one
        return
    if lost := [case["id"] for case, x in cases if x.added and not is_kept(case["patient"], x)]:
        raise InputError(
            f"{folder} holds cases from `pcle add` that this training lacks: "
            f"{listing(lost, ', ', 5)}. Put their rows in the cohort's table, or train into "
            "another folder with output=DIR. That atlas was left as it is."
        )
