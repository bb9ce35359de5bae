import csv
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from scipy.stats import spearmanr
from torch.func import functional_call

from pcle_torch import Settings, __version__
from pcle_torch.errors import InputError
from pcle_torch.nn import VLAD, SemanticMatrix, SoftWords, WeightedChi2
from pcle_torch.nn.pairs import Judgements
from pcle_torch.settings.groups import MetricSettings
from pcle_torch.training.batches import DescriptorFeed, FeatureFeed
from pcle_torch.training.chain import Chain
from pcle_torch.training.data import PairData
from pcle_torch.training.held_samples import HeldSamples
from pcle_torch.training.rehearsal import check_trainer
from pcle_torch.training.selection import OUTCOMES, Learner, Outcome, held_out_gains
from pcle_torch.training.trainers import ChainLearner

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
    learner = Learner(lambda n: WeightedChi2(12).side_by_side(n), feed, settings, folder=folder)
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
        lambda n: SemanticMatrix(3).side_by_side(n),
        FeatureFeed(features, 4096),
        MetricSettings(steps=48),
    )
    metric, _ = learner.learn(ratings((felt[A] - felt[B]).abs().numpy()))
    along, across = metric.embed(torch.tensor([[1.0, 1, 0], [1, -1, 0]])).norm(dim=1)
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


