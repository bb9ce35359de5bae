"""Multiple-instance learning, on clouds of points whose instances' classes are known."""

import numpy as np
import pytest
import torch

from pcle_torch.errors import InputError
from pcle_torch.models import classifier
from pcle_torch.models.classifier import KernelSVM
from pcle_torch.models.max_pooling import witnesses
from pcle_torch.models.max_pooling.calibration import allowances
from pcle_torch.models.max_pooling.svm import MaxPooledSVM


def bags(cases, length, sick, gap=5.0, seed=0, classes=2):
    """Class 1 has `sick` instances that lie `gap` apart. Class 2 differs in all of its own."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(cases) % classes
    points = torch.randn(cases, length, 6, generator=generator)
    points += 0.4 * torch.randn(cases, 1, 6, generator=generator)
    lesion = (labels == 1)[:, None] & (torch.arange(length) < sick)
    points[..., 0] += gap * lesion
    points[..., 1] += gap * (labels == 2)[:, None]
    owners = torch.arange(cases).repeat_interleave(length)
    return points.flatten(0, 1), owners, labels, lesion.flatten()


def fitted(points, owners, labels, _=None, classes=2, **options):
    patients = torch.arange(len(labels))
    return MaxPooledSVM("euclidean").fit(points, owners, labels, classes, patients, [1], **options)


def predicted(model, points, owners, labels, _=None):
    return model.predict_proba(points, owners, len(labels))


def accuracy(shares, labels):
    return (shares.argmax(1) == labels).float().mean()


def test_it_finds_a_lesion_that_the_average_hides(device):
    points, owners, labels, _ = bags(30, 10, 1)
    new, their, truth, lesion = bags(200, 10, 1, seed=1)
    model = fitted(points.to(device), owners.to(device), labels.to(device))
    model = MaxPooledSVM("euclidean").load_state(model.state())
    assert accuracy(predicted(model, new.to(device), their, truth).cpu(), truth) > 0.92
    mean = KernelSVM("euclidean").fit(points.view(30, 10, 6).mean(1), labels, 2, torch.arange(30))
    assert accuracy(mean.predict_proba(new.view(200, 10, 6).mean(1)), truth) < 0.75
    called = model.predict_proba(new.to(device), torch.arange(2000), 2000).argmax(1).cpu() == 1
    assert called[lesion].float().mean() > 0.95
    assert called[~lesion].float().mean() < 0.07


def test_a_case_follows_the_formula():
    model = fitted(*bags(20, 6, 2))
    points, own = bags(2, 4, 1, seed=1)[0], model.calibration_
    alone = model.predict_proba(points.double(), torch.arange(8), 8)[:, 1].logit()
    together = model.predict_proba(points.double(), torch.arange(8) // 4, 2)[:, 1].logit()
    assert own.allowance[2] > 0
    assert torch.allclose(together, alone.view(2, 4).amax(1) - own.slope * own.allowance[2])


@pytest.mark.parametrize("length", [1, 8])
def test_a_long_negative_case_is_no_more_positive(length):
    """Also where training never saw a long one."""
    model = fitted(*bags(60, length, 2, gap=3.0))
    short, long = (predicted(model, *bags(150, n, 0, seed=n))[:, 1] for n in (length, 200))
    assert long.mean() < short.mean() + 0.05
    points, owners, *_ = bags(150, 200, 0, seed=200)
    alone = model.predict_proba(points, torch.arange(len(owners)), len(owners))[:, 1]
    assert alone.view(150, 200).amax(1).mean() > short.mean() + 0.25  # what a plain maximum does


def test_the_allowance_is_the_expected_maximum():
    values = np.random.default_rng(0).exponential(size=500)
    draws = np.random.default_rng(1).choice(values, (20_000, 16))
    found = allowances(torch.from_numpy(values)) / (1 + 500**-0.5)
    assert found[0] == pytest.approx(0, abs=1e-9)
    assert found[4] == pytest.approx(draws.max(1).mean() - values.mean(), abs=0.03)
    assert found[-1] >= values.max() - values.mean() - 1e-9
    few = allowances(torch.tensor([-1.0, 1.0] * 2).double())
    assert few[10] == pytest.approx(1.5 * 3.25, abs=0.05)  # the greatest of 1,024 normal draws


@pytest.mark.parametrize("gap", [0.0, 3.0])
def test_it_is_as_sure_as_it_is_right(gap):
    new = bags(600, 8, 2, gap, seed=9)
    shares = torch.cat([predicted(fitted(*bags(60, 8, 2, gap, s)), *new) for s in range(3)])
    assert abs(shares.amax(1).mean() - accuracy(shares, new[2].repeat(3))) < 0.07


def test_features_that_learned_the_labels_are_fitted_again():
    points, owners, labels, _ = bags(30, 4, 0)

    def refit(rows):
        """Cases that were not learned from lie on a side that says nothing of their class."""
        sides = torch.where(torch.isin(owners, rows), labels[owners], owners // 2 % 2)
        return points + 6 * sides[:, None]

    learned = refit(torch.arange(30))
    assert predicted(fitted(learned, owners, labels), learned, owners, labels).amax(1).mean() > 0.9
    honest = fitted(learned, owners, labels, refit=refit)
    assert predicted(honest, learned, owners, labels).amax(1).mean() < 0.75


def test_the_other_classes_are_told_apart():
    model, new = fitted(*bags(36, 8, 2, classes=3), classes=4), bags(90, 8, 2, seed=1, classes=3)
    shares = predicted(model, *new)
    assert accuracy(shares, new[2]) > 0.92
    assert shares.amax(1).mean() > 0.8
    assert torch.allclose(shares.sum(1), torch.ones(90))
    assert not shares[:, 3].any()


def test_a_positive_class_that_training_lacks_gets_nothing():
    points, owners, labels, _ = bags(12, 3, 3)
    shares = predicted(fitted(points, owners, 2 * labels, classes=3), points, owners, labels)
    assert shares.argmax(1).equal(2 * labels)
    assert not shares[:, 1].any()
    assert torch.allclose(shares.sum(1), torch.ones(12))


def test_single_instances_are_called_as_by_the_plain_svm():
    points, owners, labels, _ = bags(40, 1, 1, gap=2.0)
    new = bags(300, 1, 1, gap=2.0, seed=1)
    plain = KernelSVM("euclidean").fit(points, labels, 2, owners).predict_proba(new[0])
    shares = predicted(fitted(points, owners, labels), *new)
    assert shares.argmax(1).equal(plain.argmax(1))
    assert torch.allclose(shares, plain, atol=0.03)


def test_two_patients_are_enough():
    own = bags(2, 5, 5)
    assert predicted(fitted(*own), *own).argmax(1).tolist() == [0, 1]


def test_no_kernel_outgrows_the_sample(monkeypatch):
    sizes, solve = [], classifier._solve
    monkeypatch.setattr(classifier, "_solve", lambda *x: sizes.append(len(x[0])) or solve(*x))
    monkeypatch.setattr(witnesses, "MOST_INSTANCES", 400)
    model, new = fitted(*bags(200, 50, 10)), bags(100, 50, 10, seed=1)
    assert 100 < max(sizes) <= 400
    assert accuracy(predicted(model, *new), new[2]) > 0.92


def test_the_sample_has_every_class_and_enough_of_each_case(monkeypatch):
    monkeypatch.setattr(witnesses, "MOST_INSTANCES", 64)
    labels, owners = (torch.arange(100) == 77).long(), torch.arange(4000) // 40
    cases, counts = owners[witnesses.sample(owners, labels, torch.Generator())].unique(
        return_counts=True
    )
    assert 77 in cases
    assert counts.tolist() == [16] * 4


@pytest.mark.parametrize(
    ("owners", "positive", "message"),
    [([0, 0, 0], [1], "an instance that it owns"), ([0, 1, 1], [0, 1], "and not all")],
)
def test_bad_input_is_refused(owners, positive, message):
    two = torch.arange(2)
    with pytest.raises(InputError, match=message):
        MaxPooledSVM().fit(torch.rand(3, 2), torch.tensor(owners), two, 2, two, positive)
