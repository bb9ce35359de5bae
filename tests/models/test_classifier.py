import pytest
import torch
from safetensors.torch import load, save
from sklearn.svm import SVC
from torch.testing import assert_close

from pcle_torch.errors import InputError
from pcle_torch.models.classifier import KernelSVM, neighbour_vote
from pcle_torch.models.decision import class_stakes, weighed
from tests.models.reference import distances, seeded
from tests.support import check_follows_device


def cohort(n, classes, signal, seed=0):
    """Histograms with one raised bin a class, labels, and a patient for every two rows."""
    labels = torch.arange(n) // 2 % classes
    logits = torch.randn(n, 8, generator=seeded(seed)) + signal * torch.eye(8)[labels]
    return logits.softmax(1), labels, torch.arange(n) // 2


def test_vote(device):
    inf = torch.inf
    found = [[1, 2, 4], [0, 0, 1e-3], [1, inf, inf], [inf, inf, inf], [1e-44, 1, 1], [0, 1, 3]]
    labels = [[0, 1, 1], [0, 2, 1], [2, -1, 0], [-1, -1, -1], [1, 0, 0], [-1, 0, 1]]
    expected = [[4, 3, 0], [1, 0, 1], [0, 0, 1], [1, 1, 1], [0, 1, 0], [3, 1, 0]]
    found, labels, expected = (torch.tensor(x, device=device) for x in (found, labels, expected))
    assert_close(neighbour_vote(found, labels, 3), expected / expected.sum(1, keepdim=True))
    assert (neighbour_vote(found[:, :0], labels[:, :0], 2) == 0.5).all()


@pytest.mark.parametrize("distance", ["chi2", "euclidean", "cosine"])
@pytest.mark.parametrize("classes", [2, 4])
def test_svm_matches_scikit_learn(distance, classes, device):
    features, labels, patients = cohort(530, classes, 2)
    queries = cohort(60, classes, 2, seed=1)[0]
    model = KernelSVM(distance).fit(features.to(device), labels, classes, patients)
    probabilities = model.predict_proba(queries.to(device)).cpu()

    power = 2 if distance == "euclidean" else 1
    train, test = (distances(rows, features, distance) ** power for rows in (features, queries))
    width = train.sum() / (530 * 529)
    peer = SVC(C=10, kernel="precomputed", class_weight="balanced", decision_function_shape="ovo")
    peer.fit((-train / width).exp().numpy(), labels.numpy())
    duels = torch.tensor(peer.decision_function((-test / width).exp().numpy()))
    duels = -duels[:, None] if classes == 2 else duels
    margins = torch.full((60, classes, classes), torch.inf, dtype=torch.float64)
    first, second = torch.triu_indices(classes, classes, 1)
    margins[:, first, second], margins[:, second, first] = duels, -duels
    scores = margins.amin(2)
    expected = (scores * model.sharpness_.cpu() / 2 + model.shifts_.cpu()).softmax(1)
    assert_close(probabilities, expected.float(), atol=3e-3, rtol=0)
    clear = scores.amax(1) > 0.01
    decisions = torch.tensor(peer.predict((-test / width).exp().numpy()))
    assert clear.sum() > 50
    assert torch.equal(probabilities.argmax(1)[clear], decisions[clear])


@pytest.mark.parametrize(("classes", "signal"), [(2, 1), (2, 3), (4, 2)])
def test_confidence_matches_accuracy_on_new_patients(classes, signal):
    features, labels, patients = cohort(400, classes, signal)
    queries, truth, _ = cohort(2000, classes, signal, seed=1)
    model = KernelSVM().fit(features, labels, classes, patients)
    confidence, decision = model.predict_proba(queries).max(1)
    assert abs(confidence.mean() - (decision == truth).float().mean()) < 0.05


