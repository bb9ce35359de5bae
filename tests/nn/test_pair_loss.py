import numpy as np
import pytest
import torch
from torch.func import functional_call

from pcle_torch import InputError, nn
from pcle_torch.nn import pairs as pairs_module
from pcle_torch.nn.pair_loss import calibrate
from pcle_torch.nn.pairs import Judgements


def rated(*rows):
    a, b, scores = np.array(rows).T
    judged = Judgements.from_ratings(a, b, scores, np.arange(max(a.max(), b.max()) + 1))
    return judged.some_pairs(100, np.random.default_rng(0))


PAIRS = rated((0, 1, 2), (1, 0, -1), (0, 2, 1), (3, 1, -2), (2, 3, 2), (3, 2, 2))


def test_the_worked_distance():
    metric, rows = nn.WeightedChi2(2), torch.tensor([[0.5, 0.5], [0.25, 0.75]])
    metric.theta.data = torch.tensor([3.0, 1.0]).log()
    torch.testing.assert_close(metric(rows, rows), (1 - torch.eye(2)) / 15)
    assert metric.listed(rows, [[1, 0]]).item() == pytest.approx(1 / 15, abs=1e-6)


@pytest.mark.parametrize("gamma", [0.5, 1, 10])
def test_the_worked_loss_for_any_gamma(gamma):
    loss = nn.PairLoss(0.3, 0.1, gamma)(torch.tensor([0.1, 0.5]), torch.tensor([True, False]))
    assert loss.shape == () and loss.item() == pytest.approx(0.126928, abs=1e-6)


def test_the_first_telling_batch_fixes_the_defaults():
    loss, similar = nn.PairLoss(), torch.tensor([True, False])
    for distances, kinds in (([0.2, 0.2], similar), ([0.1, 0.9], similar | True)):
        assert loss(torch.tensor(distances), kinds).isfinite() and not loss.calibrated
    assert loss(torch.tensor([0.1, 0.5]), similar).item() == pytest.approx(np.logaddexp(0, -1))
    again = nn.PairLoss().double()
    again.load_state_dict(loss.state_dict())
    found = again(torch.tensor([-0.1, 0.7], dtype=torch.float64), similar)
    assert found.dtype == torch.float64 and found.item() == pytest.approx(np.logaddexp(0, -2))


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: nn.PairLoss()(torch.ones(2), torch.tensor([2, -1])), "bool"),
        (lambda: nn.PairLoss()(torch.ones(2, 2), torch.tensor([True, False])), "each distance"),
        (lambda: nn.PairLoss(scale=0), "above 0"),
        (lambda: nn.WeightedChi2(2)(-torch.ones(1, 2), torch.ones(1, 2)), "negative"),
        (lambda: nn.WeightedChi2(1)(torch.ones(1, 2), torch.ones(1, 2)), r"\(n, 1\)"),
        (lambda: nn.SemanticMatrix(2).listed(torch.ones(3, 2), [[0, 3]]), "from 0 to 2"),
    ],
)
def test_bad_input_is_refused(work, message):
    with pytest.raises(InputError, match=message):
        work()


def test_every_repeat_of_a_rating_counts():
    d01, d02, d13, d23 = distances = np.array([0.2, 0.3, 0.6, 0.1])
    similar = np.logaddexp(0, (np.array([d01, d23, d23]) - 0.25) / 0.2).mean()
    other = np.logaddexp(0, (0.25 - np.array([d01, d02, d13])) / 0.2).mean()
    loss = nn.PairLoss(0.25, 0.2, 10).of_votes(torch.tensor(distances)[:, None], PAIRS.votes)
    assert loss.item() == pytest.approx((similar + 10 * other) / 11, abs=1e-12)


def test_the_threshold_is_balanced_and_the_lowest_of_equals():
    distances = torch.arange(1.0, 9.0)

    def votes(*similar):
        return torch.tensor([[d in similar, d not in similar, 0] for d in range(1, 9)]).float()

    assert calibrate(distances, votes(4)) == pytest.approx((4.5, np.arange(8).std()))
    assert calibrate(distances, votes(4), balanced=False)[0] == 1.5
    assert calibrate(distances, votes(1, 3, 5, 7))[0] == 1.5
    assert calibrate(torch.ones(8), votes(4))[1] == 0


