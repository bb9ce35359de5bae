"""`experiment=best` beside plain DINOv2-small on the same folds, with exact tests by patient.

Plain DINOv2: the short side at 224 px, the class token joined to the mean patch token, and the
cosine distance. It enters as precomputed features, so both are scored by the same code.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.harness import DATA, Row, publish
from pcle_torch import Cohort, evaluate
from pcle_torch.cli.config import make_settings
from pcle_torch.evaluation.concepts import ALL_PAIRS
from pcle_torch.evaluation.statistics.paired import Verdict, compare, corrected
from pcle_torch.nn.deep import IMAGENET_MEAN, IMAGENET_STD

PROTOCOLS = {"glas": ["protocol=lopo"], "rocks": ["protocol=kfold", "protocol.folds=3"]}
METHODS = ("fused", "fused_classical", "plain")
# By cohort and measure: the least for `fused`, and for `fused_classical`.
TARGETS: dict[str, dict[str, tuple[float, float | None]]] = {
    "glas": {"knn_accuracy": (159 / 165, 0.90), "svm_accuracy": (160 / 165, 0.95)},
    "rocks": {"kendall_tau": (0.25, None), "concept_auc": (0.96, None)},
}


@torch.no_grad()
def with_plain_features(cohort: Cohort, folder: Path) -> Cohort:
    from transformers import AutoModel

    network = AutoModel.from_pretrained("facebook/dinov2-small")
    mean, std = (torch.tensor(x).view(3, 1, 1) for x in (IMAGENET_MEAN, IMAGENET_STD))
    cases = []
    for number, case in enumerate(cohort.cases):
        image = Image.open(str(case.recordings[0].path)).convert("L")
        width, height = (round(side * 16 / min(image.size)) * 14 for side in image.size)
        pixels = (
            torch.tensor(np.array(image.resize((width, height), Image.Resampling.BICUBIC))) / 255
        )
        hidden = network(((pixels - mean) / std)[None]).last_hidden_state[0]
        np.save(folder / f"{number}.npy", torch.cat([hidden[0], hidden[1:].mean(0)]).numpy())
        recording = replace(case.recordings[0], features={"plain": folder / f"{number}.npy"})
        cases.append(replace(case, recordings=(recording,)))
    return replace(cohort, cases=tuple(cases))


def figures_of(name: str) -> dict[str, Any]:
    cohort = Cohort.read(DATA / name)
    ours = make_settings(["experiment=best", "methods=[fused,fused_classical]", *PROTOCOLS[name]])
    figures = evaluate(cohort, ours).figures
    with tempfile.TemporaryDirectory() as scratch:  # apart, or `fused` would take it in as a view
        peer = make_settings(["methods=[plain]", *PROTOCOLS[name]])
        figures |= evaluate(with_plain_features(cohort, Path(scratch)), peer).figures
    return figures


def run() -> list[Row]:
    """`fused` is tested against plain DINOv2 on each measure, and the four tests are one family."""
    rows, tests = [], dict[str, Verdict]()
    for name in PROTOCOLS:
        figures = figures_of(name)
        for measure, targets in TARGETS[name].items():
            for method, target in zip(METHODS, (*targets, None), strict=True):
                own = figures[method][measure]
                detail = "{:.3f} to {:.3f}".format(*own.interval)
                rows.append(
                    Row(f"{name}, {measure}, {method}", own.value, "", target, detail=detail)
                )
            tested = ALL_PAIRS if measure == "concept_auc" else measure
            tests[f"{name}, {tested}"] = compare(figures["fused"][tested], figures["plain"][tested])
    for name, test in zip(tests, corrected([*tests.values()]), strict=True):
        detail = f"p {test.p:.3f}, corrected {test.p_adjusted:.3f}"
        rows.append(Row(f"{name}, fused less plain", test.difference or 0, "", detail=detail))
    return rows


if __name__ == "__main__":
    publish("accuracy", run())
