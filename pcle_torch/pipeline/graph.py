"""The one mechanism behind training, cross-validation and queries: a graph of steps.

A step's `fit` sees the training cases alone and returns tensors; its `transform` works from those
tensors alone. So a fold, a fresh atlas and a stored atlas all run the same code.
"""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from pcle_torch.cohort.cohort import Cohort
from pcle_torch.io.files import code_digest, fingerprint
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.nn.aggregation import SoftWords
from pcle_torch.ops.precision import full_precision
from pcle_torch.pipeline.codes import concept_codes, label_codes, patient_codes
from pcle_torch.pipeline.corpus.corpus import Form
from pcle_torch.pipeline.describable import describable, describable_stretches
from pcle_torch.pipeline.parts.cutting import stretches, whole_of
from pcle_torch.pipeline.parts.part import Part
from pcle_torch.pipeline.parts.store import PartStore
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.pipeline.views.view import View
from pcle_torch.settings import portable

State = dict[str, Tensor]


class Lexicon(NamedTuple):
    """The words behind some columns of a signature.

    The columns are a case's counts of the words, times `weights` (K,), scaled to sum to `share`.
    """

    view: View
    vocabulary: SoftWords
    weights: Tensor
    start: int = 0
    share: float = 1.0

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + len(self.weights))


class Step(ABC):
    """A node of the graph. Steps with one name are one step, and are fitted once."""

    name: str
    inputs: tuple["Step", ...] = ()
    """The steps whose output this one transforms."""

    def views(self) -> list[View]:
        """The views that a case must yield descriptors for."""
        return [view for step in self.inputs for view in step.views()]

    def prepare(self, run: "Run") -> None:
        """Put in the cache what every fold will need, while the processes can share that work."""
        for step in self.inputs:
            step.prepare(run)

    def lexicons(self, run: "Run") -> list[Lexicon]:
        """The words that this step's output counts, if it counts any."""
        return []

    def fit(self, training: "Training") -> State:
        return {}

    def refitted(self, training: "Training", rows: Tensor) -> State | None:
        """The state had only the training cases `rows` been seen, for a step that learns labels.

        Such a step separates its own cases too well for an SVM to be tuned or calibrated on them.
        """
        return None

    @abstractmethod
    def transform(self, state: State, run: "Run") -> Tensor:
        """One row for each of the run's cases."""


class _Field(Step):
    """Keeps the area of the training recordings' usual field, into which large stills are cut."""

    name = "field"

    def fit(self, training: "Training") -> State:
        sides = training.field_sides()
        return {"area": torch.tensor(statistics.median(sides) ** 2)} if sides else {}

    def transform(self, state: State, run: "Run") -> Tensor:
        return state["area"].expand(len(run.corpus))


FIELD = _Field()


