"""MVMME on handwritten digits: three views, pixels as the second modality, parity as the class."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from pcle_torch import MVMME

pytestmark = pytest.mark.acceptance


def draws(real_data, count):
    """Ten times: training views, digits and pixels, then the same for 1,000 other rows."""
    data = np.load(real_data / "mfeat" / "mfeat.npz")
    arrays, digits = (
        [data[name].astype(float) for name in ("fou", "fac", "zer", "pix")],
        data["digit"],
    )
    for seed in range(10):
        order = np.random.default_rng(seed).permutation(len(digits))
        train = order[:count]
        *views, pixels = [(a - a[train].mean(0)) / (a[train].std(0) + 1e-9) for a in arrays]
        yield [
            ([v[rows] for v in views], digits[rows], pixels[rows])
            for rows in (train, order[-1000:])
        ]


@pytest.mark.parametrize(("count", "least"), [(100, 0.96), (340, 0.98)])
def test_held_out_accuracy(real_data, count, least):
    scores, half = [], np.arange(count // 2)
    for (views, digits, pixels), (new, truth, _) in draws(real_data, count):
        model = MVMME().fit(views, digits % 2, digits, pixels[half], half)
        svm = SVC(C=10).fit(model.transform(views), digits % 2)
        scores.append(svm.score(model.transform(new), truth % 2))
    print(f"mfeat, {count} training rows: accuracy {np.mean(scores):.3f}")
    assert np.mean(scores) >= least


def test_the_pairing_term_retrieves_the_digit_from_parity_alone(real_data):
    found, half = {0: [], "auto": []}, np.arange(170)
    for (views, digits, pixels), (new, truth, images) in draws(real_data, 340):
        for pairing, scores in found.items():
            model = MVMME(pairing=pairing).fit(views, digits % 2, None, pixels[half], half)
            queries = model.transform([view[:500] for view in new])
            distances = cdist(queries, model.transform_histology(images[500:]), "cosine")
            scores.append(np.mean(truth[500:][distances.argmin(1)] == truth[:500]))
    print({f"mfeat, pairing {weight}": np.mean(own).round(3) for weight, own in found.items()})
    assert np.mean(found["auto"]) >= 0.70 and np.mean(found[0]) < 0.35
