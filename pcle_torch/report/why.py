"""Pictures that explain an answer: heat maps, and the words' typical patches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageColor
from torch import Tensor

from pcle_torch.atlas.explain import Explainer
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.report.answer.timeline import AGAINST, FOR
from pcle_torch.report.pictures import data_url, picture, shrunk

FULL_COLOUR = 1.5  # training ranges from the middle; single places vary more than whole cases
OPACITY = 0.55  # of full colour
PATCH = 56


def concept_layer(mosaic: Mosaic, heat: Tensor, size: int) -> Image.Image:
    """Magenta where a heat map (h,w) speaks for a concept, and turquoise against."""
    evidence = (heat.nan_to_num(0.5) - 0.5) / FULL_COLOUR
    return _layer(mosaic, torch.stack([evidence, -evidence]), [FOR, AGAINST], size)


def class_layer(mosaic: Mosaic, shares: Tensor, colours: Sequence[str], size: int) -> Image.Image:
    """The colour of the likeliest class in a map (C,h,w), the stronger the surer it is."""
    even = 1 / len(shares)
    return _layer(mosaic, (shares.nan_to_num(even) - even) / max(1 - even, even), colours, size)


def _layer(mosaic: Mosaic, strengths: Tensor, colours: Sequence[str], size: int) -> Image.Image:
    """RGBA, to lie over the mosaic's picture: the strongest of (C,h,w), whose full colour is 1."""
    tissue = shrunk(mosaic.mask.to(torch.uint8) * 255, size)
    smooth = F.interpolate(strengths.float().cpu()[None], tissue.shape, mode="bilinear")[0]
    strength, strongest = smooth.max(0)
    tint = np.array([ImageColor.getrgb(colour) for colour in colours])[strongest.numpy()]
    alpha = OPACITY * strength.clamp(0, 1).numpy() * tissue
    return Image.fromarray(np.dstack([tint, alpha]).astype(np.uint8))


def tinted(mosaic: Mosaic, layer: Image.Image) -> Image.Image:
    """The mosaic's picture under a layer, at the layer's size."""
    grey = picture(mosaic, max(layer.size)).convert("RGBA")
    return Image.alpha_composite(grey, layer.resize(grey.size)).convert("RGB")


def heat_pictures(explainer: Explainer, names: Sequence[str], mosaic: Mosaic) -> dict[str, str]:
    """A data URL for each defined concept."""
    found = zip(names, explainer.heat_maps(mosaic), explainer.defined.tolist(), strict=True)
    layers = {name: concept_layer(mosaic, heat, 240) for name, heat, known in found if known}
    return {name: data_url(tinted(mosaic, layer)) for name, layer in layers.items()}


@dataclass(frozen=True)
class Word:
    name: str
    picture: str
    across: str
    """The width of one patch, such as "52 µm"."""
    weights: list[float]
    """Its Fisher weight for each concept."""


def word_pictures(
    explainer: Explainer, mosaics: Callable[[int], Iterator[Mosaic]], rows: list[int]
) -> list[Word]:
    """Each word that occurs in the cases at `rows`, with a square of its most typical patches."""
    words = []
    for lexicon in explainer.lexicons:
        weights = (explainer.weights[:, lexicon.columns] * lexicon.weights).T.tolist()
        pixels, size = 2 * lexicon.view.radius + 1, explainer.run.corpus.pixel_size_um
        across = f"{pixels * size:.0f} µm" if size else f"{pixels} pixels"
        kind = f" of {lexicon.view.name}" * (len(explainer.lexicons) > 1)
        for number, patches in enumerate(explainer.typical_patches(lexicon, mosaics, rows)):
            sheet = Image.new("L", (2 * PATCH + 2, 2 * PATCH + 2), 255)
            for i, patch in enumerate(patches):
                corner = i % 2 * (PATCH + 2), i // 2 * (PATCH + 2)
                sheet.paste(picture(patch).resize((PATCH, PATCH), Image.Resampling.BICUBIC), corner)
            if patches:
                words.append(Word(f"word {number}{kind}", data_url(sheet), across, weights[number]))
    return words


def telling_words(words: list[Word], names: Sequence[str]) -> dict[str, tuple[list[Word], ...]]:
    """For each concept, the four words that speak most for it, and the four most against."""
    found: dict[str, tuple[list[Word], ...]] = {}
    for i, name in enumerate(names):
        ranked = sorted(words, key=lambda word: word.weights[i])
        pro = [word for word in ranked[::-1][:4] if word.weights[i] > 0]
        contra = [word for word in ranked[:4] if word.weights[i] < 0]
        if pro or contra:
            found[name] = pro, contra
    return found
