from dataclasses import replace
from itertools import combinations

import pytest
import torch

from pcle_torch import Atlas, Cohort
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.intake import take_in
from pcle_torch.pipeline.steps.end_to_end import EndToEnd
from pcle_torch.pipeline.steps.learned_distance import OUTCOMES, LinearMetric, WordWeights
from pcle_torch.pipeline.steps.words import Joined, Words, count_words
from pcle_torch.pipeline.views.classical import sift_views
from tests.cohorts import quick_settings, texture_cohort, write_rows


def settings_for(soft=True, output=None, **metric):
    settings = quick_settings(output=output)
    settings.sift.radii, settings.words.soft = [8, 12], soft
    settings.metric = replace(settings.metric, steps=8, end_to_end_steps=8, **metric)
    return settings


def fitting(folder, settings, rows=range(16)):
    words = [Words(view, 12) for view in sift_views(settings)]
    cohort, store = take_in(Cohort.read(folder), settings, words)
    return words, Run.fitting(store, cohort, rows)


@pytest.fixture(scope="module")
def rated(tmp_path_factory):
    """Only the first 8 cases are rated, and never +2."""
    folder = texture_cohort(tmp_path_factory.mktemp("rated"))
    ids = [case.id for case in Cohort.read(folder).cases][:8:2]
    write_rows(
        folder / "ratings.csv", [{"a": a, "b": b, "score": 1} for a, b in combinations(ids, 2)]
    )
    return folder


@pytest.mark.parametrize("kind", [WordWeights, EndToEnd])
def test_learned_signatures_come_from_the_state_alone(kind, textures):
    words, run = fitting(textures, settings_for(select=False))
    step, plain = kind(words), run.output(Joined(words))
    centres = run.state(words[0])["centres"].clone()
    signatures = run.output(step)
    assert run.state(step)["outcome"] == 0 and run.state(words[0])["centres"].equal(centres)
    assert not signatures.requires_grad and (signatures - plain).abs().max() > 0.005
    torch.testing.assert_close(signatures.view(16, 2, 12).sum(2), torch.full((16, 2), 0.5))
    stored = Run(run.store, {step.name: run.state(step)} if kind is EndToEnd else run.states)
    torch.testing.assert_close(stored.output(step), signatures)
    for lexicon in step.lexicons(stored):
        torch.testing.assert_close(count_words(lexicon, stored), signatures[:, lexicon.columns])


@pytest.mark.parametrize("kind", [WordWeights, EndToEnd, lambda x: LinearMetric(Joined(x))])
def test_calibration_refits_a_metric_without_the_held_out_labels(kind, textures):
    def signatures(swap):
        words, run = fitting(textures, settings_for(select=False))
        step, training = kind(words), run.training
        whole = run.output(step)
        if swap:
            training.labels[12:] = 1 - training.labels[12:]
        return whole, run.output(step, training.refitted(step, torch.arange(12)))

    (whole, refitted), (_, swapped) = signatures(False), signatures(True)
    assert (whole - refitted).abs().max() > 1e-4
    torch.testing.assert_close(refitted, swapped)


@pytest.mark.parametrize("soft", [True, False])
def test_without_a_very_similar_pair_nothing_changes(soft, rated, caplog):
    words, run = fitting(rated, settings_for(soft))
    plain = Joined(words)
    for step in (WordWeights(words), EndToEnd(words), LinearMetric(plain)):
        torch.testing.assert_close(run.output(step), run.output(plain))
        assert "no training pair is very similar" in OUTCOMES[run.state(step)["outcome"]]
    assert caplog.text.count("no training pair is very similar") == 3


def test_a_fold_without_ratings_does_not_turn_to_labels(rated):
    words, run = fitting(rated, settings_for(select=False), range(8, 16))
    assert "no pair of training cases" in OUTCOMES[run.state(WordWeights(words))["outcome"]]


def test_labels_teach_when_asked_and_learned_words_are_soft(rated):
    words, run = fitting(rated, settings_for(soft=False, select=False, target="labels"))
    assert all(lexicon.vocabulary.soft for lexicon in EndToEnd(words).lexicons(run))
    assert not words[0].lexicons(run)[0].vocabulary.soft


def test_a_fit_replaces_the_logs_of_other_data(textures, tmp_path):
    states, folder = [], tmp_path / "metric/end_to_end-words.sift8.12-words.sift12.12/all"
    for rows in (range(16), range(12), range(16)):
        words, run = fitting(textures, settings_for(output=str(tmp_path), select=False), rows)
        states.append(run.state(EndToEnd(words)))
    assert [*tmp_path.rglob("*.ckpt")] == [folder / "final/latest.ckpt"]
    assert [*tmp_path.rglob("*.csv")] == [folder / "final/version_0/metrics.csv"]
    assert all(value.equal(states[2][key]) for key, value in states[0].items())
    assert not states[0]["centres0"].equal(states[1]["centres0"])


def test_a_stored_atlas_searches_with_its_learned_words(textures, tmp_path):
    atlas = Atlas.fit(Cohort.read(textures), settings_for(select=False, target="labels"))
    assert atlas.method.name == "dense_sift_end_to_end"
    nearest = Atlas.load(atlas.save(tmp_path / "atlas")).query(textures / "p3-1.png").neighbours[0]
    assert nearest.id == "p3-1" and nearest.distance < 1e-5