def test_listed_chi2_matches_the_definition_with_empty_words(device):
    rows = np.random.default_rng(0).random((4, 2, 9))
    rows[rows < 0.4] = 0
    rows /= rows.sum(2, keepdims=True)
    p, q = rows[PAIRS.ends.numpy().T]
    expected = ((p - q) ** 2 / np.maximum(p + q, 1e-300)).sum(2) / 2
    signatures = torch.tensor(rows, dtype=torch.float32, device=device, requires_grad=True)
    found = nn.WeightedChi2(9).compare(signatures, PAIRS.to(device))
    np.testing.assert_allclose(found.detach().cpu(), expected, atol=1e-6)
    found.sum().backward()
    assert signatures.grad.isfinite().all()


def chi2(p, q):
    return ((p - q) ** 2 / (p + q)).sum(-1) / 2


def halves(rows):
    return np.hstack([x / x.sum(1, keepdims=True) for x in np.split(rows, [2], 1)]) / 2


def euclidean(p, q):
    return np.linalg.norm(p - q, axis=-1)


@pytest.mark.parametrize(
    ("metric", "embed", "distance"),
    [
        (nn.WeightedChi2([2, 3]), lambda x, theta: halves(x * np.exp(theta)), chi2),
        (nn.WeightedEuclidean(5), lambda x, theta: x * np.exp(theta), euclidean),
        (nn.SemanticMatrix(5), lambda x, theta: x @ (np.eye(5) + theta).T, euclidean),
    ],
)
def test_values_and_gradients(metric, embed, distance, device):
    rng, (i, j) = np.random.default_rng(1), PAIRS.ends.T
    rows, theta = rng.random((4, 5)), rng.random(metric.theta.shape) / 3
    metric.double().to(device).load_state_dict({"theta": torch.tensor(theta)})
    points = embed(rows, theta)
    expected, rows = distance(points[:, None], points), torch.tensor(rows, device=device)
    np.testing.assert_allclose(metric(rows, rows).detach().cpu(), expected, atol=1e-12)
    np.testing.assert_allclose(metric.listed(rows, PAIRS.ends).detach().cpu(), expected[i, j])
    loss, similar = nn.PairLoss(gamma=2).to(device), torch.tensor([True, False, True, False])

    def of_all(rows, theta):
        return loss(functional_call(metric, {"theta": theta}, (rows, rows))[i, j], similar)

    assert torch.autograd.gradcheck(of_all, (rows.requires_grad_(), metric.theta))
    assert torch.autograd.gradcheck(lambda x, _: metric.listed(x, PAIRS.ends), (rows, metric.theta))


def test_an_empty_histogram_stays_finite():
    rows = torch.tensor([[0.0, 0.0], [0.5, 0.5]], requires_grad=True)
    distances = nn.WeightedChi2(2)(rows, rows)
    distances.sum().backward()
    assert distances.tolist() == [[0, 0.5], [0.5, 0]] and rows.grad.abs().max() < 10


def test_a_pair_that_is_not_among_the_rows_is_refused():
    with pytest.raises(IndexError):
        nn.WeightedChi2(5).compare(torch.ones(3, 1, 5), PAIRS)


def test_equal_features_have_no_gradient():
    metric = nn.SemanticMatrix(3)
    rows = torch.ones(4, 3)
    (metric.listed(rows, PAIRS.ends).sum() + metric(rows, rows).sum()).backward()
    assert not metric.theta.grad.any()


def test_label_pairs_cross_patients_and_batches_are_bounded(monkeypatch):
    monkeypatch.setattr(pairs_module, "LABEL_PAIRS", 5000)
    labels, patients, rng = np.arange(3000) % 4 - 1, np.arange(3000) // 30, np.random.default_rng(0)
    judged = Judgements.from_labels(labels, patients, 0)
    inner, outer = judged.split(1 / 3, rng)
    assert len(judged) <= 5000 and not set(patients[inner.cases]) & set(patients[outer.cases])
    by_case, by_pair = inner.some_cases(32, rng), inner.some_pairs(200, rng)
    assert len(by_case.rows) <= 32 and len(by_case.ends) > 400 and len(by_pair.ends) == 200
    for pairs in (by_case, by_pair):
        a, b = pairs.rows[pairs.ends].numpy().T
        assert set(pairs.rows.tolist()) <= set(inner.cases)
        assert (patients[a] != patients[b]).all() and (labels[pairs.rows] >= 0).all()
        assert pairs.votes[:, 0].tolist() == (labels[a] == labels[b]).tolist()