@pytest.mark.parametrize("size", [8, 60])
def test_a_rare_class_is_found_and_its_probability_stays_honest(size):
    def rare(n, seed):
        labels = (torch.arange(n) % 20 == 0).long()
        points = torch.randn(n, size, generator=seeded(seed))
        return points + labels[:, None] * 2.8 / size**0.5, labels

    (features, labels), (queries, truth) = rare(600, 0), rare(6000, 1)
    shares = (
        KernelSVM("euclidean").fit(features, labels, 2, torch.arange(600)).predict_proba(queries)
    )
    called = weighed(shares, {"stakes": class_stakes(labels, 2)}).argmax(1)
    assert called[truth == 1].float().mean() > 0.6
    assert called[truth == 0].float().mean() < 0.1
    assert shares[:, 1].mean() == pytest.approx(0.05, abs=0.015)
    likely = shares[:, 1] > 0.17
    assert abs(shares[likely, 1].mean() - truth[likely].float().mean()) < 0.12


def test_only_rare_classes_weigh_more_and_never_more_than_the_disease():
    assert class_stakes(torch.tensor([0] * 7 + [1] * 3), 3).tolist() == [1, 1, 1]
    labels = torch.tensor([0] * 19 + [1])
    assert class_stakes(labels, 2).tolist() == [1, 5]
    assert class_stakes(labels, 2, torch.tensor([True, False])).tolist() == [5, 5]


def test_recognising_patients_earns_no_confidence():
    generator, patients = seeded(), torch.arange(400) // 8
    looks = torch.randn(100, 20, generator=generator)
    features = looks[patients] + 0.05 * torch.randn(400, 20, generator=generator)

    def confidence(groups):
        model = KernelSVM("euclidean").fit(features, patients % 2, 2, groups)
        return model.predict_proba(looks[50:]).amax(1).mean()

    assert confidence(patients) < 0.62
    assert confidence(torch.arange(400)) > 0.7


@pytest.mark.parametrize("patients", [[0, 0], [0, 1]])
def test_too_few_patients_and_an_absent_class(patients):
    model = KernelSVM().fit(torch.eye(2), torch.tensor([0, 2]), 3, torch.tensor(patients))
    expected = torch.tensor([[0.731, 0, 0.269], [0.269, 0, 0.731]])
    assert_close(model.predict_proba(torch.eye(2)), expected, atol=1e-3, rtol=0)
    assert not model.predict_proba(torch.eye(2))[:, 1].any()


def test_identical_features_give_even_odds():
    features = torch.ones(8, 3)
    model = KernelSVM().fit(features, torch.arange(8) % 2, 2, torch.arange(8))
    assert_close(model.predict_proba(features), torch.full((8, 2), 0.5), atol=0.03, rtol=0)


def test_state_round_trip():
    features, labels, patients = cohort(40, 3, 2)
    model = KernelSVM().fit(features, labels, 3, patients)
    loaded = KernelSVM().load_state(load(save(model.state())))
    assert torch.equal(loaded.predict_proba(features), model.predict_proba(features))
    assert loaded.predict_proba(features[:0]).shape == (0, 3)


def test_bad_input():
    features, labels, patients = cohort(8, 2, 1)
    many = torch.arange(30_001)
    for message, arguments in {
        "only one class": (features, labels * 0, 2, patients),
        "0 to 1": (features, labels - 1, 2, patients),
        "shapes": (features, labels[1:], 2, patients),
        "NaN": (features * torch.nan, labels, 2, patients),
        "at most 30,000": (torch.ones(30_001, 1), many % 2, 2, many),
    }.items():
        with pytest.raises(InputError, match=message):
            KernelSVM().fit(*arguments)
    with pytest.raises(InputError, match="not fitted"):
        KernelSVM().predict_proba(features)


@pytest.mark.parametrize("distance", ["chi2", "euclidean", "cosine"])
def test_follows_device_and_waits_only_to_check_its_input(distance, monkeypatch):
    monkeypatch.setattr("pcle_torch.models.chi2.require_histograms", lambda sound: None)
    monkeypatch.setattr("pcle_torch.models.search._require_finite", lambda total: None)
    features, labels, patients = cohort(20, 3, 2)
    state = KernelSVM(distance).fit(features, labels, 3, patients).state()

    def run(device):
        blank = {name: torch.ones(value.shape, dtype=value.dtype) for name, value in state.items()}
        rows = torch.ones(5, 8, device=device)
        model = KernelSVM(distance).load_state(blank)
        return model.predict_proba(rows), neighbour_vote(rows, rows.long(), 3)

    check_follows_device(run)
