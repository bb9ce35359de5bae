"""The step that measures how far parts of a case stray from its class, in unseen patients."""

import torch
from torch import Tensor

from pcle_torch.errors import InputError
from pcle_torch.models.classifier import CALIBRATION_FOLDS
from pcle_torch.models.decision import weighed
from pcle_torch.models.disagreement import Disagreement
from pcle_torch.models.tuning import deal_patients
from pcle_torch.pipeline.graph import FIELD, Run, State, Step, Training
from pcle_torch.pipeline.parts.cutting import pieces_of
from pcle_torch.pipeline.parts.part import Part
from pcle_torch.pipeline.steps.classifier import Classifier

MOST_TRAINING = 1000  # cases that an inner fold's classifier learns from
MOST_HELD = 30  # cases of each class that are cut in an inner fold
SIZES = 1, 1 / 3  # of the parts, in usual fields
MOST_PARTS = 2  # of each size, from one case


class Straying(Step):
    """Keeps the state of a `Disagreement`, and passes on the classifier's output."""

    def __init__(self, classifier: Classifier) -> None:
        self.classifier, self.inputs = classifier, (classifier,)
        self.name = f"straying({classifier.name})"

    def fit(self, training: Training) -> State:
        generator = torch.Generator().manual_seed(training.settings.seed)
        labels, patients = training.labels.cpu(), training.patients.cpu()
        known = (labels >= 0).nonzero()[:, 0]
        # The classifier's own folds, for which its features have been refitted already.
        folds = deal_patients(labels[known], patients[known], CALIBRATION_FOLDS, generator)
        order = torch.randperm(len(known), generator=generator)
        known, folds = known[order], folds[order]
        area = float(training.state(FIELD)["area"])
        shares = [torch.empty(0, len(training.classes))]
        areas, owners = list[int](), list[int]()
        for fold in folds.unique():
            train, held = known[folds != fold][:MOST_TRAINING], known[folds == fold]
            if len(labels[train].unique()) < len(labels[known].unique()):
                continue
            try:
                run = self.classifier.without_others(training, train.sort().values)
            except InputError:  # too little is left to learn from
                continue
            cases = [held[labels[held] == label][:MOST_HELD] for label in labels[held].unique()]
            rows = {training.row_in_run(case): case for case in torch.cat(cases).tolist()}
            parts = [part for row in rows for part in _drawn(run, row, area, generator)]
            of_parts, parts = run.described(parts, self.classifier)
            if parts:
                own = weighed(of_parts.output(self.classifier), training.state(self.classifier))
                shares.append(own.float().cpu())
                areas += [part.area for part in parts]
                owners += [rows[part.row] for part in parts]
        found = torch.cat(shares), torch.tensor(areas), labels[owners], patients[owners]
        return Disagreement().fit(*found).state()

    def transform(self, state: State, run: Run) -> Tensor:
        return run.output(self.classifier)


def _drawn(run: Run, row: int, area: float, generator: torch.Generator) -> list[Part]:
    """A few parts of a case, of each size."""
    found = []
    for parts in pieces_of(run.corpus, row, [area * size for size in SIZES]):
        found += [parts[i] for i in torch.randperm(len(parts), generator=generator)[:MOST_PARTS]]
    return found
