"""Every method: the steps that are scored, or searched with, under each name."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pcle_torch.errors import InputError
from pcle_torch.models.search import Distance
from pcle_torch.pipeline.corpus.corpus import Form
from pcle_torch.pipeline.graph import Step
from pcle_torch.pipeline.steps.aggregated import Aggregated
from pcle_torch.pipeline.steps.classifier import Classifier, Level, MaxPooled
from pcle_torch.pipeline.steps.concepts import Concepts, ConceptSVMs, Fisher
from pcle_torch.pipeline.steps.embedding import (
    HOG,
    HOG_COMPONENTS,
    PCA,
    Balanced,
    Embed,
    EmbeddedHistology,
    HistologyWords,
)
from pcle_torch.pipeline.steps.end_to_end import EndToEnd
from pcle_torch.pipeline.steps.fused import Fused, FusedConcepts, joined_views
from pcle_torch.pipeline.steps.learned_distance import LinearMetric, WordWeights
from pcle_torch.pipeline.steps.own import descriptor_steps, needs_of, own_views
from pcle_torch.pipeline.steps.pooled import Pooled, Standardised
from pcle_torch.pipeline.steps.words import Joined, Within, Words, aggregated
from pcle_torch.pipeline.views.classical import (
    haralick_view,
    sift_view,
)
from pcle_torch.pipeline.views.deep_views import deep_view
from pcle_torch.pipeline.views.view import View
from pcle_torch.settings import Settings
from pcle_torch.settings.choices import OWN, TARGET, chosen

DIMENSIONS = (4, 8, 12, 16, 24, 32)
"""Those that Gu et al. compare."""
RESERVED = ("all", "andre2012", "gu2016")
"""The names of groups of methods."""
FUSED_SIFT = {8: 8, 16: 10, 32: 16}
"""The radii that `fused` combines, each with its step."""


@dataclass(frozen=True)
class Method:
    """The steps whose output is scored under one name."""

    name: str
    signature: Step
    distance: Distance
    stages: tuple[str, ...] = ()
    """Those that it needs beside `words`."""
    detector: Step | None = None
    """Its own concept scores. Without any, it uses the Fisher weights of its signature."""
    columns: tuple[str, ...] = ()
    """Those that it needs beside its stages'."""
    level: Level = "coarse"
    variant: bool = False
    """A control, a setting of another method, or costly: `all` leaves it out."""
    words: Step | None = None
    """The histograms that heat maps are drawn from, if the signature is not made of counts."""
    labelled: Step | None = None
    """What the SVM sees, if that is not the signature."""
    pooling: str = "mean"
    """Whether the SVM judges a case's average, or its most suspicious stretch (`max`)."""

    @property
    def classifier(self) -> Classifier:
        kind = MaxPooled if self.pooling == "max" else Classifier
        return kind(self.labelled or self.signature, self.distance, self.level)

    @property
    def concepts(self) -> Concepts:
        return Concepts(self.detector or Fisher(self.signature))

    @property
    def explained(self) -> Concepts:
        return Concepts(Fisher(self.words)) if self.words else self.concepts

    @property
    def histology(self) -> Step | None:
        """Histology in the space of the signature, if the method has one for both."""
        return EmbeddedHistology(self.signature) if isinstance(self.signature, Embed) else None


def described(settings: Settings) -> Method:
    """The plain method of `settings.descriptor`, which the default methods build on."""
    name = chosen("descriptor", settings.descriptor)
    if name == OWN:
        (step,) = descriptor_steps(name, settings)
        target = settings.descriptor[TARGET].replace(":", ".").rpartition(".")[2]
        return Method(f"own_{target.lower()}", step, step.distance)
    if name == "dinov2":
        (step,) = descriptor_steps(name, settings)
        name = name if name in settings.deep.model.lower() else step.view.name
        return Method(name, step, step.distance)
    return _classical(settings)["dense_sift" if name == "sift" else name]


def all_methods(settings: Settings) -> dict[str, Method]:
    pooling = "max" if settings.classifier.pooling == "max" else "mean"
    return {name: replace(method, pooling=pooling) for name, method in _named(settings).items()}


