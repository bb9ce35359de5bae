"""What the user should know about the recordings that were read."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from pcle_torch.advice import Advice
from pcle_torch.cohort.slips import FAR_SCALE
from pcle_torch.errors import listing
from pcle_torch.pipeline.corpus.copies import copied_features
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.corpus.fields import UNLIKE_OTHERS, field_warning, odd_places
from pcle_torch.pipeline.corpus.pixel_sizes import disagreements
from pcle_torch.pipeline.corpus.sources import Source

NOT_ONE_FIELD = (
    "Its scale comes from the field of view, but the picture does not have the shape of one field. "
    "If it is a mosaic or a crop, give its pixel size instead."
)


def frames_left_out(corpus: Corpus, rows: Iterable[int]) -> list[str]:
    """A message that counts the unusable frames of some cases, if there were any."""
    summaries = [source.summary for row in rows for source in corpus.sources[row]]
    counts = sum((Counter(summary.left_out) for summary in summaries), Counter[str]())
    causes = ", ".join(f"{count:,} {cause}" for cause, count in counts.items())
    total = sum(summary.frames for summary in summaries)
    return [f"{counts.total():,} of {total:,} frames were left out ({causes})."] if counts else []


def case_warnings(corpus: Corpus, row: int) -> list[str]:
    """What the user should know about one case's recordings."""
    found = []
    for source in corpus.sources[row]:
        found += source.summary.warnings
        scale = source.scale(corpus.pixel_size_um)
        found += scale.warnings(str(Advice.GIVE_SIZE))
        found += disagreements(source.recording, source.summary.pixel_size_um, scale)
        if scale.source == "field" and not _is_one_field(source):
            found.append(NOT_ONE_FIELD)
    return list(dict.fromkeys(found))


def _is_one_field(source: Source) -> bool:
    """A disc fills 79% of its box, and a camera's frame is at most 4:3 or so."""
    if source.summary.frames > 1:
        return True
    mask = source.mosaic(0).mask
    return max(mask.shape) < 1.4 * min(mask.shape) and int(mask.sum()) > 0.72 * mask.numel()


def corpus_warnings(corpus: Corpus) -> list[str]:
    """The cases' warnings, each once, and features that stand under two patients."""
    cases = defaultdict(list)
    owned = [(corpus.cases[row].id, s) for row in range(len(corpus)) for s in corpus.sources[row]]
    for index in odd_places([source.summary.place for _, source in owned]):
        cases[field_warning(UNLIKE_OTHERS)].append(owned[index][0])
    for row, case in enumerate(corpus.cases):
        for warning in case_warnings(corpus, row):
            cases[warning].append(case.id)
    found = [f"{listing(ids, ', ', 3)}: {warning}" for warning, ids in cases.items()]
    found += [f"Skipped {each.id}: {each.reason}" for each in corpus.skipped]
    return (
        found
        + copied_features(corpus)
        + _far_scales(corpus)
        + _unknown_scales(corpus)
        + frames_left_out(corpus, range(len(corpus)))
    )


def _unknown_scales(corpus: Corpus) -> list[str]:
    """With no pixel size at all, videos of different sizes may come from different probes."""
    sides = {s.summary.side for own in corpus.sources for s in own if s.summary.frames > 1}
    if corpus.pixel_size_um or not sides or max(sides) < 1.1 * min(sides):
        return []
    return [
        f"No pixel size is known, and the fields of view are from {min(sides)} to {max(sides)} "
        "px across. If the probes differ, fill in the field_um or pixel_size_um column."
    ]


def _far_scales(corpus: Corpus) -> list[str]:
    """Sizes that a file states, or that only an atlas's scale shows up. The table tells others."""
    far = defaultdict(list)
    for case, pieces in zip(corpus.cases, corpus.pieces, strict=True):
        for piece in (x for x in pieces if not 1 / FAR_SCALE < x.factor < FAR_SCALE):
            if piece.index == 0 and (corpus.fixed or not piece.source.recording.pixel_size_um):
                far[piece.source.pixel_size_um].append(case.id)
    return [
        f"{listing(ids, ', ', 3)}: the pixel size of {size:g} µm is far from the working scale of "
        f"{corpus.pixel_size_um:g} µm. Check it, and correct it in the pixel_size_um column."
        for size, ids in far.items()
    ]
