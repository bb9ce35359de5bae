import math

import pytest
import torch

from pcle_torch.errors import InputError
from pcle_torch.models.decision import weighed
from pcle_torch.models.operating_point import choose_point, counts_at
from pcle_torch.settings.operating_point import Goal
from tests.models.reference import seeded


def cases(count, gap, prevalence=0.4, seed=0):
    generator = seeded(seed)
    ill = torch.rand(count, generator=generator) < prevalence
    return (
        torch.randn(count, generator=generator).double() + gap * (ill.double() - 0.5)
    ).sigmoid(), ill


def measures(threshold, shares, ill):
    called = shares >= threshold
    pairs = {"sensitivity": called[ill], "specificity": ~called[~ill]}
    pairs |= {"ppv": ill[called], "npv": ~ill[~called]}
    return {name: float(right.double().mean()) for name, right in pairs.items()}


@pytest.mark.parametrize("measure", ["npv", "ppv", "sensitivity", "specificity"])
def test_the_goal_holds_on_new_cases_and_costs_no_more_than_it_must(measure):
    point = choose_point(*cases(3000, 1.5), Goal(measure, 0.9))
    assert point["met"]
    found = measures(point["threshold"], *cases(50_000, 1.5, seed=1))
    assert found[measure] == pytest.approx(0.9, abs=0.03)


def test_counts_are_those_of_the_calls():
    shares, ill = cases(50, 1)
    for threshold, counts in zip(shares, counts_at(shares, shares, ill).tolist(), strict=True):
        called = shares >= threshold
        cells = called & ill, called & ~ill, ~called & ~ill, ~called & ill
        assert counts == [int(cell.sum()) for cell in cells]


def test_a_rare_disease_is_not_waved_through_for_its_npv():
    shares, ill = cases(3000, 2.5, prevalence=0.05)
    point = choose_point(shares, ill, Goal("npv", 0.9))
    assert measures(point["threshold"], shares, ill)["sensitivity"] > 0.8


def test_noise_cannot_meet_it_even_with_a_few_lucky_cases():
    shares, ill = cases(200, 0, prevalence=0.5)
    ill[shares.argsort()[:4]] = False
    ill[shares.argsort()[4:7]] = True
    assert not choose_point(shares, ill, Goal("npv", 0.9))["met"]
    assert not choose_point(shares * math.nan, ill, Goal("npv", 0.9))["met"]


def test_the_disease_is_called_from_the_threshold_whatever_the_other_classes():
    shares = torch.tensor([[0.7, 0.21, 0.09], [0.4, 0.19, 0.41], [0.0, 1, 0], [1.0, 0, 0]])
    state = {"stakes": torch.ones(3), "threshold": torch.tensor(0.2)}
    state["positive"] = torch.tensor([False, True, False])
    assert weighed(shares, state).argmax(1).tolist() == [1, 2, 1, 0]


@pytest.mark.parametrize("text", ["npv=0.9", "NPV = 90%", "npv>=.9", "npv=0,9", {"npv": 0.9}])
def test_spellings(text):
    assert Goal.read(text) == ("npv", 0.9)


@pytest.mark.parametrize("text", ["npv=90", "npv", "recall=0.9", 1, 0, True, "npv=0.9,ppv=0.5"])
def test_what_is_unclear_is_refused(text):
    with pytest.raises(InputError, match="or a threshold"):
        Goal.read(text)
