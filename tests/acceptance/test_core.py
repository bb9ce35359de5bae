import json

import numpy as np
import pytest
from PIL import Image

from pcle_torch import Atlas, Cohort, Settings
from tests.cohorts import write_rows

pytestmark = pytest.mark.acceptance


def test_glas_by_patient(pcle, real_data, tmp_path):
    words = ["protocol=lopo", "methods=[dense_sift]", "sift.radii=[30]", "sift.step=10"]
    status, out, _ = pcle(
        "evaluate", f"data.cohort={real_data / 'glas'}", f"output={tmp_path}", *words
    )
    print(out)
    assert status == 0
    figures = json.loads((tmp_path / "metrics.json").read_text())["methods"]["dense_sift"]
    assert figures["knn_accuracy"] >= 0.81
    assert figures["svm_accuracy"] >= 0.92


def test_turned_and_dimmed_stills_find_their_originals(real_data, tmp_path):
    stills = sorted((real_data / "pcle" / "stills").iterdir())
    write_rows(
        tmp_path / "cases.csv", [{"id": s.stem, "path": s, "patient": s.stem} for s in stills]
    )
    atlas, rng = Atlas.fit(Cohort.read(tmp_path), Settings()), np.random.default_rng(0)
    for still in stills:
        for angle in (90, 45, *rng.uniform(0, 360, 6)):
            turned = Image.open(still).convert("L").rotate(angle, Image.Resampling.BICUBIC)
            changed = np.asarray(turned) * rng.uniform(0.4, 1.2) + rng.choice([0, 10, 30])
            Image.fromarray(changed.round().clip(0, 255).astype(np.uint8)).save(tmp_path / "q.png")
            assert atlas.query(tmp_path / "q.png").neighbours[0].id == still.stem, angle
