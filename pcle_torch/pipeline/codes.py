"""Cases' labels, patients and concepts as tensors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pcle_torch.cohort.cohort import Case


def label_codes(cases: Sequence[Case], classes: Sequence[str]) -> Tensor:
    """(n,) each case's place in `classes`, or -1 where it has no label."""
    codes = {label: code for code, label in enumerate(classes)}
    return torch.tensor(
        [-1 if c.label is None else codes[c.label] for c in cases], dtype=torch.int64
    )


def patient_codes(cases: Sequence[Case]) -> Tensor:
    """(n,) a number from 0 for each patient, in the order of their ids."""
    return torch.from_numpy(np.unique([case.patient for case in cases], return_inverse=True)[1])


def concept_codes(cases: Sequence[Case], concepts: Sequence[str]) -> Tensor:
    """(n,C) 1 where a concept is present, 0 where it is absent, and -1 where that is unknown."""
    codes = [[int(case.concepts.get(name, -1)) for name in concepts] for case in cases]
    return torch.tensor(codes, dtype=torch.int64).view(len(cases), len(concepts))


def fine_codes(cases: Sequence[Case]) -> Tensor:
    """(n,) a number for each class with each set of fine labels, or -1 where there is no class."""
    keys = [case.label and (case.label, *sorted(case.fine_labels)) for case in cases]
    codes = {key: code for code, key in enumerate(sorted({key for key in keys if key}))}
    return torch.tensor([codes[key] if key else -1 for key in keys], dtype=torch.int64)


def fine_matrix(cases: Sequence[Case]) -> Tensor:
    """(n,F) whether each case has each of the fine labels in use."""
    names = sorted({name for case in cases for name in case.fine_labels})
    rows = [[name in case.fine_labels for name in names] for case in cases]
    return torch.tensor(rows, dtype=torch.bool).view(len(cases), len(names))
