import numpy as np
import pytest
import torch
from torch.func import functional_call

from pcle_torch.nn import pairs as pairs_module
from pcle_torch.nn.metrics import LearnedWords, LinearMap, WeightedWords, reweighted
from pcle_torch.nn.pair_loss import calibrate, chi2_of_pairs, pair_loss
from pcle_torch.nn.pairs import Judgements


def rated(*rows):
    a, b, scores = np.array(rows).T
    judged = Judgements.from_ratings(a, b, scores, np.arange(max(a.max(), b.max()) + 1))
    return judged.some_pairs(100, np.random.default_rng(0))


PAIRS = rated((0, 1, 2), (1, 0, -1), (0, 2, 1), (3, 1, -2), (2, 3, 2), (3, 2, 2))


def test_the_worked_distance():
    metric = WeightedWords([2])
    metric.theta.data = torch.tensor([[3.0, 1.0]]).log()
    distance = metric(torch.tensor([[0.5, 0.5], [0.25, 0.75]]), rated((0, 1, 2)))
    assert distance.item() == pytest.approx(1 / 15, abs=1e-6)


def test_the_worked_loss_for_any_gamma():
    distances, gammas = torch.tensor([[0.1], [0.5]]).expand(2, 3), torch.tensor([0.5, 1, 10])
    loss = pair_loss(distances, rated((0, 1, 2), (0, 2, 1)).votes, gammas, 0.3, 0.1)
    assert loss.tolist() == pytest.approx([0.126928] * 3, abs=1e-6)


def test_every_repeat_of_a_rating_counts():
    d01, d02, d13, d23 = distances = np.array([0.2, 0.3, 0.6, 0.1])
    similar = np.logaddexp(0, (np.array([d01, d23, d23]) - 0.25) / 0.2).mean()
    other = np.logaddexp(0, (0.25 - np.array([d01, d02, d13])) / 0.2).mean()
    gamma = torch.tensor([10.0], dtype=torch.float64)
    loss = pair_loss(torch.tensor(distances)[:, None], PAIRS.votes, gamma, 0.25, 0.2)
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
    found = chi2_of_pairs(signatures, PAIRS.to(device))
    np.testing.assert_allclose(found.detach().cpu(), expected, atol=1e-6)
    found.sum().backward()
    assert signatures.grad.isfinite().all()


def chain(name, device):
    """A metric with its inputs, in float64."""
    rng = np.random.default_rng(1)

    def random(*shape):
        return torch.from_numpy(rng.random(shape)).to(device)

    if name == "words":
        real = torch.ones(4, 5, dtype=torch.float64).triu(-1).to(device)
        metric = LearnedWords([(random(3, 2), random(1)[0] + 0.2), (random(2, 3), random(1)[0])])
        inputs = [(random(4, 5, 2), real), (random(4, 5, 3), real)]
    else:
        metric = WeightedWords([2, 3], 2) if name == "weights" else LinearMap(5, 2)
        inputs = random(4, 5)
    return (
        metric,
        inputs,
        {k: random(*v.shape or (1,)).view(v.shape) / 3 for k, v in metric.named_parameters()},
    )


@pytest.mark.parametrize("name", ["weights", "linear", "words"])
def test_gradcheck_through_the_whole_chain(name, device):
    metric, inputs, parameters = chain(name, device)
    pairs, gamma = PAIRS.to(device), torch.tensor([2.0], dtype=torch.float64, device=device)

    def loss(*values):
        distances = functional_call(
            metric, dict(zip(parameters, values, strict=True)), (inputs, pairs)
        )
        return pair_loss(distances, pairs.votes, gamma, 0.1, 0.1)

    values = [value.requires_grad_() for value in parameters.values()]
    assert torch.autograd.gradcheck(loss, values)
    assert all(
        slope.abs().max() > 1e-6 for slope in torch.autograd.grad(loss(*values).sum(), values)
    )


def test_unmoved_words_give_the_reweighted_signatures(device):
    metric, inputs, parameters = chain("words", device)
    metric.theta.data = parameters["theta"]
    counts = torch.cat([view(*x) for view, x in zip(metric.views, inputs, strict=True)], 1)
    expected = reweighted(counts[:, None], metric.theta.exp(), metric.sizes)
    torch.testing.assert_close(metric.embed(inputs), expected)


def test_a_pair_that_is_not_among_the_rows_is_refused():
    with pytest.raises(IndexError):
        chi2_of_pairs(torch.ones(3, 1, 5), PAIRS)


def test_equal_features_have_no_gradient():
    metric = LinearMap(3)
    metric(torch.ones(4, 3), PAIRS).sum().backward()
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
