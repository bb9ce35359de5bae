"""Videos that are simulated from the GlaS images: a probe moves over several of one patient's.

Each is answered by an atlas that was trained on the stills of all other patients.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from pcle_torch import Atlas, Cohort, Settings
from pcle_torch.atlas.results import QueryResult
from pcle_torch.cohort.cohort import Case
from pcle_torch.io.feeds import USUAL_RATE

LESION = "malignant"
FIELD = 384  # pixels across
CLIPS = 5  # images in a video, of which at most one is malignant
STEP = 0.12  # fields between frames


class Trial(NamedTuple):
    patient: str
    result: QueryResult
    lesion: tuple[float, float] | None
    """The seconds at which it starts and ends."""
    diseased: str = LESION

    @property
    def alarm(self) -> bool:
        """Whether the answer reports a lesion, as a finding or as its class."""
        return self.diseased in (self.result.label, *(x.label for x in self.result.findings))

    @property
    def found(self) -> bool:
        """Whether a finding has its middle in the lesion's time."""
        start, end = self.lesion or (0, 0)
        own = [x for x in self.result.findings if x.label == self.diseased]
        return any(start <= (x.start + x.end) / 2 <= end for x in own)


def clip(case: Case, field: int, rng: np.random.Generator) -> list[np.ndarray]:
    """One noisy pass of a round field across an image, in either direction and at a slant."""
    image = np.asarray(Image.open(str(case.recordings[0].path)), np.float32)
    disc = np.hypot(*(np.mgrid[:field, :field] - (field - 1) / 2)) < field / 2 - 2
    room = np.array(image.shape) - field
    ends = np.stack([rng.uniform(0, room[0], 2), rng.permutation([0, room[1]])], 1)
    frames = []
    for corner in np.linspace(ends[0], ends[1], int(room[1] / (STEP * field)) + 2):
        seen = ndimage.affine_transform(image, [1, 1], corner, disc.shape, order=1, mode="nearest")
        frames.append(((seen + rng.normal(0, 3, disc.shape)).clip(1, 255) * disc).astype(np.uint8))
    return frames


def atlases(cohort: Cohort, settings: Settings) -> Iterator[tuple[Atlas, list[Case]]]:
    """For each patient with a benign image, an atlas of the others, and that patient's cases."""
    for patient in sorted({case.patient for case in cohort.cases if case.label != LESION}):
        others = [row for row, case in enumerate(cohort.cases) if case.patient != patient]
        own = [case for case in cohort.cases if case.patient == patient]
        yield Atlas.fit(cohort.subset(others), settings), own


def trial(
    atlas: Atlas,
    own: Sequence[Case],
    lesion: Case | None,
    field: int,
    rng: np.random.Generator,
    clips: int = CLIPS,
) -> Trial:
    """A patient's benign images in a random order, again if they run out, and maybe a lesion."""
    benign = [case for case in own if case.label != LESION]
    cases = [benign[i] for i in np.resize(rng.permutation(len(benign)), clips)]
    at = int(rng.integers(clips))
    cases[at] = lesion or cases[at]
    parts = [clip(case, field, rng) for case in cases]
    start = sum(map(len, parts[:at])) / USUAL_RATE
    span = (start, start + len(parts[at]) / USUAL_RATE) if lesion else None
    return Trial(own[0].patient, atlas.query([frame for part in parts for frame in part]), span)


def survey(
    trained: Iterable[tuple[Atlas, list[Case]]], field: int, rng: np.random.Generator
) -> tuple[list[Trial], list[Trial], list[Trial]]:
    """Videos with a lesion, videos without, and videos without that are ten times as long."""
    ill, well, long = [], [], []
    for atlas, own in trained:
        lesions = [case for case in own if case.label == LESION]
        # Each malignant image once, and those of patients with few of them twice.
        ill += [trial(atlas, own, x, field, rng) for x in lesions * (1 if lesions[6:] else 2)]
        well += [trial(atlas, own, None, field, rng) for _ in range(4)]
        long += [trial(atlas, own, None, field, rng, 10 * CLIPS) for _ in range(2)]
    return ill, well, long