class Run:
    """Steps applied to a corpus. With a `training`, each is fitted when it is first needed."""

    def __init__(self, store: DescriptorStore, states: dict[str, State] | None = None) -> None:
        self.store, self.corpus = store, store.corpus
        self.settings, self.device = store.corpus.settings, store.corpus.device
        self.states = {} if states is None else states
        self.training: Training | None = None
        self._outputs: dict[str, Tensor] = {}
        self._root: Run | None = None
        self._whole: Run | None = None
        self._prefix = ""
        self._forms: dict[Form, tuple[Run, list[int]]] = {}
        self._stretches: dict[tuple[str, tuple[int, ...]], tuple[Run, list[Part]]] = {}

    @classmethod
    def fitting(
        cls, store: DescriptorStore, cohort: Cohort, rows: Sequence[int], name: str = "all"
    ) -> "Run":
        """A run over the whole cohort whose steps are fitted on `rows`."""
        run = cls(store)
        run.training = Training(run, cohort, rows, name)
        return run

    def in_form(self, form: Form) -> tuple["Run", list[int]]:
        """The run over the cases' pictures of another form, and the rows that have any."""
        if self._root is not None:
            return self._root.in_form(form)
        if form == self.corpus.form:
            return self, list(range(len(self.corpus)))
        if form not in self._forms:
            store, rows = self.store.in_form(form)
            run = Run(store, self.states)
            run._root, run._prefix = self, f"{form.name}:"
            if self._whole is not None:
                run._whole = self._whole.in_form(form)[0]
            if self.training is not None:
                run.training = self.training.among(run, rows)
            self._forms[form] = run, rows
        return self._forms[form]

    def of_parts(self, parts: Sequence[Part]) -> "Run":
        """The same steps, as they are fitted on whole cases, over parts of these cases."""
        run = Run(PartStore(self.store, parts), self.states)
        run._whole = self
        return run

    def described(self, parts: Sequence[Part], step: Step) -> tuple["Run", list[Part]]:
        """`of_parts`, without those in which the step finds too little tissue."""
        return describable(parts, partial(self._describe, step))

    def stretches(self, step: Step, rows: Sequence[int] | None = None) -> tuple["Run", list[Part]]:
        """The cases cut by the tissue covered, in order, as far as `step` can describe them.

        Each case has at least one stretch. Those of a run of parts are the parts themselves.
        """
        every = list(range(len(self.corpus)))
        rows = every if rows is None else list(rows)
        if (key := (step.name, tuple(rows))) in self._stretches:
            return self._stretches[key]
        # Features have no place or time, nor have the cases of an atlas without images.
        if self.is_of_parts or self.corpus.needs.features or not any(self.corpus.pieces):
            cut = [[Part(row, (), whole=True)] for row in rows]
        else:
            area = float(self.state(FIELD).get("area", 0))
            cut = [stretches(self.corpus, row, area) for row in rows]
        if rows == every and not any(own[1:] for own in cut):
            return self, [whole_of(own) for own in cut]
        self._stretches[key] = describable_stretches(cut, partial(self._describe, step))
        return self._stretches[key]

    def _describe(self, step: Step, parts: Sequence[Part]) -> "Run":
        run = self.of_parts(parts)
        if parts:
            run.output(step)
        return run

    @property
    def is_of_parts(self) -> bool:
        return self._whole is not None

    def state(self, step: Step) -> State:
        if self._whole is not None:
            return self._whole.state(step)
        name = self._prefix + step.name
        if name not in self.states and self.training is not None:
            self.states[name] = step.fit(self.training)
        return self.states.get(name, {})

    def assume(self, outputs: Mapping[str, Tensor]) -> None:
        """Take these, by step name, as the outputs for the run's cases."""
        self._outputs |= outputs

    @full_precision()
    def output(self, step: Step, state: State | None = None) -> Tensor:
        """Under the step's fitted state, or under another that `Step.refitted` gave."""
        if state is not None:
            return step.transform(state, self)
        if step.name not in self._outputs:
            self._outputs[step.name] = step.transform(self.state(step), self)
        return self._outputs[step.name]


