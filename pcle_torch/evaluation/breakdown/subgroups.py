"""The subgroups of `protocol.by`, and the part of a fold's scores that belongs to one."""

import re
from dataclasses import replace

import numpy as np

from pcle_torch.cohort.cohort import Cohort, Ratings
from pcle_torch.cohort.groups import EMPTY, group_names
from pcle_torch.cohort.problems import quoted
from pcle_torch.errors import InputError
from pcle_torch.evaluation.breakdown.recordings import PREFIX
from pcle_torch.evaluation.measures import Ints
from pcle_torch.evaluation.scoring import Scores, rated_within
from pcle_torch.evaluation.splits import Fold
from pcle_torch.settings.groups import ProtocolSettings

MOST_GROUPS = 50
_OF_CASES = re.compile(
    r"neighbours|distances|knn|svm(_mean|_max)?(_weighed)?|(chance_)?(average_)?precision"
    r"|concepts|unfamiliar|(each|chance):.*"
)
"""The scores with a row for each held-out case."""
_OF_RATINGS = ("rating_distances", "rating_ranks")


def subgroups(cohort: Cohort, protocol: ProtocolSettings) -> dict[str, dict[str, Ints]]:
    """By column and value, the rows of the cases."""
    found = {}
    for column in protocol.columns:
        names = np.array(group_names(cohort, column))
        values = sorted(set(names.tolist()), key=_in_reading_order)
        if len(values) > MOST_GROUPS:
            raise InputError(
                f"{cohort.table}: protocol.by takes at most {MOST_GROUPS} values of a column, and "
                f"{quoted(column)} has {len(values)}. Add a column of bands, such as 60–69."
            )
        found[column] = {value: np.flatnonzero(names == value) for value in values}
    return found


def _in_reading_order(name: str) -> tuple[bool, str, str]:
    """Site 2 comes before site 10."""
    return name == EMPTY, re.sub(r"\d+", lambda x: x[0].zfill(20), name.casefold()), name


def narrowed(fold: Fold, rows: Ints) -> Fold:
    return replace(fold, test=fold.test[np.isin(fold.test, rows)])


def scores_within(scores: Scores, fold: Fold, rows: Ints, ratings: Ratings) -> Scores:
    """The scores of the fold's cases among `rows`, of their recordings, and of their ratings."""
    cases = np.isin(fold.test, rows)
    rated = np.isin(rated_within(ratings, fold.test), rated_within(ratings, rows))
    found = {}
    for name, values in scores.items():
        if _OF_CASES.fullmatch(name):
            found[name] = values[cases]
        elif name.startswith(PREFIX):
            found[name] = values[np.isin(scores[f"{PREFIX}places"][:, 0], rows)]
        else:
            found[name] = values[rated] if name in _OF_RATINGS else values
    return found
