"""Search and classify probe-based confocal laser endomicroscopy videos.

The names exported here are the public API. Each loads on first use, so that importing the package
(and `pcle --help`) does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pcle_torch.version import __version__ as __version__

if TYPE_CHECKING:
    from pcle_torch.atlas.atlas import Atlas
    from pcle_torch.atlas.edits.adding import add
    from pcle_torch.atlas.edits.relabelling import relabel
    from pcle_torch.atlas.edits.removing import remove
    from pcle_torch.atlas.edits.sharing import share
    from pcle_torch.cli.presets import experiment
    from pcle_torch.cohort.cohort import Cohort
    from pcle_torch.cohort.drafting.draft import draft_cohort
    from pcle_torch.errors import InputError
    from pcle_torch.evaluation.protocol import evaluate
    from pcle_torch.evaluation.ranking.ranking import compare
    from pcle_torch.models.chi2 import chi2_distance
    from pcle_torch.models.estimators.fisher import FisherSemantics
    from pcle_torch.models.estimators.mvmme import MVMME
    from pcle_torch.models.estimators.vocabulary import Vocabulary
    from pcle_torch.nn.sift import DenseSIFT
    from pcle_torch.pipeline.cohort_data import CohortData
    from pcle_torch.pipeline.corpus.mosaics import make_mosaics
    from pcle_torch.report.study.ranking import write_ranking
    from pcle_torch.settings import Settings
    from pcle_torch.training.learning import MetricLearning

__all__ = [
    "MVMME",
    "Atlas",
    "Cohort",
    "CohortData",
    "DenseSIFT",
    "FisherSemantics",
    "InputError",
    "MetricLearning",
    "Settings",
    "Vocabulary",
    "add",
    "chi2_distance",
    "compare",
    "draft_cohort",
    "evaluate",
    "experiment",
    "make_mosaics",
    "relabel",
    "remove",
    "share",
    "write_ranking",
]

_MODULES = {
    "Atlas": "atlas.atlas",
    "Cohort": "cohort.cohort",
    "CohortData": "pipeline.cohort_data",
    "DenseSIFT": "nn.sift",
    "FisherSemantics": "models.estimators.fisher",
    "InputError": "errors",
    "MVMME": "models.estimators.mvmme",
    "MetricLearning": "training.learning",
    "Settings": "settings",
    "Vocabulary": "models.estimators.vocabulary",
    "add": "atlas.edits.adding",
    "relabel": "atlas.edits.relabelling",
    "remove": "atlas.edits.removing",
    "share": "atlas.edits.sharing",
    "chi2_distance": "models.chi2",
    "draft_cohort": "cohort.drafting.draft",
    "make_mosaics": "pipeline.corpus.mosaics",
    "evaluate": "evaluation.protocol",
    "compare": "evaluation.ranking.ranking",
    "write_ranking": "report.study.ranking",
    "experiment": "cli.presets",
}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module(f"{__name__}.nn")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
