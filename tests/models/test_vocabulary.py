import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load, save
from torch.testing import assert_close

from pcle_torch.errors import InputError
from pcle_torch.models.estimators.vocabulary import Vocabulary
from pcle_torch.models.vocabulary import balanced_quota
from pcle_torch.ops.words import soft_assign
from tests.models.reference import distances, seeded

SOFT_AND_HARD = pytest.mark.parametrize("soft", [True, False])


def points(*shape, seed=0):
    return torch.randn(shape, generator=seeded(seed))


def reference(words, descriptors):
    squared = distances(descriptors, words.centres_, "euclidean") ** 2
    if words.soft:
        return (-squared / words.temperature_).softmax(-1)
    return (squared == squared.amin(-1, keepdim=True)).double()


@SOFT_AND_HARD
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-25, 0), (1e25, 0), (1, 1000)])
def test_matches_the_reference_at_any_scale(soft, scale, offset, device):
    descriptors = (points(2, 700, 9) * scale + offset).to(device)
    valid = (points(2, 700, seed=1) > 0).to(device)
    valid[0, 512:] = False
    words = Vocabulary(12, soft=soft).fit(descriptors[0])
    expected = reference(words, descriptors).float()
    assert_close(words.assign(descriptors), expected, atol=3e-5, rtol=0)
    assert_close(words.counts(descriptors[1]), expected[1].sum(0), atol=1e-3, rtol=0)
    assert_close(words.transform(descriptors), expected.mean(1), atol=1e-6, rtol=0)
    descriptors[~valid] = torch.nan
    masked = (expected * valid[..., None]).sum(1) / valid.sum(1, keepdim=True)
    assert_close(words.transform(descriptors, valid), masked, atol=1e-6, rtol=0)


def test_counts_of_sift_sized_input(device):
    descriptors = points(1000, 128).to(device)
    words = Vocabulary(100, iterations=2).fit(descriptors)
    expected = reference(words, descriptors).sum(0).float()
    assert_close(words.counts(descriptors), expected, atol=1e-3, rtol=0)
    assert not words.counts(descriptors[:0]).any()


def test_temperature_is_a_share_of_the_median_gap():
    descriptors = points(501, 6)
    words = Vocabulary(8, softness=0.25).fit(descriptors)
    squared = (distances(descriptors, words.centres_, "euclidean") ** 2).sort().values
    assert_close(words.temperature_, (squared[:, 1] - squared[:, 0]).median() / 4)


def test_soft_assign_gradcheck():
    inputs = points(2, 3, 4), points(5, 4, seed=1), torch.tensor(2.0)
    assert torch.autograd.gradcheck(soft_assign, [x.double().requires_grad_() for x in inputs])


@pytest.mark.parametrize("convert", [torch.tensor, lambda codes: [f"p{code}" for code in codes]])
def test_a_large_patient_does_not_take_the_words(convert):
    descriptors = torch.cat([points(5000, 2), points(100, 2, seed=1) + 8])
    patients = convert([7] * 5000 + [3] * 100)

    def words_of_the_small_patient(patients):
        centres = Vocabulary(20, sample=200).fit(descriptors, patients).centres_
        return int((centres.mean(1) > 4).sum())

    assert words_of_the_small_patient(patients) >= 8
    assert words_of_the_small_patient(None) <= 4


def test_quota_example():
    assert balanced_quota([100, 5, 100, 10], ["a", "a", "b", "c"], 70) == [25, 5, 30, 10]


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 4))), st.integers(0, 400))
def test_quota_is_complete_and_fair(cases, total):
    available, patients = [case[0] for case in cases], [case[1] for case in cases]
    quota = balanced_quota(available, patients, total)
    assert sum(quota) == min(total, sum(available))
    assert all(0 <= amount <= supply for amount, supply in zip(quota, available, strict=True))
    taken, left = [0] * 5, [0] * 5
    for (supply, patient), amount in zip(cases, quota, strict=True):
        taken[patient] += amount
        left[patient] += supply - amount
    assert all(not rest or part >= max(taken) - 1 for part, rest in zip(taken, left, strict=True))


def test_state_round_trip():
    descriptors = points(1, 200, 5)
    words = Vocabulary(6).fit(descriptors[0])
    loaded = Vocabulary(6).load_state(load(save(words.state())))
    assert torch.equal(loaded.transform(descriptors), words.transform(descriptors))


@SOFT_AND_HARD
def test_bad_input(soft):
    good = points(30, 4)
    bad = torch.cat([good, torch.full((1, 4), torch.inf)])
    words = Vocabulary(5, soft=soft).fit(good)
    for message, call in [
        ("not fitted", lambda: Vocabulary().assign(good)),
        (r"words\.count.*sift\.step", lambda: Vocabulary(31).fit(good)),
        (r"words\.count is 0", lambda: Vocabulary(0).fit(good)),
        (r"words\.softness", lambda: Vocabulary(5, softness=2).fit(good)),
        (r"words\.sample", lambda: Vocabulary(5, sample=4).fit(good)),
        ("one a row", lambda: Vocabulary(5).fit(good, ["a"])),
        ("NaN", lambda: Vocabulary(5, sample=5).fit(bad)),
        ("NaN", lambda: words.assign(bad)),
        ("NaN", lambda: words.counts(bad)),
        ("NaN", lambda: words.transform(bad[None])),
        ("length 4", lambda: words.counts(points(3, 5))),
        ("no valid descriptor", lambda: words.transform(good[None], torch.zeros(1, 30) > 0)),
    ]:
        with pytest.raises(InputError, match=message):
            call()
