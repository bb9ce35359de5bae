import pytest
import torch

from pcle_torch.models.disagreement import RATE, Disagreement


def shares(scores):
    return torch.stack([(-scores).sigmoid(), scores.sigmoid()], 1)


def fitted(mean=-4.0, spread=2.0, slope=0.0, patients=10, offsets=0.0):
    generator = torch.Generator().manual_seed(0)
    areas = torch.tensor([100.0, 300.0]).repeat(1000)
    scores = mean + slope * (areas / 300).log() + spread * torch.randn(2000, generator=generator)
    scores += offsets * torch.tensor([-1.0, 1]).repeat_interleave(patients // 2).repeat(
        2000 // patients
    )
    labels = torch.zeros(2000, dtype=torch.int64)
    return Disagreement().fit(shares(scores), areas, labels, torch.arange(2000) % patients)


def runs(model, scores, area=300.0, own=0):
    areas = torch.full((len(scores),), area)
    return model.runs(shares(torch.as_tensor(scores)), areas, areas, own)


def test_the_line_of_the_scores_is_recovered():
    line = fitted(-3, 1.5, -1).lines_[0, 1]
    torch.testing.assert_close(line, line.new_tensor([-3, -1, 1.5]), atol=0.1, rtol=0)


@pytest.mark.parametrize("length", [5, 50, 500])
def test_false_alarms_stay_within_the_bound_at_any_length(length):
    model, generator = fitted(), torch.Generator().manual_seed(1)
    videos = -4 + 2 * torch.randn(400, length, generator=generator)
    assert sum(bool(runs(model, video)) for video in videos) <= (RATE + 0.03) * 400


def test_the_limit_rises_with_the_length_and_falls_with_the_size_of_the_run():
    model = fitted()
    assert runs(model, [-4.0, -4, 1, -4, -4]) == [(1, range(2, 3))]
    assert runs(model, [-4.0] * 99 + [1]) == []
    assert runs(model, [-4.0] * 80 + [1] * 20) == [(1, range(80, 100))]


def test_smaller_stretches_need_more_where_they_stray_more():
    model, video = fitted(slope=-2), [-4.0, -4, 1, -4, -4]
    assert runs(model, video, 300)
    assert not runs(model, video, 100)


def test_a_patient_who_scores_high_throughout_needs_more():
    model = fitted(spread=1.6, offsets=1.2)
    assert model.likeness_[0, 1] == pytest.approx(1.2**2 / 2**2, abs=0.04)
    assert runs(model, [-4.0] * 30 + [2.0])
    assert not runs(model, [-0.5] * 30 + [2.0])
    assert runs(fitted(), [-0.5] * 30 + [2.0])


def test_a_stretch_must_be_clear_however_rare_its_score():
    model = fitted(-9, 0.5)
    assert runs(model, [-9.0, 0.3]) == []
    assert runs(model, [-9.0, 1, -9, 5]) == [(1, range(3, 4)), (1, range(1, 2))]


def test_too_few_patients_leave_the_fixed_limit():
    few, video = fitted(-1, 3, patients=2), [-4.0, -4, 3, -4, -4]
    assert not few.calibrated(0)
    assert runs(few, video) == runs(Disagreement(), video) == [(1, range(2, 3))]
    measured = Disagreement().load_state(fitted(-1, 3).state())
    assert measured.calibrated(0)
    assert not measured.calibrated(1)
    assert runs(measured, video) == []
