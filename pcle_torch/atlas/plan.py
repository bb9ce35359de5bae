"""What an atlas fits and keeps, as its resolved settings decide."""

import logging
from dataclasses import dataclass

from pcle_torch.cohort.cohort import Cohort
from pcle_torch.pipeline.graph import FIELD, Step
from pcle_torch.pipeline.methods import Method, method_named, search_method
from pcle_torch.pipeline.stages import chosen_stages, learns_embedding
from pcle_torch.pipeline.steps.disagreement import Straying
from pcle_torch.pipeline.steps.own import needs_of
from pcle_torch.pipeline.steps.strangeness import Strangeness
from pcle_torch.pipeline.steps.words import Joined
from pcle_torch.settings import Settings

log = logging.getLogger(__name__)


def resolve(settings: Settings, cohort: Cohort) -> tuple[str, list[str]]:
    """The method that an atlas of the cohort searches with, and the stages that it really fits."""
    method, stages = search_method(settings, cohort), chosen_stages(settings, cohort)
    idle = {"metric"} | (set() if learns_embedding(settings, cohort) else {"embedding"})
    idle -= set(method.stages)
    if "metric" in idle and "metric" in stages and settings.stages is not None:
        log.warning("The method `%s` learns no metric, so that stage is idle.", method.name)
    return method.name, [stage for stage in stages if stage not in idle]


@dataclass(frozen=True)
class Plan:
    search: Method
    diagnosis: Method | None
    """Whose SVM gives the class. Without one, the neighbours vote."""
    concepts: Step | None
    spreads: bool = True
    """Whether the flag uses the descriptors' spread, which atlas formats 1 and 2 lack."""
    refittable: bool = True
    """Whether the index keeps the SVM's features, even where they are not the signature."""

    @classmethod
    def of(cls, settings: Settings) -> "Plan":
        search = method_named(settings.method or "", settings)
        diagnosis = search if "classifier" in settings.stages else None
        if "embedding" in settings.stages:
            images, features = needs_of([search.signature])
            name = "mvmme" if images or features[1:] else f"mvmme_{features[0]}"
            diagnosis = search if search.histology else method_named(name, settings)
        return cls(search, diagnosis, search.concepts if "semantics" in settings.stages else None)

    @property
    def histology(self) -> Step | None:
        return self.diagnosis.histology if self.diagnosis else None

    @property
    def strangeness(self) -> Strangeness:
        signature = self.search.signature
        stretches = not needs_of([signature]).features
        return Strangeness(signature, spreads=self.spreads, stretches=stretches)

    @property
    def straying(self) -> Step | None:
        """How far stretches stray from their case's class. Features have no stretches."""
        if self.diagnosis is None or needs_of([self.search.signature]).features:
            return None
        return Straying(self.diagnosis.classifier)

    @property
    def described(self) -> Step:
        """It has an output for all tissue that is large enough for an answer."""
        return Joined(self.signatures)

    @property
    def signatures(self) -> list[Step]:
        return [method.signature for method in (self.search, self.diagnosis) if method]

    @property
    def indexed(self) -> list[Step]:
        """The steps whose output is kept for each case."""
        steps = self.search.signature, self.concepts, self.histology, self.strangeness.appearance
        features = self.diagnosis.classifier.features if self.diagnosis else None
        kept = (*steps, features) if self.refittable else steps
        return list({step.name: step for step in kept if step}.values())

    @property
    def fitted(self) -> list[Step]:
        """The other steps that a query uses."""
        classifier = self.diagnosis.classifier if self.diagnosis else None
        explained = self.search.explained if self.concepts else None
        return [
            step for step in (FIELD, classifier, self.straying, self.strangeness, explained) if step
        ]