def end_to_end(scale=1, offset=0, room=2**20, device="cpu", select=False, **keys):
    centres = (torch.tensor([[-1.0, 0.0], [1.0, 0.0]]) * scale + offset).to(device)
    feed = keys.pop("feed", DescriptorFeed)(
        lambda _, row: descriptors(row) * scale + offset,
        1,
        cases=16,
        descriptors=32,
        room=room,
        device=centres.device,
    )
    judged = Judgements.from_labels(np.arange(N) % 2, np.arange(N) // 2, 0)
    settings = MetricSettings(select=select, steps=24, gamma=1.0, penalty=0.1)
    data = PairData(
        lambda: Chain([SoftWords(centres, 2.0 * scale**2)], [2]), feed, judged, None, settings, 0
    )
    chain, choice = ChainLearner.of(data, **keys).learn(judged)
    return (chain.views[0].words()[0].cpu() - offset) / scale, choice


def moved_words(scale, offset, **keys):
    return end_to_end(scale=scale, offset=offset, **keys)[0]


@pytest.mark.parametrize(("kind", "size"), [(SoftWords, 3), (VLAD, 6)])
def test_the_chain_is_the_public_modules_and_passes_gradcheck(kind, size, device):
    rows = torch.from_numpy(np.random.default_rng(1).random((2, 4, 5, 2))).to(device)
    real = torch.ones(4, 5, dtype=torch.float64).triu(-1).to(device)
    inputs, words = [(own, real) for own in rows], [kind(own[0, :3], 0.4) for own in rows]
    plain = torch.cat([own(*view) for own, view in zip(words, inputs, strict=True)], 1)
    chain = Chain(words, [size] * 2, kind.distance).double().to(device)
    chain.theta.data.copy_(torch.linspace(-1, 1, 2 * size))
    torch.testing.assert_close(chain(inputs), chain.metric.embed(plain))
    learned = {name: x for name, x in chain.named_parameters() if x.requires_grad}
    assert len(learned) == 5 and torch.autograd.gradcheck(
        lambda *values: functional_call(chain, dict(zip(learned, values, strict=True)), (inputs,)),
        list(learned.values()),
    )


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
    expected, embed, calls = moved_words(1, 0), Chain.signatures, []

    def failing(when):
        def patched(*args):
            calls.append(0)
            if when(len(calls)):
                raise torch.OutOfMemoryError
            return embed(*args)

        monkeypatch.setattr(Chain, "signatures", patched)

    failing(lambda call: call in (1, 7, 12))
    assert moved_words(1, 0, room=2**16).equal(expected)
    failing(lambda call: True)
    with pytest.raises(InputError, match="too little free memory"):
        moved_words(1, 0)


def stopped(batches=10**6):
    class Stopped(DescriptorFeed):
        drawn = 0

        def batch(self, judgements, rng):
            Stopped.drawn += 1
            Stopped.handler = signal.getsignal(signal.SIGTERM)
            if Stopped.drawn == batches:
                raise KeyboardInterrupt
            return super().batch(judgements, rng)

    return Stopped


@pytest.mark.parametrize("batches", [17, 30])
def test_an_interrupted_fit_resumes_to_the_same_result(batches, tmp_path):
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    whole, rest = stopped(), stopped()
    expected = end_to_end(select=True, feed=whole)
    with pytest.raises(KeyboardInterrupt):
        end_to_end(select=True, feed=stopped(batches), folder=tmp_path)
    assert (signal.getsignal(signal.SIGINT), whole.handler) == handlers
    assert signal.getsignal(signal.SIGTERM) == handlers[1]
    found = end_to_end(select=True, feed=rest, folder=tmp_path)
    assert found[0].equal(expected[0]) and found[1] == expected[1] and found[1].steps
    assert rest.drawn <= whole.drawn - 12
    stored = torch.load(tmp_path / "final/latest.ckpt", weights_only=True)
    assert stored["pcle_torch"]["version"] == __version__


def test_a_damaged_checkpoint_is_not_used(tmp_path, caplog):
    expected, checkpoint = end_to_end(folder=tmp_path)[0], tmp_path / "final" / "latest.ckpt"
    checkpoint.write_bytes(checkpoint.read_bytes()[:500])
    assert end_to_end(folder=tmp_path)[0].equal(expected)
    assert "starts again" in caplog.text


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_logs_have_readable_columns(tmp_path):
    weights(by_words(4), folder=tmp_path, penalty=0.1)
    assert list(rows_of(tmp_path / "selection/metrics.csv")[0]) == [
        *("step", "train_loss_gamma1_penalty0.1", "train_loss_gamma3_penalty0.1")
    ]
    end_to_end(select=True, folder=tmp_path)
    rows = rows_of(tmp_path / "selection_gamma1_penalty0.1/version_0/metrics.csv")
    assert set(rows[0]) == {"epoch", "step", "train_loss", "val_loss", "val_kendall_tau"}
    taus = {int(x["step"]) + 1: float(x["val_kendall_tau"]) for x in rows if x["val_loss"]}
    assert list(taus) == [2, 3, 6, 12, 18, 24] and taus[24] > 0.5


def test_the_users_callbacks_and_logger_are_used(tmp_path):
    best = {"_target_": "lightning.pytorch.callbacks.ModelCheckpoint", "filename": "best"}
    callbacks = [EarlyStopping("val_loss", 10, patience=2), best | {"monitor": "val_loss"}]
    logger = {"_target_": "lightning.pytorch.loggers.TensorBoardLogger"}
    keys = {"select": True, "folder": tmp_path, "trainer": {"callbacks": callbacks}}
    assert end_to_end(**keys, logger=logger)[1].steps in (2, 3, 6)
    selection = tmp_path / "selection_gamma1_penalty0.1"
    assert torch.load(selection / "latest.ckpt")["global_step"] == 6
    assert [*tmp_path.rglob("best.ckpt")] == [selection / "version_0/checkpoints/best.ckpt"]
    assert len([*tmp_path.rglob("events.out.tfevents.*")]) == 2


def test_a_callback_that_refuses_the_trainer_is_one_message():
    swa = {"_target_": "lightning.pytorch.callbacks.StochasticWeightAveraging", "swa_lrs": 0.1}
    with pytest.raises(InputError, match="trainer cannot be used: SWA"):
        end_to_end(trainer={"callbacks": swa})


def test_a_barebones_trainer_learns_the_same_and_writes_nothing(tmp_path):
    assert end_to_end(trainer={"barebones": True}, folder=tmp_path)[0].equal(end_to_end()[0])
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "trainer", [{"precision": 64}, {"precision": "bf16-mixed"}, {"strategy": "ddp"}]
)
def test_precision_and_strategy_keep_the_result(trainer, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    check_trainer(Settings(trainer=trainer), torch.device("cpu"))
    found = end_to_end(select=True, trainer=trainer)[0]
    assert (found.dtype == torch.float64) == (trainer == {"precision": 64})
    np.testing.assert_allclose(found, end_to_end(select=True)[0], atol=1e-3)
    assert not torch.distributed.is_initialized()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"trainer": {"precison": 64}}, "trainer.precison: "),
        ({"trainer": {"max_epochs": 2, "precision": 12}}, "trainer.precision=12 "),
        ({"trainer": {"log_every_n_steps": "often"}}, "trainer.log_every_n_steps=often "),
        ({"trainer": {"max_epochs": 0}}, "trainer.max_epochs=0 "),
        ({"trainer": {"devices": 2}}, "trainer.devices=2: "),
        ({"trainer": {"callbacks": [{"_target_": "no.Such"}]}}, "trainer.callbacks .no.Such"),
        ({"trainer": {"callbacks": EarlyStopping("tau")}}, "'tau' is not logged"),
        ({"logger": {"colour": 1}}, "logger .*colour"),
    ],
)
def test_a_bad_trainer_or_logger_is_named(keys, message):
    with pytest.raises(InputError, match=message) as raised:
        check_trainer(Settings(**keys), torch.device("cpu"))
    assert "\n" not in str(raised.value)


def test_a_fit_leaves_no_trace_in_any_thread(tmp_path, monkeypatch, capfd, caplog, recwarn):
    monkeypatch.chdir(tmp_path)
    before = torch.get_rng_state(), random.getstate()
    with torch.no_grad():
        expected = weights(by_words(4))[0], end_to_end()[0]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(weights, by_words(4)).result()[0].equal(expected[0])
        assert pool.submit(end_to_end).result()[0].equal(expected[1])
    assert torch.get_rng_state().equal(before[0]) and random.getstate() == before[1]
    assert capfd.readouterr() == ("", "") and not caplog.records and not recwarn.list
    assert not list(tmp_path.iterdir())
