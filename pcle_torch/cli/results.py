"""The folders that results go to. New results never take the place of others unannounced.

Results are compared by their bytes, which other data, other settings and `pcle add` all change.
"""

import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path

from filelock import FileLock

from pcle_torch.atlas import store
from pcle_torch.atlas.edits.replacing import refuse_loss, stored_holdings
from pcle_torch.cli.config import NOTES
from pcle_torch.cohort.cohort import Cohort
from pcle_torch.errors import InputError
from pcle_torch.io.files import content_digest, fingerprint, replacing
from pcle_torch.report.exhibits import EXHIBITS, remove_exhibits
from pcle_torch.settings import Settings, portable

log = logging.getLogger(__name__)

RUNS = Path("outputs", "runs")
"""Holds a folder for each run that names no output."""
EARLIER = "earlier"
"""In an output folder: the results that others have replaced."""
ATLAS = "atlas"


@dataclass(frozen=True)
class Kind:
    """What one command leaves in a folder."""

    name: str
    telling: tuple[str, ...]
    """The files that tell one result from another. Without the first, there is none."""
    others: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """Files that new results may lack, and that must not outlive the old ones."""

    def digest(self, folder: Path) -> str | None:
        files = [folder / name for name in self.telling]
        if not files[0].is_file():
            return None
        return fingerprint([content_digest(file) for file in files if file.is_file()])[:12]

    @property
    def names(self) -> set[str]:
        return {Path(name).parts[0] for name in (*self.telling, *self.others, *self.optional)}


def own_folder(command: str, jobs: Sequence[Settings], *, sweep: bool) -> Path:
    """Where a run with no `output` works. The same run finds it again, and so can resume."""
    tables = {repr(job.data): job.data for job in jobs}.values()
    cohorts = [_outline(Cohort.read(data.cohort, data)) for data in tables if data.cohort]
    atlases = [content_digest(store.locate(x.atlas) / store.MANIFEST) for x in jobs if x.atlas]
    settings = [repr((asdict(portable(job)), job.trainer)) for job in jobs]
    key = fingerprint(sweep, settings, cohorts, atlases)[:12]
    new = RUNS / f"{command}-{datetime.now():%Y-%m-%d-%H%M}-{key}"
    return min(RUNS.glob(f"{command}-*-{key}"), default=new)


def private_folder(root: Path, key: Path, named: Path | None) -> Path:
    """Where the log and snapshot of a run with pseudonyms go. Its `root` must name nobody."""
    key, place = key.expanduser().resolve(), root.resolve()
    folder = named or key.parent / NOTES / f"pseudonyms-{fingerprint(str(place))[:12]}"
    held = [x for x in (key, folder.resolve()) if x.is_relative_to(place)]
    if held := held or [*root.glob(".hydra"), *root.glob("*/.hydra"), *root.glob(ATLAS)]:
        raise InputError(
            f"{held[0]} has real names, and would be passed on with the results. "
            "With pseudonyms=, name a folder of their own with output=DIR."
        )
    log.info("The log and the settings have real names, so they go to %s.", folder)
    return folder


def _outline(cohort: Cohort) -> object:
    """Changes with a cohort's tables and files, and reads no recording."""
    paths = {path for case in cohort.cases for path in case.histology}
    for recording in (each for case in cohort.cases for each in case.recordings):
        paths.update(filter(None, (recording.path, recording.mask, *recording.features.values())))
    paths.update([file for path in paths if path.is_dir() for file in path.iterdir()])
    stamps = [
        (s.st_size, s.st_mtime_ns) for s in map(Path.stat, filter(Path.exists, sorted(paths)))
    ]
    return repr(cohort.cases), [column.tolist() for column in vars(cohort.ratings).values()], stamps


