"""The atlas: a fitted pipeline and its indexed cases."""

import logging
import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from torch import Tensor

from pcle_torch.atlas import store
from pcle_torch.atlas.answers import answer
from pcle_torch.atlas.index import Index
from pcle_torch.atlas.plan import Plan, resolve
from pcle_torch.atlas.results import QueryResult
from pcle_torch.cohort.cells import folded
from pcle_torch.cohort.cohort import Case, Cohort, match_label
from pcle_torch.errors import InputError
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.ops.devices import resolve_device
from pcle_torch.pipeline.codes import label_codes
from pcle_torch.pipeline.corpus.cache import MemoryCache
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.corpus.pixel_sizes import check_pixel_size
from pcle_torch.pipeline.corpus.sources import HeldSource
from pcle_torch.pipeline.graph import Run, State
from pcle_torch.pipeline.intake import take_in
from pcle_torch.pipeline.launch import together
from pcle_torch.pipeline.methods import Method, search_method
from pcle_torch.pipeline.radii import with_chosen_radii
from pcle_torch.pipeline.steps.embedding import HISTOLOGY
from pcle_torch.pipeline.steps.own import needs_of, query_recordings, resolve_own
from pcle_torch.pipeline.views.descriptor_store import DescriptorStore
from pcle_torch.pipeline.views.own_modules import admit_modules
from pcle_torch.settings import LOCAL, Settings, portable
from pcle_torch.settings.groups import DataSettings
from pcle_torch.settings.rules import as_list, assign
from pcle_torch.team.cluster import leads

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


