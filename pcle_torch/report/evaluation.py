"""report.html: an evaluation's results, with their tables and figures as files."""

from collections.abc import Callable, Iterator
from pathlib import Path

from pcle_torch.evaluation.outcome import Evaluation
from pcle_torch.io.files import write_text
from pcle_torch.pipeline.graph import Run
from pcle_torch.pipeline.methods import on_descriptor
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.report.andre import (
    concept_exhibits,
    rating_exhibits,
    whole_exhibits,
)
from pcle_torch.report.answer.timeline import class_colours
from pcle_torch.report.comparisons import all_figures, comparisons, poolings
from pcle_torch.report.decisions import decision_exhibits
from pcle_torch.report.exhibits import EXHIBITS, Plot, Section, Table, remove_exhibits
from pcle_torch.report.gallery import RETRIEVERS, Example, examples, explanation, preferred
from pcle_torch.report.gu import embedding_tables, maps
from pcle_torch.report.opening.methods import method_exhibits
from pcle_torch.report.opening.mistakes import mistakes
from pcle_torch.report.opening.standing import Standing
from pcle_torch.report.pages import render, write_page
from pcle_torch.report.study.breakdown import level_exhibits, subgroup_exhibits
from pcle_torch.report.trust import trust_exhibits
from pcle_torch.report.wording import by_patient
from pcle_torch.settings.choices import other_aggregation
from pcle_torch.settings.rules import leaves

PROTOCOLS = {
    "kfold": "Cross-validation with folds by patient, stratified by class.",
    "lopo": "Leave one patient out.",
    "loso": "Leave one site out: each fold holds out one value of the first column of protocol.by.",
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
    metrics = evaluation.metrics
    standing = Standing(metrics)
    overview, wrong = list(method_exhibits(standing)), mistakes(evaluation, standing)
    retriever = preferred(evaluation, on_descriptor(RETRIEVERS, evaluation.settings))
    shown = examples(evaluation, retriever)
    train, name = evaluation.folds[0].train.tolist(), evaluation.folds[0].folder
    first_fold = Run.fitting(DescriptorStore(evaluation.corpus), evaluation.cohort, train, name)
    mapped = maps(evaluation, first_fold) if evaluation.settings.protocol.tsne and train else ()
    sections = [
        Section("Decisions", list(decision_exhibits(metrics))),
        Section("By recording, lesion and patient", list(level_exhibits(metrics))),
        Section("Subgroups", list(subgroup_exhibits(metrics))),
        Section("Pooling", list(poolings(metrics))),
        Section("When to trust an answer", list(trust_exhibits(metrics))),
        Section("Embedding", [*embedding_tables(metrics, evaluation.truth.positive), *mapped]),
        Section("Comparisons", list(comparisons(metrics))),
        Section("Perceived similarity", list(rating_exhibits(metrics))),
        Section("Perceived similarity on the whole database", list(whole_exhibits(metrics))),
        Section("Concepts", list(concept_exhibits(metrics))),
    ]
    chance = {m: c for own in metrics["chance"].values() for m, c in own.items()}
    if len(figures) > 1:  # each method has its own, which the reliability plot gives
        chance.pop("svm_calibration_error", None)
    exhibits = [*overview, *(exhibit for section in sections for exhibit in section.exhibits)]
    exhibits += [wrong.table] if wrong else []
    _save([all_figures(metrics), *exhibits, *_case_plots(shown, evaluation)], evaluation, folder)
    return write_page(
        folder / "report.html",
        "report.html",
        simulated=evaluation.simulated,
        metrics=evaluation.metrics,
        standing=standing,
        overview=overview,
        wrong=wrong,
        colours=class_colours(evaluation.truth.classes, evaluation.truth.positive),
        protocol=PROTOCOLS[evaluation.protocol],
        positive=evaluation.truth.positive,
        pooling=evaluation.settings.classifier.pooling,
        aggregation=other_aggregation(evaluation.settings.aggregation),
        figures={method: figures[method] for method in standing.order},
        overall=where(lambda m: ":" not in m and not by_patient(m)),
        per_class=where(lambda m: ":" in m and not by_patient(m)),
        per_patient=where(by_patient),
        chance=chance,
        reasons=reasons,
        sections=[section for section in sections if section.exhibits],
        gallery_method=retriever,
        examples=shown,
        why=explanation(evaluation, first_fold),
        settings=[(key, value) for key, value, _ in leaves(evaluation.settings)],
    )


def _case_plots(shown: list[Example], evaluation: Evaluation) -> Iterator[Plot]:
    by_class = {example.query.label: example for example in reversed(shown)}
    layouts = {"queries": [[e.query, *e.neighbours] for e in by_class.values()]}
    if starred := [example.query for example in shown if example.query.star]:
        layouts["star-plots"] = [starred[i : i + 4] for i in range(0, len(starred), 4)]
    if not any(example.query.picture for example in shown):  # features alone
        del layouts["queries"]
    for name, rows in layouts.items():
        yield Plot(name, name, svg=render("cases.svg", rows=rows, simulated=evaluation.simulated))


def _save(exhibits: list[Table | Plot], evaluation: Evaluation, folder: Path) -> None:
    """Write each exhibit's file, and remove those that an earlier report listed and this lacks."""
    names = [
        f"tables/{x.name}.csv" if isinstance(x, Table) else f"figures/{x.name}.svg"
        for x in exhibits
    ]
    remove_exhibits(folder)
    write_text(folder / EXHIBITS, "\n".join(names))
    for name, exhibit in zip(names, exhibits, strict=True):
        if isinstance(exhibit, Table):
            evaluation.write_table(folder / name, exhibit.header, iter(exhibit.rows))
        else:
            write_text(folder / name, exhibit.svg)
