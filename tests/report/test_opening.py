"""The first screen of an evaluation: its result in words, its errors, and the terminal's lines."""

import re
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest

from pcle_torch import Cohort, Settings, compare, evaluate, write_ranking
from pcle_torch.pipeline.catalogue import all_methods
from pcle_torch.pipeline.method import is_control
from pcle_torch.report.answer.timeline import class_colours
from pcle_torch.report.evaluation import write_report
from pcle_torch.report.opening.mistakes import mistakes
from pcle_torch.report.opening.screen import screen
from pcle_torch.report.opening.standing import Standing
from tests.evaluation.test_breakdown import read_rows, study_settings, write_study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Noisy features of 36 lesions, with no images."""
    folder = write_study(tmp_path_factory.mktemp("study"))
    return evaluate(Cohort.read(folder), study_settings())


def calling(study, **wrong):
    """Methods that call the given rows wrongly and the rest rightly, whatever is most probable."""

    def scores(rows):
        called = study.truth.labels ^ np.isin(np.arange(36), rows)
        folds = zip(study.folds, study.scores["own"], strict=True)
        return [own | {"svm_weighed": np.eye(2)[called[fold.test]]} for fold, own in folds]

    return replace(study, scores={name: scores(rows) for name, rows in wrong.items()})


def rows_of(study, label):
    return [row for row, case in enumerate(study.cohort.cases) if case.label == label]


def test_the_best_is_never_a_control_and_its_errors_are_shown(study, tmp_path):
    ill, well = rows_of(study, "ill"), rows_of(study, "well")
    evaluation = calling(study, own=ill, mvmme=[well[0], *ill[-2:]], mvmme_shuffled=[])
    standing = Standing(evaluation.metrics)
    assert standing.order == ["mvmme", "own", "mvmme_shuffled"]
    best, certainty, errors = standing.sentences()
    assert best.startswith("The best method is mvmme, with an accuracy of 0.917")
    assert certainty.startswith("It is clearly above chance")
    assert errors == (
        f"It missed 2 of {len(ill)} ill lesions, and called 1 of the {len(well)} other cases ill."
    )
    page = write_report(evaluation, tmp_path).read_text(encoding="utf-8")
    assert page.index(best) < page.index("Contents") < page.index("Missed lesions: 2")
    assert page.index("Missed lesions: 2") < page.index("False alarms: 1")
    assert re.findall('href="#(.*?)"', page) == re.findall('<h2 id="(.*?)"', page)
    assert not re.search(r"mvmme_shuffled(?! \(control\))", page)
    assert f'fill="{class_colours(["ill", "well"], "ill")["ill"]}"/></svg> ill' in page
    rows, cases = read_rows(tmp_path / "tables" / "misclassified.csv"), study.cohort.cases
    assert {x["case"] for x in rows[:2]} == {cases[row].id for row in ill[-2:]}
    told = [(x["called"], x["other methods"]) for x in rows]
    assert told == [("well", "1"), ("well", "1"), ("ill", "0")]


def test_a_lead_is_claimed_only_where_the_test_shows_it(study):
    everyone = list(range(36))
    best, certainty, _ = Standing(calling(study, a=[], b=[0], c=everyone).metrics).sentences()
    assert "clearly beats 1 of the 2 other methods but cannot be told from b;" in certainty
    half = everyone[:16]
    best, certainty, _ = Standing(calling(study, a=half, b=half).metrics).sentences()
    assert "a ties for best with b" in best
    assert re.match(r"It cannot be told from chance \(.*\), and cannot be told from b;", certainty)
    best, *_ = Standing(calling(study, a_shuffled=[]).metrics).sentences()
    assert best.startswith("Only controls were scored")


def test_of_equals_the_one_that_misses_less_comes_first(study):
    evaluation = calling(study, a=rows_of(study, "ill")[:1], b=rows_of(study, "well")[:1])
    assert Standing(evaluation.metrics).order == ["b", "a"]


def test_repeats_are_averaged_and_a_case_is_shown_once(study):
    once = calling(study, a=rows_of(study, "ill")[:3])
    later = calling(study, a=rows_of(study, "ill")[:2])
    folds = [*study.folds, *(replace(fold, repeat=1) for fold in study.folds)]
    twice = replace(once, folds=folds, scores={"a": once.scores["a"] + later.scores["a"]})
    standing = Standing(twice.metrics)
    assert standing.sentences()[2].startswith("On average over 2 repeats it missed 2.5 of")
    assert [x.repeats for _, x in mistakes(twice, standing).shown["Missed lesions"]] == [2, 2, 1]


def test_no_lesion_is_counted_without_the_diseased_class(study):
    evaluation = replace(calling(study, a=[0, 1]), truth=replace(study.truth, positive=None))
    standing = Standing(evaluation.metrics)
    assert standing.sentences()[2].startswith("It called 2 of 36 cases wrongly; to count missed")
    assert mistakes(evaluation, standing).counts == {"Wrong class": 2}


@pytest.mark.parametrize(
    ("dropped", "told"),
    [(["label"], "a concept AUC of"), (["label", "concept:dark"], "No method could be scored")],
)
def test_a_cohort_without_labels_still_reads(tmp_path, dropped, told):
    folder = write_study(tmp_path, lambda row: [row.pop(name) for name in dropped])
    settings = study_settings()
    settings.data.positive = None
    evaluation = evaluate(Cohort.read(folder), settings)
    page = write_report(evaluation, tmp_path / "out").read_text(encoding="utf-8")
    assert told in page and told in " ".join(screen(Standing(evaluation.metrics)))
    assert "Misclassified" not in page and "that you supplied as own." in page


def test_many_methods_fit_a_screen(study):
    metrics = deepcopy(calling(study, a=[0]).metrics)
    for name in (f"{'long_' * 12}{number}" for number in range(40)):
        for key in ("methods", "intervals", "chance", "confusion"):
            metrics[key][name] = metrics[key]["a"]
    lines = screen(Standing(metrics), ["A note. " * 15])
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    shown = sum("0.972  " in line for line in lines if line.startswith(("a  ", "long_")))
    assert f"The report has {41 - shown} more." in lines


def test_a_ranking_gives_a_control_no_rank(study, tmp_path):
    comparison = compare(calling(study, a=list(range(20)), a_shuffled=[]))
    told = [(x.method, x.rank, x.control) for x in comparison.ranking]
    assert told == [("a", 1, False), ("a_shuffled", None, True)]
    assert "a_shuffled (control)" in write_ranking(comparison, tmp_path).read_text("utf-8")
    control = read_rows(tmp_path / "ranking.csv")[1]
    assert (control["verdict"], control["control"]) == ("better than the first", "1")


def test_every_method_has_its_own_description_and_only_shuffled_ones_are_controls():
    methods = all_methods(Settings())
    assert len({method.about for method in methods.values()}) == len(methods)
    for name, method in methods.items():
        assert is_control(name) == getattr(method.signature, "shuffled", False)
