import numpy as np
import pytest
import torch
from sklearn.svm import SVC

from pcle_torch import FisherSemantics, InputError
from pcle_torch.models.semantics import concept_margins, fisher_weights, fit_concept_svms
from tests.support import check_follows_device

ROWS = np.array([[0.8, 0.2, 0], [0.6, 0.4, 0], [0.3, 0.7, 0], [0.1, 0.9, 0]])


def test_the_worked_example():
    model = FisherSemantics(epsilon=0).fit(ROWS, [1, 1, 0, 0])
    np.testing.assert_allclose(model.weights_, [[25, -25, 0]])
    np.testing.assert_allclose(model.transform(ROWS)[:, 0], [15, 5, -10, -20])
    assert FisherSemantics().fit(ROWS, [1, 1, 0, 0]).weights_[0, 0] == pytest.approx(24.834437)


def test_matches_a_loop_that_leaves_unknowns_out(device):
    rng = np.random.default_rng(0)
    rows, known = rng.dirichlet(np.ones(9), (3, 30)), rng.integers(-1, 2, (3, 30, 4))
    found = fisher_weights(torch.tensor(rows).to(device), torch.tensor(known).to(device), 0.01)
    for fold, concept in np.ndindex(3, 4):
        one, zero = (rows[fold][known[fold, :, concept] == value] for value in (1, 0))
        v = one.var(0) + zero.var(0)
        expected = (one.mean(0) - zero.mean(0)) / (v + 0.01 * v.mean())
        np.testing.assert_allclose(found[fold, concept].cpu(), expected)


@pytest.mark.parametrize(
    ("rows", "known"), [(ROWS, [1, 1, 1, None]), (ROWS[[0] * 7] / 3, [1, 1, 1, 0, 0, 0, 0])]
)
def test_a_concept_with_one_value_or_one_look_is_undefined(rows, known):
    model = FisherSemantics().fit(rows, known)
    assert model.defined_.tolist() == [False] and not model.weights_.any()
    assert (model.strengths(rows) == 0.5).all()


@pytest.mark.parametrize("epsilon", [0, 0.01])
@pytest.mark.parametrize("copies", [1, 3])
def test_with_no_variance_the_weights_follow_the_means(epsilon, copies):
    rows = ROWS[[0, 2]].repeat(copies, 0)
    model = FisherSemantics(epsilon).fit(rows, [1] * copies + [0] * copies)
    np.testing.assert_allclose(model.weights_, [[3, -3, 0]])
    assert model.defined_.all() and model.strengths(ROWS[[0, 2]])[:, 0].tolist() == [1, 0]


def test_strengths_are_clipped_to_the_training_range():
    model = FisherSemantics(0).fit(torch.tensor(ROWS).float(), [True, True, False, False])
    found = model.strengths(torch.tensor([[1.0, 0, 0], [0.6, 0.4, 0], [0, 1, 0]]))
    torch.testing.assert_close(found[:, 0], torch.tensor([1, 25 / 35, 0]))


@pytest.mark.parametrize("known", [[1, 0], [2, 1, 0, 0], ["yes", "no", "no", "no"]])
def test_bad_annotations_are_refused(known):
    with pytest.raises(InputError, match="nnotations"):
        FisherSemantics().fit(ROWS, known)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_svm_baselines_match_scikit_learn(kernel):
    rng = np.random.default_rng(0)
    rows, known = rng.dirichlet(np.ones(6), 40), rng.integers(-1, 2, (40, 2))
    state = fit_concept_svms(torch.tensor(rows), torch.tensor(known), kernel, 3.0)
    scaled, kept = (rows - rows.mean(0)) / np.sqrt(rows.var(0).sum()), known[:, 1] >= 0
    svc = SVC(C=3, kernel=kernel, gamma=0.5).fit(scaled[kept], known[kept, 1])
    found = concept_margins(torch.tensor(rows), state, kernel)[:, 1]
    np.testing.assert_allclose(found, svc.decision_function(scaled), atol=1e-2)


def test_follows_the_device():
    check_follows_device(
        lambda d: fisher_weights(torch.ones(5, 3, device=d), torch.ones(5, 2, device=d), 0.01)
    )
