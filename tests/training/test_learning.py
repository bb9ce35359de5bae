import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

from pcle_torch.errors import InputError
from pcle_torch.nn.metrics import LearnedWords, LinearMap, WeightedWords
from pcle_torch.nn.pairs import Judgements
from pcle_torch.settings.groups import MetricSettings
from pcle_torch.training.batches import DescriptorFeed, FeatureFeed
from pcle_torch.training.samples import HeldSamples
from pcle_torch.training.selection import OUTCOMES, Learner, Outcome, held_out_gains

N = 60
SIGNATURES = torch.from_numpy(np.random.default_rng(0).dirichlet(np.ones(12), N)).float()
A, B = np.triu_indices(N, 1)


def ratings(felt):
    scores = np.array([2, 1, -1, -2])[np.digitize(felt, np.quantile(felt, [0.2, 0.4, 0.7]))]
    return Judgements.from_ratings(A, B, scores, np.arange(N) // 2)


def by_words(count):
    rows = SIGNATURES[:, :count] / SIGNATURES[:, :count].sum(1, keepdim=True)
    return ratings(((rows[A] - rows[B]) ** 2 / (rows[A] + rows[B])).sum(1).numpy())


def weights(judged, feed=None, folder=None, steps=48, **settings):
    feed = feed or FeatureFeed(SIGNATURES, 4096)
    settings = MetricSettings(steps=steps, **settings)
    learner = Learner(lambda n: WeightedWords([12], n), feed, settings, folder=folder)
    metric, choice = learner.learn(judged)
    return metric.theta[0].cpu(), choice


@pytest.mark.parametrize("pairs", [4096, 300])
def test_the_words_that_matter_gain_weight(pairs, device):
    theta, choice = weights(by_words(4), FeatureFeed(SIGNATURES.to(device), pairs))
    assert choice.outcome == Outcome.LEARNED and choice.gain > 0.2
    assert theta[:4].min() > theta[4:].max() + 1


def test_no_learning_wins_where_all_words_matter():
    theta, choice = weights(by_words(12))
    assert choice.outcome == Outcome.NO_GAIN and not theta.any()


def test_the_printed_loss_collapses_the_weights():
    printed = {"scale": 1.0, "gamma": 10.0, "penalty": 0.0, "threshold": "plain"}
    words = [
        1 / weights(by_words(12), steps=200, select=False, **keys)[0].softmax(0).square().sum()
        for keys in ({}, printed)
    ]
    assert words[0] > 9 and words[1] < 2 / 3 * words[0]


def test_the_updates_are_adam_on_the_stated_loss():
    judged, rows = by_words(4), SIGNATURES.double()
    similar, theta = torch.from_numpy(judged.votes[:, 0] > 0), torch.zeros(12).double()
    adam = torch.optim.Adam([theta.requires_grad_()], 0.05)
    for step in range(48):
        weighted = rows * theta.exp() / (rows @ theta.exp())[:, None]
        d = ((weighted[A] - weighted[B]) ** 2 / (weighted[A] + weighted[B])).sum(1) / 2
        if not step:
            values, scale = d.detach().unique(), d.detach().std(correction=0)
            middles = (values[1:] + values[:-1]) / 2
            below = (d < middles[:, None]).double()
            beta = middles[(below[:, similar].mean(1) - below[:, ~similar].mean(1)).argmax()]
        z = (d - beta) / scale
        loss = (z[similar].exp().log1p().mean() + 3 * (-z[~similar]).exp().log1p().mean()) / 4
        adam.zero_grad()
        (loss + 0.2 * theta.square().mean()).backward()
        adam.step()
    found = weights(judged, select=False, gamma=3.0, penalty=0.2)[0]
    np.testing.assert_allclose(found, theta.detach(), atol=1e-3)


@pytest.mark.parametrize(
    ("rows", "outcome"),
    [
        ([], Outcome.NO_PAIRS),
        ([(0, 1, 1), (2, 3, -2)], Outcome.NO_SIMILAR),
        ([(0, 1, 2)], Outcome.NO_OTHER),
        ([(0, 1, 2), (2, 3, -1)], Outcome.FEW_PATIENTS),
    ],
)
def test_what_cannot_be_learned_says_why(rows, outcome):
    columns = np.array(rows, dtype=np.int64).reshape(-1, 3).T
    theta, choice = weights(Judgements.from_ratings(*columns, np.arange(N)))
    assert choice.outcome == outcome and not theta.any()
    assert len(OUTCOMES) == len(Outcome)


def test_equal_signatures_teach_nothing():
    feed = FeatureFeed(torch.full((N, 12), 1 / 12), 4096)
    assert weights(by_words(4), feed)[1].outcome == Outcome.NO_SPREAD


def test_a_matrix_finds_the_direction_that_matters_beside_a_constant():
    features = torch.cat([SIGNATURES[:, :2] * 50, torch.ones(N, 1)], 1)
    felt = features[:, 0] + features[:, 1]
    learner = Learner(
        lambda n: LinearMap(3, n), FeatureFeed(features, 4096), MetricSettings(steps=48)
    )
    metric, _ = learner.learn(ratings((felt[A] - felt[B]).abs().numpy()))
    along, across = metric.embed(torch.tensor([[1.0, 1, 0], [1, -1, 0]]))[:, 0].norm(dim=1)
    assert along > 5 * across and not metric.theta[0, :, 2].abs().max() > 0.5


def test_gains_are_differences_of_rank_correlation():
    rng = np.random.default_rng(0)
    scores, distances = rng.choice([-2.0, 2.0], 200), rng.random((200, 3)).round(1)
    votes = torch.tensor(np.stack([scores > 0, scores < 0, scores], 1))
    columns, patients = torch.tensor(distances), torch.arange(400).view(200, 2)
    gains, errors = held_out_gains(columns, columns[:, 0], votes, patients)
    rho = np.array([spearmanr(-column, scores)[0] for column in distances.T])
    np.testing.assert_allclose(gains, rho - rho[0], atol=1e-12)
    assert errors[0] == 0 and errors[1:].tolist() == pytest.approx([2 / 200**0.5] * 2, rel=0.2)


def descriptors(row):
    """Two kinds of case, which differ along the axis that the first words ignore."""
    points = np.random.default_rng(row).normal(size=(20 + row, 2))
    return torch.tensor(points + np.array([0, 2 * (row % 2) - 1]), dtype=torch.float32)


def moved_words(scale, offset, room=2**20, device="cpu"):
    centres = (torch.tensor([[-1.0, 0.0], [1.0, 0.0]]) * scale + offset).to(device)
    feed = DescriptorFeed(
        lambda _, row: descriptors(row) * scale + offset,
        1,
        cases=16,
        descriptors=32,
        room=room,
        device=centres.device,
    )
    start = [(centres, torch.tensor(2.0 * scale**2, dtype=torch.float64, device=device))]
    learner = Learner(lambda _: LearnedWords(start), feed, MetricSettings(select=False, steps=24))
    judged = Judgements.from_labels(np.arange(N) % 2, np.arange(N) // 2, 0)
    metric, _ = learner.learn(judged)
    return (metric.views[0].words()[0].cpu() - offset) / scale


def test_words_move_to_what_matters_on_any_scale(device):
    centres = moved_words(1, 0, device=device)
    assert (centres[0, 1] - centres[1, 1]).abs() > 0.5
    np.testing.assert_allclose(moved_words(256, -700, room=0), centres, atol=1e-2)


@pytest.mark.parametrize("room", [0, 700, 2**20])
def test_windows_wrap_round_whichever_samples_are_held(room, device):
    def read(view, row):
        return descriptors(row)[:, [0, 1, 0][: 2 + view]]

    samples, rows, starts = HeldSamples(read, room, device), [0, 1, 30], [0.5, 0.0, 0.9]
    samples.hold(2, rows)
    for view in (0, 1):
        windows, real = (x.cpu() for x in samples.windows(view, rows, 32, starts))
        assert real.sum(1).tolist() == [20, 21, 32] and windows.isfinite().all()
        for window, own, row, first in zip(windows, real, rows, (10, 0, 45), strict=True):
            assert window[own > 0].equal(read(view, row).roll(-first, 0)[:32])


def test_running_out_of_memory_halves_what_is_held_and_changes_nothing(monkeypatch):
    expected, embed, calls = moved_words(1, 0), LearnedWords.embed, []

    def failing(when):
        def patched(*args):
            calls.append(0)
            if when(len(calls)):
                raise torch.OutOfMemoryError
            return embed(*args)

        monkeypatch.setattr(LearnedWords, "embed", patched)

    failing(lambda call: call in (1, 7, 8))
    assert moved_words(1, 0, room=2**16).equal(expected)
    failing(lambda call: True)
    with pytest.raises(InputError, match="too little free memory"):
        moved_words(1, 0)


class Stopped(FeatureFeed):
    """Raises at a set batch."""

    def __init__(self, batches=10**6, error=KeyboardInterrupt):
        super().__init__(SIGNATURES, 300)
        self.batches, self.error, self.drawn = batches, error, 0

    def batch(self, judgements, rng):
        self.drawn += 1
        self.handler = signal.getsignal(signal.SIGTERM)
        if self.drawn == self.batches:
            raise self.error
        return super().batch(judgements, rng)


@pytest.mark.parametrize("batches", [30, 60])
def test_an_interrupted_fit_resumes_to_the_same_result(batches, tmp_path):
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    whole, rest = Stopped(), Stopped()
    expected = weights(by_words(4), whole)
    with pytest.raises(KeyboardInterrupt):
        weights(by_words(4), Stopped(batches), tmp_path)
    assert (signal.getsignal(signal.SIGINT), whole.handler) == handlers
    assert signal.getsignal(signal.SIGTERM) == handlers[1]
    found = weights(by_words(4), rest, tmp_path)
    assert found[0].equal(expected[0]) and found[1] == expected[1]
    assert rest.drawn <= whole.drawn - 24
    assert "loss_0" in (tmp_path / "selection0/version_0/metrics.csv").read_text()


def test_a_damaged_checkpoint_is_not_used(tmp_path, caplog):
    expected = weights(by_words(4), folder=tmp_path, select=False)[0]
    checkpoint = tmp_path / "final" / "latest.ckpt"
    checkpoint.write_bytes(checkpoint.read_bytes()[:500])
    assert weights(by_words(4), folder=tmp_path, select=False)[0].equal(expected)
    assert "starts again" in caplog.text


def test_a_fit_leaves_no_trace_in_any_thread(tmp_path, monkeypatch, capfd, caplog, recwarn):
    monkeypatch.chdir(tmp_path)
    before = torch.get_rng_state(), random.getstate()
    with torch.no_grad():
        expected = weights(by_words(4))[0]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(weights, by_words(4)).result()[0].equal(expected)
    assert torch.get_rng_state().equal(before[0]) and random.getstate() == before[1]
    assert capfd.readouterr() == ("", "") and not caplog.records and not recwarn.list
    assert not list(tmp_path.iterdir())
