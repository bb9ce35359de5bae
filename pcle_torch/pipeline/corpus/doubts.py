"""What the user should know about the recordings that were read."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from pcle_torch.errors import listing
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.corpus.pixel_sizes import disagreements
from pcle_torch.pipeline.corpus.sources import Source

HOW_TO_GIVE_SIZE = (
    "Give the probe's field of view with --field-um or a field_um column, or the pixel size with "
    "--pixel-size-um or a pixel_size_um column."
)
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
        found += scale.warnings(HOW_TO_GIVE_SIZE)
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
    """The cases' warnings, each once, and files that stand under two patients."""
    cases = defaultdict(list)
    for row, case in enumerate(corpus.cases):
        for warning in case_warnings(corpus, row):
            cases[warning].append(case.id)
    found = [f"{listing(ids, ', ', 3)}: {warning}" for warning, ids in cases.items()]
    found += [f"Skipped {each.id}: {each.reason}" for each in corpus.skipped]
    return (
        found
        + _copies(corpus)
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


def _copies(corpus: Corpus) -> list[str]:
    """A message for each recording that is filed under more than one patient."""
    owners: dict[str, dict[str, str]] = defaultdict(dict)
    for row, case in enumerate(corpus.cases):
        for digest, path in corpus.digests(row):
            owners[digest][case.patient] = f"{path.name} ({case.patient})"
    return [
        f"The same file stands under several patients, which flatters every result: "
        f"{listing(list(files.values()), ', ', 3)}. Keep one of them."
        for files in owners.values()
        if len(files) > 1
    ]
