import numpy as np
import pytest
import scipy.linalg
import torch
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.svm import SVC

from pcle_torch import MVMME, InputError
from pcle_torch.models.cca import CCAProblem
from pcle_torch.models.mvmme import Choice, Paired, laplacian_term, solve
from pcle_torch.models.subspaces import smallest_eigenpairs
from tests.support import check_follows_device


def sample(n, widths=(12, 7), seed=0, link=0.0):
    """Views, labels, fine labels and histology. `link` ties a row to its own histology."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    fine, own = np.arange(n) % 4, link * rng.normal(size=(n, 3))
    *views, histology = (
        fixed.normal(size=(4, d))[fine] + own @ fixed.normal(size=(3, d)) + rng.normal(size=(n, d))
        for d in (*widths, 9)
    )
    return [view * 10**i + 5 for i, view in enumerate(views)], fine % 2, fine, histology


def scaled(rows):
    return (rows - rows.mean(0)) / np.sqrt(rows.var(0).sum())


def dense(views, labels, fine, histology, owners, c, alpha, pairing):
    """The problem as written, with every matrix formed."""

    def side(parts):
        parts = [scaled(part) for part in parts]
        x, n = np.hstack(parts), len(parts[0])
        z = np.mean([np.exp(-cdist(p, p, "sqeuclidean") / 2) for p in parts], 0)
        ridge = alpha * np.trace(x.T @ x / n) / np.linalg.matrix_rank(x) * np.eye(x.shape[1])
        return x, x.T @ (np.diag(z.sum(1)) - z) @ x / n**2 + z.mean() * ridge, x.T @ x / n + ridge

    (x, gx, hx), (y, gy, hy) = side(views), side([histology])
    s = (labels[:, None] == labels[owners]) * (1 + (fine[:, None] == fine[owners]))
    coupling = c * (x.T @ s @ y / s.size + pairing * x[owners].T @ y / len(y))
    whole = np.block([[gx, -coupling], [-coupling.T, gy]])
    values, vectors = scipy.linalg.eigh(whole, scipy.linalg.block_diag(hx, hy))
    wx, wy = np.split(vectors[:, :c] * 2**0.5, [x.shape[1]])
    signs = np.sign(wx[abs(wx).argmax(0), np.arange(c)])
    return values[:c], x @ wx * signs, y @ wy * signs


@pytest.mark.parametrize(("n", "widths"), [(60, (12, 7)), (20, (40, 30))])
@pytest.mark.parametrize(("c", "alpha", "pairing"), [(3, 1, 0), (5, 0.2, 0.7)])
def test_eigenpairs_match_the_dense_problem(device, n, widths, c, alpha, pairing):
    views, labels, fine, histology = sample(n, widths)
    owners = np.arange(n)[: n // 2 + 1]
    values, mosaics, slides = dense(
        views, labels, fine, histology[owners], owners, c, alpha, pairing
    )
    given = [torch.tensor(view).to(device) for view in views]
    model = MVMME(c, ridge=alpha, pairing=pairing).fit(
        given, labels, fine, histology[owners], owners
    )
    np.testing.assert_allclose(model.eigenvalues_.cpu(), values, atol=1e-10)
    np.testing.assert_allclose(model.transform(given).cpu(), mosaics, atol=1e-8)
    np.testing.assert_allclose(model.transform_histology(histology[owners]), slides, atol=1e-8)


@pytest.mark.parametrize(("alpha", "value", "size"), [(0, -0.364665, 1), (1, 0.101501, 0.5**0.5)])
def test_the_first_worked_example(alpha, value, size):
    x = np.array([[-1.0], [-1], [1], [1]])
    model = MVMME(1, ridge=alpha).fit([x], [0, 0, 1, 1], histology=[[-1], [1]], histology_of=[0, 2])
    assert model.eigenvalues_.item() == pytest.approx(value, abs=1e-6)
    np.testing.assert_allclose(model.transform([x]), size * x)


def test_the_second_worked_example():
    x, y = np.array([[0, 1], [1, 0], [3, 1], [4, 4]]), [[0], [2], [5]]
    model = MVMME(1).fit([x], list("aabb"), histology=y, histology_of=[0, 2, 3])
    assert model.eigenvalues_.item() == pytest.approx(0.143908, abs=1e-6)
    found = np.vstack([model.transform([x]), model.transform_histology(y)])[:, 0]
    expected = [-0.805728, -0.728807, 0.207298, 1.327237, -0.727766, -0.103967, 0.831732]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_only_the_pairing_term_sees_which_histology_is_whose():
    views, labels, fine, histology = sample(40, link=1)
    swapped = np.roll(np.arange(40), 4)  # to another row with the same labels
    for pairing, same in ((0, True), (1, False)):
        first, second = (
            MVMME(3, pairing=pairing).fit(views, labels, fine, histology, rows).transform(views)
            for rows in (np.arange(40), swapped)
        )
        assert np.allclose(first, second) == same


@pytest.mark.parametrize(("link", "used"), [(0, False), (1.5, True)])
def test_the_pairing_is_chosen_where_it_helps(link, used):
    views, labels, fine, histology = sample(160, link=link)
    assert (MVMME(pairing="auto").fit(views, labels, fine, histology).pairing_ > 0) == used


def test_auto_keeps_the_dimensions_that_carry_labels():
    views, labels, fine, histology = sample(60)
    sizes = [
        MVMME("auto", pairing=pairing).fit(views, labels, own, histology).n_components_
        for own, pairing in ((None, 0), (fine, 0), (np.eye(4)[fine], 0), (None, 1))
    ]
    assert sizes == [1, 3, 3, 9]


@pytest.mark.filterwarnings("ignore:There is no histology")
@pytest.mark.parametrize("kind", ["none", "one class", "duplicates", "constants", "sampled"])
def test_awkward_data_still_classifies(kind):
    (views, labels, fine, histology), (new, truth, *_) = sample(80), sample(200, seed=1)
    clean = MVMME("auto").fit(views, labels, fine, histology)
    usual = SVC().fit(clean.transform(views), labels).score(clean.transform(new), truth)
    owners = {"none": [], "one class": np.arange(0, 80, 2)}.get(kind, np.arange(40))
    if kind == "duplicates":
        views = [np.tile(view[:40], (2, 1)) for view in views]
    if kind == "constants":
        views, new = ([*own, np.full((len(own[0]), 3), 0.1)] for own in (views, new))
    model = MVMME("auto", laplacian_rows=30 if kind == "sampled" else 2000)
    embedded = model.fit_transform(
        views, labels, fine_labels=fine, histology=histology[owners], histology_of=owners
    )
    assert SVC().fit(embedded, labels).score(model.transform(new), truth) > usual - 0.03 > 0.9


def test_a_class_without_histology_is_named():
    views, labels, _, histology = sample(20)
    with pytest.warns(UserWarning, match=r"no histology of \[1\]"):
        MVMME(2).fit(views, labels, histology=histology[::2], histology_of=np.arange(0, 20, 2))


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"n_components": 40}, {}, "holds only"),
        ({"ridge": -1}, {}, "ridge"),
        ({}, {"labels": np.zeros(20)}, "one class"),
        ({}, {"labels": np.zeros(3)}, "labels has shape"),
        ({}, {"views": [np.ones((20, 3))]}, "are the same"),
        ({}, {"views": [np.full((20, 3), np.nan)]}, "NaN"),
        ({}, {"histology": np.eye(2), "histology_of": [0, 20]}, "histology_of"),
        ({}, {"histology": np.eye(2)}, "histology_of"),
        ({}, {"fine_labels": np.full((20, 2), 2)}, "fine_labels"),
    ],
)
def test_bad_input_is_named(settings, change, message):
    views, labels, *_ = sample(20)
    with pytest.raises(InputError, match=message):
        MVMME(**settings).fit(**{"views": views, "labels": labels} | change)


def test_it_behaves_as_an_estimator():
    views, labels, *_ = sample(20)
    model = clone(MVMME(2, pairing=0.5))
    assert model.get_params()["pairing"] == 0.5
    with pytest.raises(NotFittedError):
        model.transform(views)
    tensors = [torch.tensor(view).float() for view in views]
    assert model.fit(tensors, torch.tensor(labels)).transform(tensors).dtype == torch.float32
    with pytest.raises(InputError, match="features"):
        model.transform(views[::-1])


def test_two_block_mvcca_is_cca():
    (x, _), labels, _, y = sample(100, link=1)
    data = Paired([torch.tensor(x)], torch.tensor(labels), None, torch.tensor(y), torch.arange(100))
    (found,) = solve([(CCAProblem(data), Choice(4, ridge=0))])
    qx, qy = (np.linalg.qr(rows - rows.mean(0))[0] for rows in (x, y))
    u, correlations, _ = np.linalg.svd(qx.T @ qy)
    np.testing.assert_allclose(-found.eigenvalues, correlations[:4])
    np.testing.assert_allclose(
        found.mosaics(torch.tensor(x)).abs(), abs(qx @ u[:, :4]) * 10, atol=1e-8
    )


@pytest.mark.parametrize("size", [2, 9])
def test_the_smallest_eigenpairs_are_found(device, size):
    half = torch.tensor(np.random.default_rng(0).normal(size=(size, size)))
    values, vectors = smallest_eigenpairs((half + half.T).to(device), 3)
    expected = torch.linalg.eigh(half + half.T)
    torch.testing.assert_close(values.cpu(), expected[0][:3])
    torch.testing.assert_close(vectors.abs().cpu(), expected[1][:, :3].abs())


def test_follows_the_device():
    def run(d):
        return laplacian_term(torch.ones(9, 5, device=d), [2, 3], torch.ones(5, 4, device=d))

    check_follows_device(run)
