"""Sizes that a small cohort cannot fill. A preset's are lowered, and a user's own are refused."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from pcle_torch.cohort.cohort import Cohort
from pcle_torch.errors import InputError
from pcle_torch.models.mvmme import LEAST_HISTOLOGY
from pcle_torch.models.vocabulary import balanced_quota
from pcle_torch.pipeline.corpus.corpus import Form
from pcle_torch.pipeline.graph import Run, Step
from pcle_torch.pipeline.intake import steps_under
from pcle_torch.pipeline.steps.aggregated import Aggregated
from pcle_torch.pipeline.views.deep_views import DEEP_VIEWS
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.settings import Settings, is_reducible

LEAST_WORDS = 2


@dataclass(frozen=True)
class Reduction:
    """A preset's size that was lowered, for all methods or for one."""

    key: str
    asked: int
    used: int
    reason: str
    method: str | None = None

    def __str__(self) -> str:
        where = f" for {self.method}" if self.method else ""
        return f"Reduced {self.key} from {self.asked} to {self.used}{where}: {self.reason}."


def reduce_folds(settings: Settings, cohort: Cohort) -> list[Reduction]:
    """Lower a preset's folds to the number of patients."""
    protocol, count = settings.protocol, len({case.patient for case in cohort.cases})
    if not (is_reducible(settings, "protocol.folds") and 2 <= count < protocol.folds):
        return []
    asked, protocol.folds = protocol.folds, count
    return [Reduction("protocol.folds", asked, count, f"the cohort has {count} patients")]


def fewer_dimensions(settings: Settings, method: str, used: int) -> Reduction:
    """What to say of an embedding that was left with `used` dimensions in its smallest fit."""
    reason = "the smallest training set holds no more"
    return Reduction("embedding.components", settings.embedding.components, used, reason, method)


def reduce_words(
    store: DescriptorStore,
    cohort: Cohort,
    steps: Iterable[Step],
    trainings: Sequence[Sequence[int]],
) -> list[Reduction]:
    """Check that every training set of rows can fill every vocabulary, before any is fitted.

    A size that some set cannot fill becomes half of the fewest descriptors, as words would
    otherwise be single descriptors. It is set in the store's settings: build the steps again.
    """
    settings, run = store.corpus.settings, Run(store)
    under = (each for step in steps for each in steps_under(step, store.corpus.form))
    vocabularies = {(x.name, form): x for x, form in under if isinstance(x, Aggregated)}
    short: dict[str, tuple[int, int, str]] = {}
    for (_, form), step in vocabularies.items():
        key, found = _key_of(step, form), _fewest(run, cohort, step, form, trainings)
        if found < short.get(key, (step.count,))[0]:
            source = f"{step.view.name} of {_pictures(form)}"
            reason = f"there are {found} distinct descriptors for {step.count} words ({source})"
            short[key] = found, step.count, reason
    sizes = {key: max(LEAST_WORDS, found // 2) for key, (found, _, _) in short.items()}
    if hopeless := [reason for found, _, reason in short.values() if found < LEAST_WORDS]:
        raise InputError(f"{cohort.table}: in training, {hopeless[0]}. Add cases that differ.")
    if own := [key for key in short if not is_reducible(settings, key)]:
        raise InputError(
            f"{cohort.table}: in training, {', and '.join(short[key][2] for key in own)}. "
            f"Set {' '.join(f'{key}={sizes[key]}' for key in own)}, or add cases."
        )
    for key, size in sizes.items():
        group, _, name = key.partition(".")
        setattr(getattr(settings, group), name, size)
    return [
        Reduction(key, asked, sizes[key], f"in the smallest training set, {reason}")
        for key, (_, asked, reason) in short.items()
    ]


def _fewest(
    run: Run, cohort: Cohort, step: Aggregated, form: Form, trainings: Sequence[Sequence[int]]
) -> int:
    """The fewest distinct descriptors that k-means gets from a training set, up to the words."""
    inner, rows = run.in_form(form)
    places = {row: place for place, row in enumerate(rows)}
    least = LEAST_HISTOLOGY if form.histology else 1  # with less, no vocabulary is fitted
    if len(rows) < least:
        return step.count
    sizes, fewest = inner.store.sample_sizes(step.view, range(len(rows))), step.count

    @cache
    def descriptors(place: int) -> list[bytes]:
        return [row.tobytes() for row in (inner.store.sample(step.view, place) + 0).numpy()]

    for training in trainings:
        if len(own := [places[row] for row in training if row in places]) < least:
            continue
        patients = [cohort.cases[rows[place]].patient for place in own]
        quota = balanced_quota([sizes[x] for x in own], patients, run.settings.words.sample)
        distinct: set[bytes] = set()
        for place, count in zip(own, quota, strict=True):
            if len(distinct) < fewest:
                distinct.update(descriptors(place)[:count])
        fewest = min(fewest, len(distinct))
    return fewest


def _key_of(step: Aggregated, form: Form) -> str:
    if form.histology:
        return "histology.words"
    if step.kind != "words":
        return "aggregation.count"
    if step.view.name in DEEP_VIEWS:
        return "deep.words"
    return "texton.words" if step.view.name == "texton" else "words.count"


def _pictures(form: Form) -> str:
    if form.histology:
        return "the histology"
    return "key frames" if form.key_frames else "regions of interest" if form.roi else "the cases"