def _named(settings: Settings) -> dict[str, Method]:
    visual, main = _classical(settings), described(settings)
    sift = visual["dense_sift"]
    first = "sift" if main.name == sift.name else main.name
    views = {"sift": sift, "texton": visual["texton"], "hog": visual["hog"], first: main}
    key_frames = Form(key_frames=True)
    cut = {name: replace(m, signature=Within(m.signature, key_frames)) for name, m in views.items()}
    methods = [*_andre(main, sift), *visual.values(), *_gu(settings, views, first)]
    methods += _beyond(settings, visual["texton"], main)
    for method in (*cut.values(), *_gu(settings, cut, first)):
        methods.append(replace(method, name=f"{method.name}_key_frames", variant=True))
    named = {method.name: method for method in methods}
    own = own_views(settings)
    for view in own:
        family = list(_family(view.name, view.signature, view.distance, settings))
        if any(method.name in named or method.name in RESERVED for method in family):
            raise InputError(
                f"The name {view.name!r} of your features or view is taken by another method. "
                f"Rename it, for example to my_{view.name}."
            )
        named |= {method.name: method for method in family}
    if settings.images:
        return named
    named |= {m.name: m for m in _embedded("mvmme", [view.signature for view in own], settings)}
    return {name: m for name, m in named.items() if not needs_of([m.signature]).images}


def _classical(settings: Settings) -> dict[str, Method]:
    sift = descriptor_steps("sift", settings)
    (textons,), (points,) = (descriptor_steps(name, settings) for name in ("texton", "hh_sift"))
    methods = (
        Method("dense_sift", Joined(sift), sift[0].distance),
        Method("texton", textons, textons.distance),
        Method("hh_sift", points, points.distance),
        Method("haralick", Standardised(Pooled(haralick_view(settings))), "euclidean"),
        Method("hog", PCA(Pooled(HOG), HOG_COMPONENTS), "euclidean"),
    )
    return {method.name: method for method in methods}


def _parts(step: Step) -> tuple[Step, ...]:
    return step.inputs if isinstance(step, Joined) else (step,)


def _learned(plain: Method) -> Iterator[Method]:
    """A method's learned distances: `_weights`, and `_end_to_end` where it has an aggregation."""
    parts, method = _parts(plain.signature), partial(Method, stages=("metric",))
    if words := [part for part in parts if isinstance(part, Words)]:
        yield method(f"{plain.name}_weights", WordWeights(words), "chi2")
    else:
        views = joined_views([(part, plain.distance) for part in parts])
        yield method(f"{plain.name}_weights", Fused(views), "euclidean")
    if movable := [part for part in parts if isinstance(part, Aggregated)]:
        yield method(f"{plain.name}_end_to_end", EndToEnd(movable), plain.distance)


def _andre(main: Method, sift: Method) -> Iterator[Method]:
    """The paper's methods on the chosen descriptor. Those named after SIFT always use SIFT."""
    plain, learned = main.signature, list(_learned(main))
    fisher, both = Fisher(plain), ("metric", "semantics")

    def semantic(name: str, scores: Step, stages: tuple[str, ...] = ("semantics",)) -> Method:
        return Method(name, scores, "euclidean", stages, scores)

    yield from (main, *learned, semantic("semantic", fisher))
    yield Method("semantic_learned", LinearMetric(fisher), "euclidean", both, fisher)
    for end_to_end in learned[1:]:
        yield semantic("semantic_end_to_end", Fisher(end_to_end.signature), both)
    yield semantic("semantic_linear_svm", ConceptSVMs(plain, "linear"))
    yield semantic("semantic_rbf_svm", ConceptSVMs(plain, "rbf"))
    yield from _learned(sift)
    printed = partial(Method, variant=True)
    matrix = LinearMetric(fisher, printed=True)
    yield printed("semantic_learned_printed", matrix, "euclidean", both, fisher)
    for method in (main, sift):
        if words := [part for part in _parts(method.signature) if isinstance(part, Words)]:
            weights = WordWeights(words, printed=True)
            yield printed(f"{method.name}_weights_printed", weights, "chi2", ("metric",))


