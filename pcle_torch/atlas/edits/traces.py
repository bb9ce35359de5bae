"""What removed cases are known by, and the folders in which runs may have left them."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pcle_torch.atlas import store
from pcle_torch.cohort.rated_tissue import tissue_digest
from pcle_torch.errors import InputError
from pcle_torch.pipeline.corpus.cache import cache_folder

NOTES, EARLIER, RUNS = ".runs", "earlier", Path("outputs", "runs")


@dataclass
class Traces:
    """What the removed cases are known by, and where. It is stored as JSON until all is erased."""

    atlas: str
    ids: list[str]
    patients: list[str]
    """Those who have no case left."""
    recordings: list[str]
    """As `tissue_digest` names them."""
    cases: list[list[str]]
    """Each id with its patient, here and in the atlas's copies."""
    paths: list[str] = field(default_factory=list)
    stores: list[str] = field(default_factory=list)
    other_stores: list[str] = field(default_factory=list)
    """Of atlases without these cases, where their ids may be other people's."""
    caches: list[str] = field(default_factory=list)
    key: str = ""
    pseudonyms: list[list[str]] = field(default_factory=list)
    told: dict[str, list[str]] = field(default_factory=dict)
    """The parts of the `Edit` that were known beforehand."""

    @property
    def all_ids(self) -> set[str]:
        return {case for case, _ in self.cases}

    @property
    def words(self) -> set[str]:
        return {*self.all_ids, *self.patients, *self.paths, *(Path(x).name for x in self.paths)}

    @property
    def distinct_words(self) -> set[str]:
        """Without short numbers and single characters, which occur in any file."""
        return {x for x in self.words if not re.fullmatch(r"[\d.]{,4}|.", x)}


def places(atlas: Path) -> list[Path]:
    """The folder around an atlas, its earlier results and, under `outputs`, all other runs."""
    home = atlas.parent
    tops = [home / EARLIER]
    for parent in home.parents:
        own = home.relative_to(parent).parts[0] in (RUNS.name, "train", "evaluate")
        if parent.name == RUNS.parent.name and own:
            tops += [parent / name for name in (RUNS.name, "train", "evaluate")]
    marks = (NOTES, ".hydra", "recordings.csv", f"atlas/{store.MANIFEST}")
    inner = (x for top in tops for x in (top, *top.glob("**/")) if x.name != "atlas")
    found = [x for x in inner if any((x / mark).exists() for mark in marks)]
    return list(dict.fromkeys(x for x in (home, *found) if NOTES not in x.parts))


def copies(atlas: Path) -> list[Path]:
    """The other atlases that runs have put in those places."""
    found = (place / "atlas" for place in places(atlas)[1:])
    return [folder for folder in found if (folder / store.MANIFEST).is_file()]


def held_in(atlas: Path, traces: Traces) -> list[list[str]]:
    """An atlas's cases, with their patients, that have a removed recording or its whole patient.

    An id alone proves nothing, since another cohort may use it for someone else.
    """
    with suppress(InputError), store.reading(atlas):  # `mentions` names one that does not open
        cases, own = store.read_manifest(atlas)["cases"], []
        for case in cases:
            words = tissue_digest(case["holding"]["digests"], case["holding"]["spans"]).split()
            own += [case] if set(words).intersection(traces.recordings) else []
        patients = {case["patient"] for case in own}.intersection(traces.patients)
        return [[x["id"], x["patient"]] for x in cases if x in own or x["patient"] in patients]
    return []


def caches(atlas: Path, setting: str) -> list[str]:
    """The entries of the cache that is named, and of those in the runs' snapshots."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    found = [cache_folder(setting)]
    for place in places(atlas):
        found.append(place / "cache")
        for file in [
            *place.glob(".hydra/config.yaml"),
            *place.glob(f"{NOTES}/*/.hydra/config.yaml"),
        ]:
            with suppress(OSError, OmegaConfBaseException):
                start = OmegaConf.load(file.with_name("hydra.yaml")).hydra.runtime.cwd
                if named := OmegaConf.load(file).cache:
                    found.append(start / cache_folder(str(named)))
    return sorted({str(folder.resolve() / "entries") for folder in found})
