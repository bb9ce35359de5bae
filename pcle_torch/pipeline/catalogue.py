"""Every method: the steps that are scored, or searched with, under each name."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from pcle_torch.errors import InputError
from pcle_torch.models.search import Distance
from pcle_torch.pipeline.corpus.corpus import Form
from pcle_torch.pipeline.graph import Step
from pcle_torch.pipeline.method import KEY_FRAMES, SHUFFLED, Method
from pcle_torch.pipeline.steps.aggregated import Aggregated
from pcle_torch.pipeline.steps.concepts import ConceptSVMs, Fisher
from pcle_torch.pipeline.steps.embedding import (
    HOG,
    HOG_COMPONENTS,
    PCA,
    Balanced,
    Embed,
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
SCORED = "Cases are compared by their scores for the annotated concepts"
PRINTED = "by the loss as André et al. print it"


def described(settings: Settings) -> Method:
    """The plain method of `settings.descriptor`, which the default methods build on."""
    name = chosen("descriptor", settings.descriptor)
    if name == OWN:
        (step,) = descriptor_steps(name, settings)
        target = settings.descriptor[TARGET].replace(":", ".").rpartition(".")[2]
        return Method(f"own_{target.lower()}", step, step.distance, f"Your own {target}.")
    if name == "dinov2":
        (step,) = descriptor_steps(name, settings)
        name = name if name in settings.deep.model.lower() else step.view.name
        return Method(name, step, step.distance, f"Patches as {settings.deep.model} sees them.")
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
        about = f"{method.about} It sees key frames in place of mosaics."
        methods.append(replace(method, name=method.name + KEY_FRAMES, about=about, variant=True))
    named = {method.name: method for method in methods}
    own = own_views(settings)
    for view in own:
        about = f"The features or the descriptor that you supplied as {view.name}."
        family = list(_family(Method(view.name, view.signature, view.distance, about), settings))
        if any(method.name in named or method.name in RESERVED for method in family):
            raise InputError(
                f"The name {view.name!r} of your features or view is taken by another method. "
                f"Rename it, for example to my_{view.name}."
            )
        named |= {method.name: method for method in family}
    if settings.images:
        return named
    named |= {m.name: m for m in _embedded("mvmme", {x.name: x.signature for x in own}, settings)}
    return {name: m for name, m in named.items() if not needs_of([m.signature]).images}


def _classical(settings: Settings) -> dict[str, Method]:
    sift = descriptor_steps("sift", settings)
    (textons,), (points,) = (descriptor_steps(name, settings) for name in ("texton", "hh_sift"))
    haralick, hog = Standardised(Pooled(haralick_view(settings))), PCA(Pooled(HOG), HOG_COMPONENTS)
    methods = (
        Method("dense_sift", Joined(sift), sift[0].distance, "Patterns of edges (SIFT) on a grid."),
        Method("texton", textons, textons.distance, "Texture, as the responses of 48 filters."),
        Method("hh_sift", points, points.distance, "Patterns of edges (SIFT) at sparse points."),
        Method("haralick", haralick, "euclidean", "Statistics of neighbouring grey levels."),
        Method("hog", hog, "euclidean", "The directions of edges across the whole picture (HoG)."),
    )
    return {method.name: method for method in methods}


def _parts(step: Step) -> tuple[Step, ...]:
    return step.inputs if isinstance(step, Joined) else (step,)


def _learned(plain: Method) -> Iterator[Method]:
    """A method's learned distances: `_weights`, and `_end_to_end` where it has an aggregation."""
    parts, method = _parts(plain.signature), partial(Method, stages=("metric",))
    about = f"{plain.about} The distance is learned from ratings or labels"
    if words := [part for part in parts if isinstance(part, Words)]:
        weighted = f"{about}, as a weight for each word."
        yield method(f"{plain.name}_weights", WordWeights(words), "chi2", weighted)
    else:
        views = joined_views([(part, plain.distance) for part in parts])
        yield method(f"{plain.name}_weights", Fused(views), "euclidean", f"{about}.")
    if movable := [part for part in parts if isinstance(part, Aggregated)]:
        moved = f"{about}, and so are the words themselves."
        yield method(f"{plain.name}_end_to_end", EndToEnd(movable), plain.distance, moved)


def _andre(main: Method, sift: Method) -> Iterator[Method]:
    """The paper's methods on the chosen descriptor. Those named after SIFT always use SIFT."""
    plain, learned = main.signature, list(_learned(main))
    fisher, both = Fisher(plain), ("metric", "semantics")

    def semantic(name: str, scores: Step, how: str, stages: tuple[str, ...] = both[1:]) -> Method:
        return Method(name, scores, "euclidean", f"{SCORED}, from {how}.", stages, scores)

    yield from (main, *learned, semantic("semantic", fisher, main.name))
    about = f"{SCORED}, from {main.name}. The distance between scores is learned"
    yield Method("semantic_learned", LinearMetric(fisher), "euclidean", f"{about}.", both, fisher)
    for moved in learned[1:]:
        yield semantic("semantic_end_to_end", Fisher(moved.signature), moved.name, both)
    yield semantic("semantic_linear_svm", ConceptSVMs(plain, "linear"), "a linear SVM for each")
    yield semantic("semantic_rbf_svm", ConceptSVMs(plain, "rbf"), "a non-linear SVM for each")
    yield from _learned(sift)
    printed = partial(Method, variant=True)
    matrix, about = LinearMetric(fisher, printed=True), f"{about} {PRINTED}."
    yield printed("semantic_learned_printed", matrix, "euclidean", about, both, fisher)
    for method in (main, sift):
        if words := [part for part in _parts(method.signature) if isinstance(part, Words)]:
            weights = WordWeights(words, printed=True)
            about = f"{method.about} A weight for each word is learned {PRINTED}."
            yield printed(f"{method.name}_weights_printed", weights, "chi2", about, ("metric",))