class Training:
    """All that a step may see while it is fitted. Row numbers count the training cases."""

    def __init__(
        self,
        run: Run,
        cohort: Cohort,
        rows: Sequence[int],
        name: str = "all",
        *,
        classes: tuple[str, ...] | None = None,
        relearns: bool = True,
    ) -> None:
        """`classes` may exceed the cohort's. Unless it `relearns`, no step is `refitted`."""
        self._run, self._whole, self._rows = run, cohort, list(rows)
        self.name = name
        """Of the folder for this training's logs."""
        self.settings, self.device = run.settings, run.device
        self.cohort = cohort.subset(self._rows)
        self.classes, self.rated = classes or cohort.classes, len(cohort.ratings) > 0
        self.labels = label_codes(self.cohort.cases, self.classes).to(self.device)
        self.patients = patient_codes(self.cohort.cases).to(self.device)
        if cohort.lacks_patients:  # such a case could be anyone's, so nobody can be held out
            self.patients = torch.zeros_like(self.patients)
        self._refits: dict[tuple[str, frozenset[int]], State | None] = {}
        self._relearns = relearns

    def among(self, run: Run, rows: list[int]) -> "Training":
        """The same training patients, for a run over only these rows of the cohort."""
        own = set(self._rows)
        return Training(
            run, self._whole.subset(rows), [i for i, row in enumerate(rows) if row in own]
        )

    def refitted(self, step: Step, rows: Tensor) -> State | None:
        """`Step.refitted`, once for each set of rows, and not again within a `narrowed` run."""
        if (key := (step.name, frozenset(rows.tolist()))) not in self._refits:
            self._refits[key] = step.refitted(self, rows) if self._relearns else None
        return self._refits[key]

    def narrowed(self, rows: Tensor, learner: Step) -> Run:
        """A run whose `learner` sees only these training cases, as do its inputs' `refitted`."""
        outer, again = self._run, {}
        for step in learner.inputs:
            if (state := self.refitted(step, rows.to(self.device))) is not None:
                again[step.name] = self.state(step) | state
        states = {name: own for name, own in outer.states.items() if name != learner.name}
        run, changed = Run(outer.store, states | again), {learner.name, *again}
        run.assume({name: own for name, own in outer._outputs.items() if name not in changed})
        own = [self._rows[i] for i in rows.tolist()]
        run.training = Training(run, self._whole, own, self.name, relearns=False)
        return run

    def row_in_run(self, row: int) -> int:
        return self._rows[row]

    def count_in_form(self, form: Form) -> int:
        """How many training cases have pictures of a form."""
        return len(set(self._rows).intersection(self._run.in_form(form)[1]))

    def identity(self) -> str:
        """Changes with the data, the settings and the code. Work resumes only where it matches."""
        cases = [
            [self._run.corpus.key(row), c.id, c.patient, c.label, c.fine_labels, dict(c.concepts)]
            for row, c in zip(self._rows, self.cohort.cases, strict=True)
        ]
        ratings = [column.tolist() for column in vars(self.cohort.ratings).values()]
        slides = [[_stamp(path) for path in case.histology] for case in self.cohort.cases]
        corpus = self._run.corpus
        cases += [[corpus.key(row, name) for row in self._rows] for name in corpus.needs.features]
        settings = asdict(portable(self.settings)), repr(self.settings.trainer)
        return fingerprint(cases, slides, self.cohort.concepts, ratings, *settings, code_digest())

    def annotations(self) -> Tensor:
        return concept_codes(self.cohort.cases, self.cohort.concepts).to(self.device)

    def state(self, step: Step) -> State:
        return self._run.state(step)

    def output(self, step: Step, state: State | None = None) -> Tensor:
        return self._run.output(step, state)[self._rows]

    def field_sides(self) -> list[float]:
        """The shorter side of each recording's field of view, in pixels at the working scale."""
        pieces = (piece for row in self._rows for piece in self._run.corpus.pieces[row])
        return [piece.source.summary.side * piece.factor for piece in pieces if piece.index == 0]

    def stretches(
        self, step: Step, rows: Sequence[int] | None = None, state: State | None = None
    ) -> tuple[Tensor, list[Part]]:
        """A step's output for the stretches of the training cases, or of some of them."""
        places = {self._rows[i]: i for i in (range(len(self._rows)) if rows is None else rows)}
        run, parts = self._run.stretches(step, list(places))
        return run.output(step, state), [part._replace(row=places[part.row]) for part in parts]

    def some_stretches(self, step: Step, cases: int, each: int) -> tuple[Tensor, Tensor] | None:
        """A step's output for a few stretches of cases that have several, and their patients."""
        area, parts = float(self.state(FIELD).get("area", 0)), []
        generator = torch.Generator().manual_seed(self.settings.seed)
        drawn = torch.randperm(len(self._rows), generator=generator)[:cases].sort().values
        places = {self._rows[i]: i for i in drawn.tolist()}
        for row in places:
            if (own := stretches(self._run.corpus, row, area))[1:]:
                parts += own[:: -(-len(own) // each)]
        run, parts = self._run.described(parts, step)
        return (run.output(step), self.patients[[places[x.row] for x in parts]]) if parts else None

    def mosaics(self, row: int) -> Iterator[Mosaic]:
        return self._run.corpus.mosaics(self._rows[row])

    def sample_sizes(self, view: View) -> list[int]:
        return self._run.store.sample_sizes(view, self._rows)

    def sample(self, view: View, row: int, count: int | None = None) -> Tensor:
        return self._run.store.sample(view, self._rows[row], count)

    def samples(self, view: View, counts: Sequence[int]) -> Tensor:
        """So many descriptors of each case, one below the other, on the device."""
        rows = [row for row, count in zip(self._rows, counts, strict=True) if count]
        return self._run.store.samples(view, rows, [count for count in counts if count])


def _stamp(path: Path) -> tuple[str, int, int] | None:
    if not path.is_file():
        return None
    return path.name, path.stat().st_size, path.stat().st_mtime_ns
