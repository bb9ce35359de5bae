"""Measures that are a mean over held-out cases: fine-level accuracy, and finding histology.

Each is a pair of (n,) arrays in a fold's scores, `each:NAME` and `chance:NAME`, NaN where a case
cannot be judged.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from pcle_torch.cohort.cohort import Case
from pcle_torch.evaluation.measures import mean_over_repeats
from pcle_torch.evaluation.scoring import Scores
from pcle_torch.evaluation.splits import Fold
from pcle_torch.evaluation.statistics.figures import Figure, Resampling, mean_figure
from pcle_torch.evaluation.summary import Repeats
from pcle_torch.models.search import pairwise
from pcle_torch.models.tuning import cross_modal_distance
from pcle_torch.pipeline.codes import fine_codes, fine_matrix, label_codes
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.methods import Method
from pcle_torch.pipeline.steps.classifier import Classifier


def _measure(name: str, values: Tensor, chance: Tensor, known: Tensor) -> Scores:
    both = (torch.where(known, own.double(), torch.nan).numpy() for own in (values, chance))
    return dict(zip((f"each:{name}", f"chance:{name}"), both, strict=True))


def score_fine(method: Method, run: Run, fold: Fold) -> Scores:
    """Whether an SVM on the method's signature names a case's class and all its fine labels."""
    cases = run.corpus.cases
    codes = fine_codes(cases)
    truth = codes[fold.test]
    shares = run.output(Classifier(method.signature, method.distance, "fine"))[fold.test]
    learned = codes[fold.train].unique()
    called = learned[learned >= 0][shares.argmax(1).cpu()]
    known = (truth >= 0) & fine_matrix(cases)[fold.test].any(1)
    commonest = codes[codes >= 0].bincount().argmax()
    return _measure("fine_accuracy", called == truth, truth == commonest, known)


def score_histology(
    mosaics: Tensor,
    own: Tensor,
    cases: Sequence[Case],
    gallery: Tensor,
    others: Sequence[Case],
    k: int,
) -> Scores:
    """Embedded `mosaics` (n,c) search the `gallery` (m,c) of other patients' histology.

    `own` (n,c) is their own histology. Rows without histology are NaN in both.
    """
    held = gallery[:, 0].isfinite().nonzero()[:, 0]
    if not len(held):
        return {}
    everyone, distance = [*cases, *(others[row] for row in held)], cross_modal_distance(mosaics)
    distances = pairwise(mosaics, gallery[held], distance).cpu()
    top = distances.argsort(stable=True)[:, :k]
    classes = sorted({case.label for case in everyone if case.label})
    labels, theirs = label_codes(everyone, classes).split([len(cases), len(held)])
    fine, their_fine = fine_matrix(everyone).float().split([len(cases), len(held)])
    same = labels[:, None] == theirs
    scores: Scores = {}
    for name, hits, known in (
        ("histology_precision", same.double(), labels >= 0),
        ("histology_fine_precision", (same & (fine @ their_fine.T > 0)).double(), fine.any(1)),
    ):
        scores |= _measure(f"{name}_at_{k}", hits.gather(1, top).mean(1), hits.mean(1), known)
    to_own = torch.cat(
        [
            pairwise(a[None], b.nan_to_num()[None], distance)
            for a, b in zip(mosaics, own, strict=True)
        ]
    ).cpu()
    wins = ((distances > to_own).double() + (distances == to_own) / 2).mean(1)
    paired = own[:, 0].isfinite().cpu()
    return scores | _measure("own_histology_auc", wins, torch.full_like(wins, 0.5), paired)


def per_case_figures(repeats: Repeats, resampling: Resampling) -> dict[str, Figure]:
    """Pooled within a repeat, then averaged over repeats."""
    names = dict.fromkeys(
        key[5:] for own in repeats.scores for key in own if key.startswith("each:")
    )
    reason = "No held-out case has the labels or the histology that it needs."
    figures, patients = {}, resampling.patients[resampling.held_out]
    for name in names:
        chance = mean_over_repeats(repeats.joined(f"chance:{name}"), resampling.weights[:1])[0]
        values = repeats.joined(f"each:{name}")
        figures[name] = mean_figure(values, patients, resampling, float(chance), reason)
    return figures