@dataclass(repr=False, eq=False)
class Atlas:
    """Make one with `fit` or `load`.

    >>> Atlas.fit(Cohort.read("cohort"), Settings()).save("atlas")
    >>> Atlas.load("atlas").query("polyp.png", top=5).label
    """

    settings: Settings
    """As resolved in training: with its stages, method and working scale."""
    classes: tuple[str, ...]
    concepts: tuple[str, ...]
    """Empty without the stage `semantics`."""
    simulated: bool
    states: dict[str, State]
    index: Index
    corpus: Corpus | None = None
    """What was read to fit it; None once it is stored and loaded."""

    @classmethod
    def fit(cls, cohort: Cohort, settings: Settings | None = None) -> "Atlas":
        """Fit the stages on the whole cohort, and index its cases."""
        settings = deepcopy(settings or Settings())
        settings.check()
        return together(cls._fit, cohort, settings)

    @classmethod
    def _fit(cls, cohort: Cohort, settings: Settings) -> "Atlas":
        resolve_own(settings, cohort)
        cohort, descriptors = take_in(cohort, settings, [search_method(settings, cohort).signature])
        corpus = descriptors.corpus
        settings.method, settings.stages = resolve(settings, cohort)
        settings.pixel_size_um = corpus.pixel_size_um
        for warning in (*cohort.warnings, *corpus.warnings()) if leads() else ():
            log.warning(warning)
        run = Run.fitting(descriptors, cohort, range(len(cohort)))
        assert run.training is not None
        settings.sift = with_chosen_radii(run.training, descriptors).sift
        plan = Plan.of(settings)
        if plan.histology:
            settings.histology.pixel_size_um = run.in_form(HISTOLOGY)[0].corpus.pixel_size_um
        index = Index.of(run, plan.indexed)
        for step in plan.fitted:
            run.state(step)
        concepts = cohort.concepts if plan.concepts else ()
        atlas = cls(settings, cohort.classes, concepts, cohort.simulated, run.states, index, corpus)
        for warning in atlas.undefined_concepts() if leads() else ():
            log.warning(warning)
        return atlas

    def save(self, path: PathLike) -> Path:
        """Write the atlas to a folder, whole or not at all. An atlas already there is replaced.

        Of the processes of torchrun or SLURM, only the first writes.
        """
        if leads():
            with store.writing(Path(path)) as folder:
                self.write(folder)
        return Path(path)

    def write(self, folder: Path) -> None:
        """Write into a folder from `store.writing`."""
        tensors = {
            f"{step}/{key}": value
            for step, state in self.states.items()
            for key, value in state.items()
        }
        manifest = {
            "simulated": self.simulated,
            "classes": self.classes,
            "concepts": self.concepts,
            "settings": asdict(portable(self.settings)),
            "state": store.write_tensors(folder, tensors),
            **self.index.write(folder),
        }
        store.commit(folder, manifest, {manifest["state"], manifest["index"], *self.index.names})

    @classmethod
    def load(
        cls,
        path: PathLike,
        device: str = "auto",
        *,
        model: PathLike | None = None,
        allow: str | Sequence[str] | None = None,
    ) -> "Atlas":
        """Open a stored atlas on a device, wherever it was trained. No code in it is run.

        `model` is the folder of the deep view's weights. An atlas with descriptor modules of a
        user's own is refused unless `allow` names each one's `_target_`.
        """
        folder, target = store.locate(path), resolve_device(device)
        with store.reading(folder):
            manifest, tensors, outputs = store.read_snapshot(folder, target)
            settings = Settings()
            assign(settings, manifest["settings"])
            settings = replace(portable(settings), device=device)
            settings.deep.folder = None if model is None else os.fspath(model)
            settings.check()
            admit_modules(settings, as_list(allow), folder)
            states: dict[str, State] = {}
            for key, value in tensors.items():
                step, _, name = key.rpartition("/")
                states.setdefault(step, {})[name] = value
            index = Index.read(folder, manifest, outputs)
            classes, concepts = tuple(manifest["classes"]), tuple(manifest["concepts"])
            atlas = cls(settings, classes, concepts, manifest["simulated"], states, index)
            if any(step.name not in index.outputs for step in atlas.plan.indexed):
                raise ValueError("the index does not match the settings")
            label_codes(index.cases, atlas.classes)
        return atlas

    def __len__(self) -> int:
        return len(self.index.cases)

    @cached_property
    def plan(self) -> Plan:
        return Plan.of(self.settings)

    @property
    def method(self) -> Method:
        """The method that this atlas searches with."""
        return self.plan.search

    def strengths(self, values: Tensor) -> dict[str, float]:
        """One case's row of the concept step, as each defined concept's value from 0 to 1."""
        defined = self.states[self.method.concepts.name]["defined"].tolist()
        found = zip(self.concepts, values.clamp(0, 1).tolist(), defined, strict=True)
        return {name: value for name, value, known in found if known}

    def case_strengths(self, row: int) -> dict[str, float]:
        """The concepts of an indexed case."""
        values = self.index.outputs.get(self.method.concepts.name)
        return {} if values is None else self.strengths(values[row])

    def undefined_concepts(self) -> list[str]:
        """A warning for the concepts that could not be learned."""
        learned = self.case_strengths(0)
        names = ", ".join(name for name in self.concepts if name not in learned)
        why = "the training cases do not have it both present and absent"
        return [f"No estimate of {names}: {why}."] if names else []

    def query(
        self,
        path: PathLike,
        top: int = 5,
        pixel_size_um: float | None = None,
        *,
        features: Mapping[str, PathLike] | None = None,
    ) -> QueryResult:
        """The `top` cases most like a file, and its estimated class.

        The file may be a .npy of precomputed features; further `features` are given by name.
        """
        return self.answer(self.examine([path], pixel_size_um, features=features), top)[0]

    def examine(
        self,
        paths: Sequence[PathLike],
        pixel_size_um: float | None = None,
        *,
        features: Mapping[str, PathLike] | None = None,
        scratch: Path | None = None,
    ) -> Run:
        """The fitted steps applied to new files.

        Nothing of them goes to the cache. Their mosaics lie in `scratch`, or in a temporary folder
        for as long as the run lasts.
        """
        check_pixel_size(pixel_size_um)
        needs = needs_of([self.method.signature])
        files = {name: Path(path) for name, path in (features or {}).items()}
        recordings = query_recordings([Path(path) for path in paths], files, needs)
        cases = [
            Case(os.fspath(name), "", (replace(recording, pixel_size_um=pixel_size_um),))
            for name, recording in zip([*paths, *files.values()], recordings, strict=False)
        ]
        settings = replace(
            self.settings, data=DataSettings(), cache=str(scratch) if scratch else None
        )
        corpus = Corpus(cases, settings, fixed=True, needs=needs)
        return Run(DescriptorStore(corpus), self.states)

    @property
    def searches_mosaics(self) -> bool:
        """Whether tissue alone makes a query, with no precomputed features beside it."""
        return not needs_of([self.method.signature]).features

    def examine_mosaics(self, mosaics: Sequence[Mosaic]) -> Run:
        """A run over one case made of these mosaics, which are at the working scale."""
        if not self.searches_mosaics:
            raise InputError("This atlas needs precomputed features, so tissue alone is no query.")
        loaders = [partial(Mosaic, *mosaic) for mosaic in mosaics]
        return self._examine_held(Case("", "", ()), loaders, uuid.uuid4().hex)

    def examine_case(self, row: int) -> Run:
        """A run over one indexed case."""
        holding = self.index.holdings[row]
        loaders = [self.index.loaders[name] for name in holding.mosaics]
        run = self._examine_held(self.index.cases[row], loaders, holding.digests[0])
        run.assume({name: rows[row : row + 1] for name, rows in self.index.outputs.items()})
        return run

    def _examine_held(
        self, case: Case, loaders: Sequence[Callable[[], Mosaic]], digest: str
    ) -> Run:
        source = HeldSource(loaders, digest, self.settings.pixel_size_um)
        settings = replace(self.settings, data=DataSettings())
        corpus = Corpus((), settings, fixed=True, cache=MemoryCache()).holding(case, source)
        return Run(DescriptorStore(corpus), self.states)

    def apply(self, cohort: Cohort, local: Settings) -> tuple[Cohort, Run]:
        """The fitted steps applied to the usable part of a cohort, in this atlas's terms and scale.

        Only the `data`, `protocol` and machine's keys of `local` are used.
        """
        keys = ("data", "protocol", *LOCAL)
        settings = replace(self.settings, **{key: getattr(local, key) for key in keys})
        steps = [self.method.signature]
        cohort, descriptors = take_in(self._in_own_terms(cohort), settings, steps, fixed=True)
        return cohort, Run(descriptors, self.states)

    def _in_own_terms(self, cohort: Cohort) -> Cohort:
        """The cohort with labels and concepts spelled as in this atlas. Refuses a new class."""
        try:
            names = {label: match_label(label, self.classes) for label in cohort.classes}
        except InputError:
            raise InputError(
                f"{cohort.table}: its classes ({', '.join(cohort.classes)}) are not all among the "
                f"atlas's ({', '.join(self.classes) or 'none'}). Rename them, or train a new atlas."
            ) from None
        own = {folded(name): name for name in self.concepts}
        cases = tuple(
            replace(
                case,
                label=case.label and names[case.label],
                concepts={own.get(folded(name), name): x for name, x in case.concepts.items()},
            )
            for case in cohort.cases
        )
        return replace(cohort, cases=cases, concepts=self.concepts)

    def answer(
        self, run: Run, top: int = 5, without_patient: str | None = None
    ) -> list[QueryResult]:
        """A result for each case of a run. One patient's cases may be kept from the neighbours."""
        return answer(self, run, top, without_patient)
