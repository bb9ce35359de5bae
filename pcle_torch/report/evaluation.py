"""report.html: an evaluation's figures, confusion matrices and gallery."""

from collections.abc import Callable
from pathlib import Path

from pcle_torch.evaluation.outcome import Evaluation
from pcle_torch.report.gallery import examples
from pcle_torch.report.pages import write_page
from pcle_torch.report.wording import by_patient
from pcle_torch.settings import leaves

PROTOCOLS = {
    "kfold": "Cross-validation with folds by patient, stratified by class.",
    "lopo": "Leave one patient out.",
    "given": "The cohort's own folds.",
    "outside": "A trained atlas on an outside cohort. Nothing was fitted.",
}


def write_report(evaluation: Evaluation, folder: Path) -> Path:
    figures = evaluation.figures
    measures = list(dict.fromkeys(measure for own in figures.values() for measure in own))
    defined = [
        m for m in measures if any(m in own and not own[m].reason for own in figures.values())
    ]

    def where(test: Callable[[str], bool]) -> list[str]:
        return [measure for measure in defined if test(measure)]

    reasons: dict[str, dict[str, None]] = {}
    for own in figures.values():
        for measure, figure in own.items():
            if figure.reason and not by_patient(measure):
                reasons.setdefault(figure.reason, {})[measure] = None
    first = next(iter(figures))
    return write_page(
        folder / "report.html",
        "report.html",
        simulated=evaluation.simulated,
        metrics=evaluation.metrics,
        protocol=PROTOCOLS[evaluation.protocol],
        positive=evaluation.truth.positive,
        figures=figures,
        overall=where(lambda m: ":" not in m and not by_patient(m)),
        per_class=where(lambda m: ":" in m and not by_patient(m)),
        per_patient=where(by_patient),
        chance={m: c for own in evaluation.metrics["chance"].values() for m, c in own.items()},
        reasons=reasons,
        gallery_method=first,
        examples=examples(evaluation, first),
        settings=[(key, value) for key, value, _ in leaves(evaluation.settings)],
    )
