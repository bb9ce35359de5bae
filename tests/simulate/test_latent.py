"""The hidden truth has the paper's frequencies, and only the concepts depend on the class."""

from dataclasses import astuple

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score

from pcle_torch.simulate.cohort import draw_cases
from pcle_torch.simulate.latent import CONCEPTS, LABELS


@pytest.fixture(scope="module")
def cases():
    return draw_cases(900, np.random.default_rng(0))


def held_out(features, cases, scoring):
    labels = [LABELS[case.fine_label] for case in cases]
    patients = [case.patient for case in cases]
    return cross_val_score(
        LogisticRegression(), features, labels, groups=patients, cv=GroupKFold(3), scoring=scoring
    ).mean()


def test_concepts_have_the_frequencies_of_andre_2012(cases):
    shares = [np.mean([case.latent[name] > 0.5 for case in cases]) for name in CONCEPTS]
    assert shares == pytest.approx([0.47, 0.64, 0.48, 0.72, 0.48, 0.64, 0.27, 0.19], abs=0.035)


def test_classes_overlap_even_with_the_concepts_known(cases):
    assert 0.85 < held_out([list(case.latent.values()) for case in cases], cases, "accuracy") < 0.97


def test_traits_say_nothing_of_the_class(cases):
    auc = held_out([astuple(case.traits) for case in cases], cases, "roc_auc")
    assert auc == pytest.approx(0.5, abs=0.06)
