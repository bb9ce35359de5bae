"""The tables and the t-SNE figure of Gu et al. 2016, and what histology contributes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pcle_torch.evaluation.outcome import Evaluation
from pcle_torch.models.search import pairwise
from pcle_torch.pipeline.catalogue import DIMENSIONS
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.methods import GU_METHODS, method_named
from pcle_torch.pipeline.radii import with_chosen_radii
from pcle_torch.report.answer.timeline import NO_CLASS, class_colours
from pcle_torch.report.comparisons import CORRECTED
from pcle_torch.report.exhibits import Metrics, Plot, Table, panels
from pcle_torch.report.wording import marked, title

MAPPED = ("dense_sift", "texton", "hog", "joined_svm", "mvcca", "mvmme")
MOST_POINTS = 1000


def embedding_tables(metrics: Metrics, positive: str | None) -> Iterator[Table]:
    figures = metrics["methods"]
    if not any(method.startswith(("mvmme", "mvcca", "cca_")) for method in figures):
        return
    measures = ["svm_sensitivity", "svm_specificity"]
    if not positive:
        measures = [f"svm_sensitivity:{label}" for label in metrics["classes"]]
    measures.append("svm_accuracy")
    if "fine_accuracy" in next(iter(figures.values())):
        measures.append("fine_accuracy")

    def table(name: str, heading: str, first: list[str], rows: dict[str, list[Any]]) -> Table:
        body = [
            [*start, *map(figures[m].get, measures)] for m, start in rows.items() if m in figures
        ]
        return Table(name, heading, [*first, *map(title, measures)], body)

    cut = [name.removesuffix("_key_frames") for name in figures if name.endswith("_key_frames")]
    forms = {"_key_frames": "key frames", "": "whole mosaics"}
    sizes = {f"mvmme_{count}d": [count] for count in DIMENSIONS}
    for own in (
        table("methods", "Methods", ["method"], {name: [name] for name in GU_METHODS}),
        table(
            "key-frames",
            "Key frames against whole mosaics",
            ["method", "described"],
            {name + suffix: [name, form] for name in cut for suffix, form in forms.items()},
        ),
        table("dimensions", "The embedding's dimension", ["dimensions"], sizes),
        _histology(metrics),
    ):
        if len(own.rows) > 1:
            yield own


def _histology(metrics: Metrics) -> Table:
    figures = metrics["methods"]
    tests = {(test["measure"], test["a"], test["b"]): test for test in metrics["tests"]}
    rows = [
        [
            *(method, title(measure), value, figures[control].get(measure)),
            metrics["chance"][method].get(measure, ""),
            *(tests.get((measure, method, control), {}).get(p, "") for p in ("p", "p_adjusted")),
        ]
        for method, own in figures.items()
        if (control := f"{method}_shuffled") in figures
        for measure, value in own.items()
        if measure in ("svm_accuracy", "fine_accuracy") or "histology" in measure
    ]
    header = ["method", "measure", "with its own histology", "shuffled", "chance", "p by patient"]
    note = (
        "The same fit with the training histology dealt out again within each class. Where the two "
        "agree, it does not matter which image belongs to which case. Own histology AUC is the "
        "share of the training histology that lies further from a held-out mosaic than its own. "
        "The correction is for all the tests between methods."
    )
    return Table("histology", "What the histology contributes", [*header, CORRECTED], rows, note)


def maps(evaluation: Evaluation, run: Run) -> Iterator[Plot]:
    """t-SNE of each representation, as fitted by `run` on the first fold."""
    from sklearn.manifold import TSNE

    names = [name for name in MAPPED if name in evaluation.scores] or list(evaluation.scores)[:6]
    assert run.training is not None
    settings = with_chosen_radii(run.training, run.store)
    rng, count = np.random.default_rng(evaluation.settings.seed), len(evaluation.cohort)
    rows = np.sort(rng.permutation(count)[:MOST_POINTS])
    labels, held = evaluation.truth.labels[rows], np.isin(rows, evaluation.folds[0].test)
    note = (
        "Fitted on the first fold. Only the ringed cases were held out; the rest were learned from."
    )
    colours = class_colours(evaluation.truth.classes, evaluation.truth.positive)
    plot = Plot("tsne", "t-SNE of each representation", note)
    with panels(plot, len(names), evaluation.simulated, columns=3, size=(2.8, 2.5)) as axes:
        for own, name in zip(axes, names, strict=True):
            method = method_named(name, settings)
            signatures = run.output(method.signature)[rows]
            points = TSNE(
                perplexity=min(30, (len(rows) - 1) / 3),
                metric="precomputed",
                init="random",
                random_state=evaluation.settings.seed,
            ).fit_transform(pairwise(signatures, signatures, method.distance).cpu().numpy())
            for code in np.unique(labels):
                label = evaluation.truth.classes[code] if code >= 0 else "no label"
                colour = colours[label] if code >= 0 else NO_CLASS
                x, y = points[labels == code].T
                own.scatter(x, y, s=10, c=colour, label=label, linewidths=0)
            x, y = points[held].T
            own.scatter(x, y, s=34, c="none", edgecolors="black", linewidths=0.6, label="held out")
            own.set(title=marked(name), xticks=[], yticks=[])
    yield plot
