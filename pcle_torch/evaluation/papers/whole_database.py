"""André et al.'s results on the whole database: all ratings, for distances that use none."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pcle_torch.cohort.cohort import Cohort
from pcle_torch.evaluation.ratings import NO_TABLE, RatingResults
from pcle_torch.evaluation.scoring import Scores, score_pairs
from pcle_torch.evaluation.splits import Fold
from pcle_torch.evaluation.statistics.figures import Resampling
from pcle_torch.pipeline.catalogue import all_methods
from pcle_torch.pipeline.codes import patient_codes
from pcle_torch.pipeline.graph import Run, Step
from pcle_torch.pipeline.intake import steps_under
from pcle_torch.pipeline.steps.end_to_end import EndToEnd
from pcle_torch.pipeline.steps.fused import Fused
from pcle_torch.pipeline.steps.learned_distance import LinearMetric, WordWeights
from pcle_torch.pipeline.views.classical import sift_views
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.settings import Settings

NO_METHOD = "Every method learns or chooses its distance. Add one that does not, such as haralick."


def score_whole(store: DescriptorStore, cohort: Cohort, names: Iterable[str]) -> dict[str, Scores]:
    """Fit on all cases those of the methods that cannot learn from ratings, and score every one."""
    ratings, patients = cohort.ratings, patient_codes(cohort.cases).numpy()
    if not len(ratings):
        return {}
    run = Run.fitting(store, cohort, range(len(cohort)))
    methods = all_methods(run.settings)
    return {
        name: score_pairs(run.output(own.signature), patients, ratings.a, ratings.b, own.distance)
        for name in names
        if not _learns((own := methods[name]).signature, run)
    }


def _learns(signature: Step, run: Run) -> bool:
    steps = [step for step, _ in steps_under(signature, run.corpus.form)]
    chosen = sift_views(run.settings) if run.settings.sift.radii == "auto" else []
    return any(
        isinstance(step, WordWeights | LinearMetric | EndToEnd | Fused)
        or any(view in chosen for view in step.views())
        for step in steps
    )


def whole_metrics(
    cohort: Cohort, scores: Mapping[str, Scores], settings: Settings
) -> dict[str, Any]:
    """`whole_database` in metrics.json, whose keys have the shapes of those for the folds."""
    if not scores:
        return {"methods": {}, "reason": NO_METHOD if len(cohort.ratings) else NO_TABLE}
    rows, patients = np.arange(len(cohort)), patient_codes(cohort.cases).numpy()
    results = RatingResults(
        cohort.ratings,
        [Fold(0, "all", rows, rows)],
        {method: [own] for method, own in scores.items()},
        Resampling.of(patients, settings.protocol.bootstrap, settings.seed),
    )

    def table(part: str) -> dict[str, dict[str, Any]]:
        return {
            method: {
                name: value
                for name, figure in own.items()
                if (value := getattr(figure, part)) is not None or part == "value"
            }
            for method, own in results.figures.items()
        }

    return {
        "cases": len(cohort),
        "ratings": len(cohort.ratings),
        "methods": table("value"),
        "intervals": table("interval"),
        "undefined": table("reason"),
        **results.metrics(),
    }