@contextmanager
def superseding(
    folder: Path, kind: Kind, notes: Mapping[str, Path], elsewhere: Iterable[Path] = ()
) -> Iterator[None]:
    """Write results inside. Those in the folder are first copied aside, unless `elsewhere` too.

    `notes` are files, by name, that belong to the new results and that other commands overwrite.
    """
    noted = folder / NOTES / kind.name
    noted.parent.mkdir(parents=True, exist_ok=True)
    draft = noted.with_suffix(".part")
    with FileLock(noted.parent / ".lock"):
        shutil.rmtree(draft, ignore_errors=True)  # a killed run's
        old, kept, fresh = kind.digest(folder), None, False
        if old and not any(kind.digest(other) == old for other in elsewhere):
            kept = min((folder / EARLIER).glob(f"{kind.name}-*-{old}"), default=None)
            if kept is None:
                kept, fresh = _keep(folder, kind, old, draft), True
        shutil.rmtree(noted, ignore_errors=True)
        for name in kind.optional if old else ():
            (folder / name).unlink(missing_ok=True)
        try:
            yield
            for name, source in notes.items():
                _copy(source, noted / name)
        finally:
            if kept and kind.digest(folder) != old:
                log.warning(
                    "%s held other results, which are kept in %s. %s",
                    *(folder, kept, _tally(kept.parent)),
                )
        if kept and fresh and kind.digest(folder) == old:
            shutil.rmtree(kept.rename(draft))
            with suppress(OSError):  # it holds others
                kept.parent.rmdir()


def _keep(folder: Path, kind: Kind, digest: str, draft: Path) -> Path:
    made = datetime.fromtimestamp((folder / kind.telling[0]).stat().st_mtime)
    kept = folder / EARLIER / f"{kind.name}-{made:%Y-%m-%d-%H%M}-{digest}"
    for name in kind.names - {ATLAS}:
        _copy(folder / name, draft / name)
    _copy(folder / NOTES / kind.name, draft)
    if ATLAS in kind.names:
        with store.writing(folder / ATLAS) as atlas:  # nothing is added to it meanwhile
            unwanted = shutil.ignore_patterns(".lock", "*.part")
            shutil.copytree(atlas, draft / ATLAS, ignore=unwanted, copy_function=_link)
    kept.parent.mkdir(exist_ok=True)
    return draft.rename(kept)


def publish(run: Path, latest: Path, parts: Mapping[Path, Kind]) -> None:
    """Make `latest` hold a run's results too. `parts` are its folders, relative to it.

    `latest` is a real folder, so the ratings in it stay, and an app that serves it follows.
    """
    for part, kind in parts.items():
        source, target = run / part, latest / part
        if ATLAS in kind.names:
            try:
                refuse_loss(target / ATLAS, stored_holdings(source / ATLAS))
            except InputError as error:
                raise InputError(f"{error} The new one is in {source}.") from None
        notes = {path.name: path for path in (source / NOTES / kind.name).glob("*")}
        with superseding(target, kind, notes, (other / part for other in RUNS.iterdir())):
            if ATLAS in kind.names:
                _publish_atlas(source / ATLAS, target / ATLAS)
            if EXHIBITS in kind.names:
                remove_exhibits(target)
            for name in kind.names - {ATLAS} | notes.keys():
                _copy(source / name, target / name)
    log.info("%s holds the latest results too. %s", latest, _tally(RUNS))


def _publish_atlas(source: Path, target: Path) -> None:
    with store.writing(source), store.writing(target) as folder:
        files = list(source.glob("*/[!.]*"))
        for file in files:
            with replacing(folder / file.relative_to(source), durable=True) as scratch:
                _link(file, scratch)
        store.commit(folder, store.read_manifest(source), {x.name.split(".")[0] for x in files})


def _link(source: str | Path, target: str | Path) -> None:
    """An atlas's files are never changed, so two folders can share them where the disk allows."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    elif source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, target)


def _tally(folder: Path) -> str:
    sizes = {}
    for path in folder.rglob("*"):
        with suppress(OSError):  # another run's scratch file
            status = path.lstat()
            sizes[status.st_ino or path] = status.st_size
    count, size = len(list(folder.iterdir())), sum(sizes.values()) / 1e6
    return f"Runs in {folder}: {count}, with {size:,.1f} MB. Delete those that you do not need."
