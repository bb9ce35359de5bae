"""Pictures that explain concepts: heat maps, and the words' typical patches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from pcle_torch.atlas.explain import Explainer
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.report.pictures import THUMBNAIL, data_url, picture

FOR, AGAINST = np.array([255, 120, 0]), np.array([30, 130, 255])  # safe for colour blindness
FULL_COLOUR = 1.5  # training ranges from the middle; single places vary more than whole cases
PATCH = 56


def heat_picture(mosaic: Mosaic, heat: Tensor, size: int = THUMBNAIL) -> Image.Image:
    """The mosaic, tinted orange where a heat map (h,w) speaks for a concept, and blue against."""
    grey = np.asarray(picture(mosaic, size))[..., None]
    height, width = mosaic.mask.shape
    inside = mosaic.mask.numpy()[
        np.ix_(*(np.linspace(0, n - 1, m).astype(int) for n, m in zip((height, width), grey.shape)))  # noqa: B905
    ]
    evidence = (heat.nan_to_num(0.5).cpu()[None, None] - 0.5) / FULL_COLOUR
    smooth = F.interpolate(evidence, grey.shape[:2], mode="bilinear")[0, 0].clamp(-1, 1).numpy()
    signed = (smooth * inside)[..., None]
    tint = np.where(signed > 0, FOR, AGAINST) * (0.45 + 0.55 * grey / 255)
    return Image.fromarray((grey + 0.8 * abs(signed) * (tint - grey)).astype(np.uint8))


def heat_pictures(explainer: Explainer, names: Sequence[str], mosaic: Mosaic) -> dict[str, str]:
    """A data URL for each defined concept."""
    found = zip(names, explainer.heat_maps(mosaic), explainer.defined.tolist(), strict=True)
    return {name: data_url(heat_picture(mosaic, heat, 240)) for name, heat, known in found if known}


@dataclass(frozen=True)
class Word:
    name: str
    picture: str
    weights: list[float]
    """Its Fisher weight for each concept."""


def word_pictures(
    explainer: Explainer, mosaics: Callable[[int], Iterator[Mosaic]], rows: list[int]
) -> list[Word]:
    """Each word that occurs in the cases at `rows`, with a square of its most typical patches."""
    words = []
    for lexicon in explainer.lexicons:
        weights = (explainer.weights[:, lexicon.columns] * lexicon.weights).T.tolist()
        for number, patches in enumerate(explainer.typical_patches(lexicon, mosaics, rows)):
            sheet = Image.new("L", (2 * PATCH + 2, 2 * PATCH + 2), 255)
            for i, patch in enumerate(patches):
                corner = i % 2 * (PATCH + 2), i // 2 * (PATCH + 2)
                sheet.paste(picture(patch).resize((PATCH, PATCH), Image.Resampling.BICUBIC), corner)
            if patches:
                words.append(
                    Word(f"{lexicon.view.name} {number}", data_url(sheet), weights[number])
                )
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
