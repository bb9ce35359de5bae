"""`experiment=best` on real tissue. benchmarks/accuracy.py has the longer runs, beside a peer."""

import pytest

from pcle_torch import Cohort, evaluate
from pcle_torch.cli.config import make_settings

pytestmark = pytest.mark.acceptance


def test_fusion_diagnoses_glas_over_three_folds(real_data):
    keys = ["experiment=best", "methods=[fused,fused_classical]", "protocol=kfold"]
    settings = make_settings([*keys, "protocol.folds=3"])
    found = evaluate(Cohort.read(real_data / "glas"), settings).metrics["methods"]
    assert found["fused"]["knn_accuracy"] >= 159 / 165
    assert found["fused"]["svm_accuracy"] >= 160 / 165
    assert found["fused_classical"]["knn_accuracy"] >= 0.90
