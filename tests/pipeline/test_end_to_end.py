import logging
import re
import runpy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from lightning import Trainer

from pcle_torch import Atlas, Cohort, CohortData, InputError, MetricLearning
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.intake import take_in
from pcle_torch.pipeline.methods import search_method
from pcle_torch.pipeline.steps.own import resolve_own
from pcle_torch.training.crops import CROPS, CropFeed
from tests.cohorts import quick_settings, texture_cohort

FILTERS, POOLING = (f"tests.pipeline.learners.{name}" for name in ("Filters", "Pooling"))


def settings_for(**values):
    settings = quick_settings(**values)
    keys = {"end_to_end_steps": 4, "cases": 8, "descriptors": 16, "module_rate": 0.01}
    settings.metric = replace(settings.metric, select=False, target="labels", **keys)
    return settings


def fitting(folder, settings, rows=range(16)):
    cohort = Cohort.read(folder)
    resolve_own(settings, cohort)
    step = search_method(settings, cohort).signature
    return step, Run.fitting(take_in(cohort, settings, [step])[1], cohort, rows)


def trainer(**keys):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    return Trainer(accelerator="cpu", enable_checkpointing=False, **quiet, **keys)


@pytest.mark.filterwarnings("ignore:::lightning")
def test_a_plain_trainer_learns_validates_and_resumes(tmp_path):
    settings, path = settings_for(), tmp_path / "half.ckpt"
    settings.metric.end_to_end_steps = 16
    cohort = Cohort.read(texture_cohort(tmp_path, patients=9))
    data, whole, half = CohortData(cohort, settings), MetricLearning(), MetricLearning(gamma=1)
    held = {cohort.cases[row].patient for row in data.held_out.rows}
    assert len(held) == 3 and not held & {cohort.cases[x].patient for x in data.judgements.cases}
    (first := trainer(max_epochs=6)).fit(whole, datamodule=data)
    assert first.global_step == 16 and first.callback_metrics["val_kendall_tau"] > 0.5
    assert whole.model.theta.any() and whole.hparams["module_rate"] == 0.01
    (second := trainer(max_epochs=3)).fit(half, datamodule=data)
    second.save_checkpoint(path)
    loaded = MetricLearning.load_from_checkpoint(path)
    torch.testing.assert_close(loaded.state_dict(), half.state_dict())
    (found,) = trainer().validate(loaded, datamodule=data, verbose=False)
    assert found["val_loss"] == pytest.approx(second.callback_metrics["val_loss"].item())
    trainer(max_epochs=6).fit(resumed := MetricLearning(), datamodule=data, ckpt_path=path)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
    with pytest.raises(InputError, match="too few"):
        CohortData(cohort.subset(range(8)), settings)


def test_a_trained_descriptor_serves_the_stored_atlas(textures, tmp_path):
    settings = settings_for(descriptor={"_target_": FILTERS}, trainer={"precision": "bf16-mixed"})
    atlas = Atlas.fit(Cohort.read(textures), settings)
    stored = Atlas.load(atlas.save(tmp_path / "atlas"), allow=FILTERS)
    nearest = stored.query(textures / "p3-1.png").neighbours[0]
    assert nearest.id == "p3-1" and nearest.distance < 1e-5 and not stored.settings.trainer
    step = stored.method.signature
    (lexicon,) = step.lexicons(Run(take_in(Cohort.read(textures), settings, [])[1], stored.states))
    trained, first = lexicon.view.module().inner, step.words[0].view.module().inner
    assert (trained.convolution.weight - first.convolution.weight).abs().max() > 0.01
    assert trained.unused.equal(first.unused) and not trained.norm.running_mean.any()


def test_each_fold_trains_the_descriptor_afresh(textures):
    own = {"views": {"mine": {"_target_": FILTERS}}, "method": "mine_end_to_end"}
    step, run = fitting(textures, settings_for(**own))
    runs = [Run.fitting(run.store, Cohort.read(textures), range(n)) for n in (12, 16, 12)]
    first, other, again = (each.output(step) for each in runs)
    assert first.equal(again) and not first.allclose(other, atol=1e-3)
    assert len({step.lexicons(each)[0].view.key for each in runs}) == 2


@pytest.mark.parametrize(
    ("gradient", "rate", "why"),
    [("no", 0.01, "no gradient reaches"), ("numpy", 0.01, "can be taken"), ("yes", 0, "rate is 0")],
)
def test_a_descriptor_that_cannot_learn_is_frozen(gradient, rate, why, textures, caplog):
    caplog.set_level(logging.INFO, "pcle_torch")
    settings = settings_for(descriptor={"_target_": FILTERS, "gradient": gradient})
    settings.metric.module_rate = rate
    step, run = fitting(textures, settings)
    assert "descriptor" not in run.state(step) and run.state(step)["steps"] == 4
    assert why in caplog.text


@pytest.mark.parametrize(
    "aggregation",
    [{"name": "vlad"}, *({"_target_": POOLING, "distance": x} for x in ("cosine", "chi2"))],
)
def test_other_aggregations_give_the_signatures_that_were_learned(
    aggregation, textures, monkeypatch
):
    step, run = fitting(textures, settings_for(aggregation=aggregation | {"count": 4}))
    chains, state = [], step._state
    monkeypatch.setattr(step, "_state", lambda *args: chains.append(args[0]) or state(*args))
    found, rows = run.output(step)[0], run.store.sample(step.words[0].view, 0)[None]
    if aggregation.get("distance") == "cosine":
        found = found / found.norm()
    expected = chains[0]([(rows, torch.ones(rows.shape[:2]))])[0]
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    moved = run.state(step)
    plain = step.words[0].module(run.state(step.words[0]), run.settings)
    if "aggregation0" in moved:
        assert not moved["aggregation0"][:5].allclose(plain.inner.layer.weight[0, :5], atol=1e-3)
    else:
        assert not moved["centres0"].allclose(plain.centres, atol=1e-3)


def test_crops_are_bounded_and_grow_until_they_are_usable():
    mosaic = Mosaic(torch.ones(300, 200, dtype=torch.uint8), torch.ones(300, 200, dtype=torch.bool))
    for least, shape in ((1, (32, 32)), (100, (128, 128)), (300, (300, 200))):
        feed = CropFeed(
            lambda row: [mosaic] * 3,
            lambda crops, least=least: [crop for crop in crops if len(crop.mask) >= least],
            **{"side": 32, "least": 1, "stride": 4, "cases": 4, "room": 2**20, "seed": 0},
            device=torch.device("cpu"),
        )
        ([[(image, mask)]],) = feed.inputs(0, [0], [0.99])
        assert image.shape[2:] == mask.shape[2:] == shape and len(feed._crops(0)) <= CROPS


@pytest.mark.filterwarnings("ignore:::lightning")
def test_the_example_learns(capsys):
    with torch.random.fork_rng([]):
        runpy.run_path(str(Path(__file__).parents[2] / "examples/own_network.py"))
    before, after = map(float, re.findall(r"(?:before|after): (.+)", capsys.readouterr().out))
    assert after > max(0.9, before + 0.05)
