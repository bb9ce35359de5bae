"""The estimators in scikit-learn's tools."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import sklearn
import torch
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from pcle_torch import MVMME, DenseSIFT, FisherSemantics, InputError, Vocabulary, chi2_distance

ESTIMATORS = pytest.mark.parametrize(
    "model", [Vocabulary(2), FisherSemantics(), MVMME(1)], ids=repr
)
NAMED = {"check_fit_score_takes_y": "the second argument of fit has its released name, not y"}
EXCEPTIONS = {
    Vocabulary: NAMED,
    FisherSemantics: NAMED
    | {
        "check_estimators_dtypes": "it annotates with 2, which is neither present nor absent",
        "check_fit2d_1feature": "it annotates with 2, too",
        "check_fit2d_predict1d": "transform takes one (K,) signature, as released",
    },
    MVMME: NAMED,
}
PATIENTS = np.arange(24) // 2
LABELS = PATIENTS // 6


def features(*shape, seed=0):
    """24 rows, which differ by class."""
    return (np.random.default_rng(seed).normal(size=(24, *shape)).T + 3 * LABELS).T


def ragged():
    return [own[: 10 + number] for number, own in enumerate(features(40, 3))]


@ESTIMATORS
def test_scikit_learns_checks_pass_but_for_those_listed(model):
    results = check_estimator(model, on_fail=None, on_skip=None)
    failed = {r["check_name"]: str(r["exception"]) for r in results if r["status"] == "failed"}
    assert failed.keys() == EXCEPTIONS[type(model)].keys(), "\n".join(map(str, failed.items()))
    assert sum(r["status"] == "passed" for r in results) > 40


@ESTIMATORS
def test_use_before_fitting_is_both_errors(model):
    with pytest.raises(NotFittedError) as caught:
        model.transform(features(3))
    assert isinstance(caught.value, InputError)


@pytest.mark.parametrize("images", [features(40, 3), ragged(), torch.tensor(features(40, 3))])
def test_a_pipeline_of_words_does_not_take_labels_for_patients(images):
    def centres(*data, **named):
        return Vocabulary(4, sample=60).fit(*data, **named).centres_

    rows = np.concatenate(list(images))
    owners = np.repeat(PATIENTS, [len(own) for own in images])
    plain, balanced = centres(rows), centres(rows, owners)
    assert not plain.equal(balanced) and centres(images, LABELS).equal(plain)
    model = make_pipeline(Vocabulary(4, sample=60), SVC())
    assert model.fit(images, LABELS)[0].centres_.equal(plain)
    assert model.fit(images, LABELS, vocabulary__patients=PATIENTS)[0].centres_.equal(balanced)
    assert (pickle.loads(pickle.dumps(model)).predict(images) == LABELS).all()
    assert cross_val_score(model, images, LABELS, groups=PATIENTS, cv=GroupKFold(2)).min() == 1


def test_a_ragged_list_equals_a_masked_batch():
    batch, valid = features(40, 3), np.arange(40) < 10 + np.arange(24)[:, None]
    words = Vocabulary(4).fit(ragged())
    expected = words.transform(descriptors=torch.tensor(batch), valid=torch.tensor(valid)).numpy()
    for given in ((ragged(),), (np.array(ragged(), object),), (batch, valid), ([*batch], [*valid])):
        found = words.transform(*given)
        assert isinstance(found, np.ndarray)
        np.testing.assert_allclose(found, expected)
    assert isinstance(words.transform([*map(torch.tensor, ragged())]), torch.Tensor)
    with pytest.raises(InputError, match="Image 1 of the batch has no valid"):
        words.transform([batch[0], batch[0, :0]])
    with pytest.raises(InputError, match=r"lengths \[2, 3\]"):
        words.fit([batch[0], batch[0, :, :2]])


@pytest.mark.parametrize("routing", [False, True])
def test_mvmme_is_split_by_rows_with_its_histology(routing):
    rows, slides, fine = features(7), features(5, seed=1), PATIENTS // 3
    slides[::3] = np.nan
    embed, folds = MVMME(2, pairing=0.5, view_widths=[3, 4]), GroupKFold(2)
    with sklearn.config_context(enable_metadata_routing=routing):
        if routing:
            embed.set_fit_request(histology=True, fine_labels=True)
            data, groups = {"histology": slides, "fine_labels": fine, "groups": PATIENTS}, None
        else:
            data, groups = {"mvmme__histology": slides, "mvmme__fine_labels": fine}, PATIENTS
        model = make_pipeline(embed, SVC())
        done = cross_validate(
            model,
            rows,
            LABELS,
            groups=groups,
            cv=folds,
            params=data,
            return_estimator=True,
            return_indices=True,
        )
        search = GridSearchCV(model, {"mvmme__ridge": [0.1, 1]}, cv=folds, error_score="raise")
        assert search.fit(rows, LABELS, **{"groups": PATIENTS} | data).best_score_ > 0.9
    for fitted, train in zip(done["estimator"], done["indices"]["train"], strict=True):
        owners = np.flatnonzero(train % 3)
        views = np.split(rows[train], [3], 1)
        direct = MVMME(2, pairing=0.5).fit(
            views, LABELS[train], fine[train], slides[train][owners], owners
        )
        torch.testing.assert_close(fitted[0].weights_, direct.weights_)


def test_fisher_weights_in_a_grid_search():
    model = make_pipeline(FisherSemantics(), SVC())
    search = GridSearchCV(model, {"fishersemantics__epsilon": [0, 1]}, cv=GroupKFold(2))
    assert search.fit(features(6), LABELS, groups=PATIENTS).best_score_ == 1


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint8])
def test_fisher_weights_take_any_type_and_a_single_word(dtype):
    rows = np.array([[8], [6], [3], [1]], dtype)
    assert FisherSemantics(0).fit_transform(rows, [1, 1, 0, 0]).tolist() == (2.5 * rows).tolist()


def test_arrays_go_from_images_to_distances_as_tensors_do():
    def distances(images):
        out = DenseSIFT(12, 8)(images)
        words = Vocabulary(4).fit(out.descriptors[out.valid])
        assert type(words.assign(out.descriptors)) is type(images)
        signatures = words.transform(out.descriptors, out.valid)
        return chi2_distance(signatures, signatures)

    images = np.random.default_rng(0).integers(256, size=(3, 1, 48, 48), dtype=np.uint8)[..., ::-1]
    found = distances(images)
    assert found.any() and torch.from_numpy(found).equal(distances(torch.tensor(images.copy())))


def test_the_example(capsys):
    names = runpy.run_path(str(Path(__file__).parents[2] / "examples/grid_search.py"))
    assert names["search"].best_score_ > 0.9 and "words__count" in capsys.readouterr().out