def _gu(settings: Settings, alone: dict[str, Method], first: str) -> Iterator[Method]:
    """Each view alone, and the view `first` together with textons and HoG."""
    views = {name: method.signature for name, method in alone.items()}
    if settings.embedding.roi:  # HoG crops to that region by itself
        views |= {name: Within(views[name], Form(roi=True)) for name in views if name != "hog"}
    every = {name: views[name] for name in (first, "texton", "hog")}

    for name, steps in (*((f"cca_{x}", {x: step}) for x, step in views.items()), ("mvcca", every)):
        yield _correlated(name, steps, settings)
    for name, step in views.items():
        yield from _embedded(f"mvmme_{name}", {name: step}, settings)
    yield from _embedded("mvmme", every, settings)
    also = " It also draws each case towards its own histology."
    for method in _embedded("mvmme_paired", every, settings, also, pairing="auto"):
        yield replace(method, columns=("histology",))
    for count in DIMENSIONS:
        also = f" It keeps {count} dimensions."
        yield from _embedded(f"mvmme_{count}d", every, settings, also, components=count)
    about = f"An SVM on {' + '.join(every)} side by side, with no embedding."
    joined = Method("joined_svm", Balanced([*every.values()]), "euclidean", about, ("classifier",))
    yield joined
    about += " It learns the fine labels, and sums them to the class."
    fine = replace(joined, name="fine_svm", about=about, columns=("fine_labels",))
    yield replace(fine, level="through_fine")


def _family(plain: Method, settings: Settings) -> Iterator[Method]:
    """A view alone, and in every stage."""
    name, fisher = plain.name, Fisher(plain.signature)
    yield from (plain, *_learned(plain))
    about = f"{SCORED}, from {name}."
    yield Method(f"semantic_{name}", fisher, "euclidean", about, ("semantics",), fisher)
    yield from _embedded(f"mvmme_{name}", {name: plain.signature}, settings)
    yield _correlated(f"cca_{name}", {name: plain.signature}, settings)


def _correlated(name: str, views: dict[str, Step], settings: Settings) -> Method:
    cca = Embed("cca", [*views.values()], HistologyWords(settings), settings.embedding)
    about = f"Canonical correlation: what {' + '.join(views)} shares with the case's own histology."
    return Method(name, cca, "euclidean", about, ("embedding",), columns=("histology",))


def _embedded(
    name: str, views: dict[str, Step], settings: Settings, also: str = "", **changes: Any
) -> Iterator[Method]:
    """MVMME of some views, and its control. `also` tells what the `changes` do."""
    how = replace(settings.embedding, **changes)
    embed = partial(Embed, "mvmme", [*views.values()], HistologyWords(settings), how)
    method = partial(Method, distance="euclidean", stages=("embedding",))
    about = (
        f"Multi-view multi-modal embedding (Gu et al.) of {' + '.join(views)}, learned from the "
        f"labels and any histology.{also}"
    )
    yield method(name, embed(), about=about, variant=bool(changes))
    about = (
        f"A check on {name}: the same fit, with the histology shuffled within each class. If it "
        "does as well, it does not matter which slide belongs to which case."
    )
    control = embed(shuffled=True)
    yield method(name + SHUFFLED, control, about=about, columns=("histology",), variant=True)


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
    about = f"What the pretrained network {settings.deep.model} sees"
    for method in _family(Method("deep", pooled, "cosine", f"{about}, on average."), settings):
        yield replace(method, variant=True, words=tokens)
    counted = Method("deep_words", tokens, "chi2", f"{about}, counted as words.")
    yield from (replace(method, variant=True) for method in _family(counted, settings))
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
    told = ["SIFT of three sizes", "textons"] * settings.images + ["your own views"] * bool(own)
    network = [settings.deep.model] * settings.images
    for name, views, parts, explaining in (
        ("fused", classical + deep, told + network, [*histograms, tokens] if histograms else []),
        ("fused_classical", classical, told, histograms),
    ):
        joined = joined_views(views + own)
        yield Method(
            name,
            Fused(joined),
            "euclidean",
            f"Several views in one, with learned weights: {', '.join(parts)}.",
            detector=FusedConcepts(joined),
            variant=True,
            words=Joined(explaining) if explaining else None,
            labelled=Fused(joined, by_labels=True),
        )