def _gu(settings: Settings, alone: dict[str, Method], first: str) -> Iterator[Method]:
    """Each view alone, and the view `first` together with textons and HoG."""
    own, histology = settings.embedding, HistologyWords(settings)
    views = {name: method.signature for name, method in alone.items()}
    if own.roi:  # HoG crops to that region by itself
        views |= {name: Within(views[name], Form(roi=True)) for name in views if name != "hog"}
    every = [views[name] for name in dict.fromkeys((first, "texton", "hog"))]
    stages, paired = ("embedding",), ("histology",)

    def mvmme(name: str, steps: list[Step], **changes: Any) -> Iterator[Method]:
        how = replace(own, **changes)
        yield Method(
            name, Embed("mvmme", steps, histology, how), "euclidean", stages, variant=bool(changes)
        )
        control = Embed("mvmme", steps, histology, how, shuffled=True)
        yield Method(f"{name}_shuffled", control, "euclidean", stages, columns=paired, variant=True)

    for name, steps in (
        *((f"cca_{name}", [step]) for name, step in views.items()),
        ("mvcca", every),
    ):
        yield Method(name, Embed("cca", steps, histology, own), "euclidean", stages, columns=paired)
    for name, step in views.items():
        yield from mvmme(f"mvmme_{name}", [step])
    yield from mvmme("mvmme", every)
    yield from (replace(m, columns=paired) for m in mvmme("mvmme_paired", every, pairing="auto"))
    for count in DIMENSIONS:
        yield from mvmme(f"mvmme_{count}d", every, components=count)
    joined = Method("joined_svm", Balanced(every), "euclidean", ("classifier",))
    yield joined
    yield replace(joined, name="fine_svm", columns=("fine_labels",), level="through_fine")


def _family(name: str, step: Step, distance: Distance, settings: Settings) -> Iterator[Method]:
    """A view alone, and in every stage."""
    fisher, histology, embedded = Fisher(step), HistologyWords(settings), ("embedding",)
    plain = Method(name, step, distance)
    yield from (plain, *_learned(plain))
    yield Method(f"semantic_{name}", fisher, "euclidean", ("semantics",), fisher)
    yield from _embedded(f"mvmme_{name}", [step], settings)
    cca = Embed("cca", [step], histology, settings.embedding)
    yield Method(f"cca_{name}", cca, "euclidean", embedded, columns=("histology",))


def _embedded(name: str, views: list[Step], settings: Settings) -> Iterator[Method]:
    """MVMME of some views, and its control."""
    embed = partial(Embed, "mvmme", views, HistologyWords(settings), settings.embedding)
    method = partial(Method, distance="euclidean", stages=("embedding",))
    yield method(name, embed())
    yield method(f"{name}_shuffled", embed(shuffled=True), columns=("histology",), variant=True)


def _fused_sift(radius: int, step: int, oriented: bool) -> View:
    too_small = (
        f"the tissue is less than {2 * radius} px across. Leave it out, or use another method."
    )
    return replace(
        sift_view(radius, step, oriented), name=f"sift{radius}s{step}", too_small=too_small
    )


def _beyond(settings: Settings, textons: Method, main: Method) -> Iterator[Method]:
    """The deep view, researchers' own views, and their fusion with the classical ones."""
    pooled = Pooled(deep_view(settings.deep, tokens_only=False))
    tokens = Words(deep_view(settings.deep, tokens_only=True), settings.deep.words)
    for method in _family("deep", pooled, "cosine", settings):
        yield replace(method, variant=True, words=tokens)
    yield from (replace(m, variant=True) for m in _family("deep_words", tokens, "chi2", settings))
    own = [(view.signature, view.distance) for view in own_views(settings)]
    if TARGET in settings.descriptor:
        own.append((main.signature, main.distance))

    classical: list[tuple[Step, Distance]] = []
    deep: list[tuple[Step, Distance]] = []
    if settings.images:
        for radius, spacing in FUSED_SIFT.items():
            view = _fused_sift(radius, spacing, settings.sift.oriented)
            step = aggregated(view, settings.words.count, settings)
            classical.append((step, step.distance))
        classical.append((textons.signature, textons.distance))
        deep.append((pooled, "cosine"))
    histograms = [step for step, _ in classical if isinstance(step, Words)]
    for name, views, explaining in (
        ("fused", classical + deep, [*histograms, tokens] if histograms else []),
        ("fused_classical", classical, histograms),
    ):
        joined = joined_views(views + own)
        yield Method(
            name,
            Fused(joined),
            "euclidean",
            detector=FusedConcepts(joined),
            variant=True,
            words=Joined(explaining) if explaining else None,
            labelled=Fused(joined, by_labels=True),
        )
