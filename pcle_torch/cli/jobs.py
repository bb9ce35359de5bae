"""What `train` and `evaluate` share: Hydra runs their jobs, here or through a launcher."""

import logging
import os
import platform
import shutil
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, chdir, redirect_stdout, suppress
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf
from torch import OutOfMemoryError

from pcle_torch.cli import results
from pcle_torch.cli.commands.simulate import default_cohort
from pcle_torch.cli.config import Composition, as_settings
from pcle_torch.cli.hardware import announce
from pcle_torch.cli.logs import recording, reporting, restoring, verbose_loggers
from pcle_torch.cli.opening import make_importable
from pcle_torch.cli.overrides import TEXT_KEYS
from pcle_torch.cli.terminal import say
from pcle_torch.cohort.cells import folded
from pcle_torch.cohort.cohort import Cohort
from pcle_torch.cohort.records import census
from pcle_torch.errors import InputError, TeamError
from pcle_torch.evaluation.ranking.runs import job_name
from pcle_torch.io.files import naming, write_csv
from pcle_torch.ops.devices import resolve_device
from pcle_torch.pipeline.corpus.cache import cache_folder
from pcle_torch.pipeline.corpus.corpus import Corpus
from pcle_torch.pipeline.launch import joined
from pcle_torch.report.study import ranking
from pcle_torch.settings import Settings
from pcle_torch.team.cluster import launched, leads
from pcle_torch.team.sharing import by_first

log = logging.getLogger(__name__)

Row = dict[str, Any]
SWEEP = results.Kind("sweep", ("sweep.csv",), optional=ranking.FILES)


@dataclass(frozen=True)
class Work:
    """A command's job. Every process computes, and the first writes and gives its table's rows."""

    kind: results.Kind
    compute: Callable[[Cohort, Settings], Any]
    write: Callable[[Any, Path], list[Row]]
    columns: Callable[[Settings], list[str]] = lambda _: []
    """Those that the job needs kept, beside `data.keep`."""
    conclude: Callable[[dict[str, Path], Path], None] = lambda *_: None
    """Ends a sweep, given its jobs' folders by name, and its own."""


@dataclass
class Outcome:
    """What a job sends back. Raised, its error would get a second line from Hydra."""

    output: Path
    rows: list[Row] = field(default_factory=list)
    name: str = ""
    printed: str = ""
    error: Exception | None = None


def run_jobs(arguments: Namespace, work: Work) -> None:
    """Do the work once, or once for each job of a sweep, whose rows make one joint table."""
    with joined():
        plan = Composition(
            arguments.command,
            arguments.overrides,
            arguments.config_dir,
            sweep=arguments.multirun,
            repeat=arguments.repeat,
        )
        if arguments.cfg:
            text = plan.as_yaml(arguments.cfg)
            if leads():
                say(text)
            return
        root, private = _prepare(plan, arguments.command)
        plan.hydra_folder = plan.hydra_folder or private
    own = arguments.config_dir and arguments.config_dir.resolve()
    task = _Task(work, root.absolute(), own, plan.swept if plan.sweep else None)
    if not leads():  # the same jobs in the same order, with no files of Hydra's
        _raise_first([task.attempt(job, {}) for job in plan.settings(root)], plan.sweep)
        return
    outcomes = _launch(plan, task, root)
    done = [outcome for outcome in outcomes if outcome.error is None]
    parts = {outcome.output.relative_to(task.root): work.kind for outcome in done}
    if plan.sweep and done:
        _end_sweep(root, None if private else plan.hydra_folder or root, done, work)
        parts[Path()] = SWEEP
    if done and not (plan.output or plan.hydra_folder):  # so never with pseudonyms
        results.publish(root, plan.latest, parts)
    _raise_first(outcomes, plan.sweep)


def _prepare(plan: Composition, command: str) -> tuple[Path, Path | None]:
    """Check every job's settings, and make the folder for the results.

    With pseudonyms, a second folder takes the log and the snapshot, which have the real names.
    """
    jobs, launcher = plan.settings(), plan.hydra.launcher._target_ if plan.sweep else "Basic"
    if "Basic" not in launcher and launched():
        raise InputError("hydra/launcher: under torchrun or srun, leave it out.")
    if "Slurm" not in launcher:  # else the devices are another machine's
        for job in jobs:
            resolve_device(job.device)
    elif not shutil.which("srun"):
        raise InputError("hydra/launcher=submitit_slurm: there is no `srun` on this machine.")
    root = plan.output or by_first(
        lambda: plan.hydra_folder or results.own_folder(command, jobs, sweep=plan.sweep)
    )
    keys = [job.pseudonyms for job in jobs if job.pseudonyms and command == "evaluate"]
    private = results.private_folder(root, Path(keys[0]), plan.hydra_folder) if keys else None
    for folder in {root, plan.hydra_folder or private or root} if leads() else ():
        if folder.exists() and not folder.is_dir():
            raise InputError(f"output={folder} is a file. Name a folder.")
        folder.mkdir(parents=True, exist_ok=True)  # an unwritable place fails before the long work
    return root.absolute() if plan.hydra.job.chdir or "Basic" not in launcher else root, private


def _launch(plan: Composition, task: "_Task", root: Path) -> list[Outcome]:
    verbose_loggers(plan.hydra.verbose)  # so that they exist, to be restored
    try:
        with restoring(), naming(plan.hydra_folder or root):
            outcomes: list[Outcome] = [job.return_value for job in plan.launch(task, root)]
    except RuntimeError as error:
        if not type(error).__module__.startswith(("submitit", "joblib")):
            raise
        cause = str(error).partition("\n")[0]
        raise TeamError(f"A job's process ended early. {cause} The logs are in {root}.") from None
    sys.stdout.write("".join(outcome.printed for outcome in outcomes))
    return outcomes


def _end_sweep(root: Path, hydra_folder: Path | None, done: list[Outcome], work: Work) -> None:
    table = [row for outcome in done for row in outcome.rows]
    header = list(dict.fromkeys(key for row in table for key in row))
    notes = {"multirun.yaml": hydra_folder / "multirun.yaml"} if hydra_folder else {}
    with results.superseding(root, SWEEP, notes):
        write_csv(root / "sweep.csv", header, ([row.get(key) for key in header] for row in table))
        say(f"All jobs: {root / 'sweep.csv'}")
        work.conclude({outcome.name: outcome.output for outcome in done}, root)


def _raise_first(outcomes: list[Outcome], sweep: bool) -> None:
    errors = {number: each.error for number, each in enumerate(outcomes) if each.error}
    for number, error in errors.items():
        if sweep and isinstance(error, InputError):
            raise InputError(f"Job {number} ({len(errors)} of {len(outcomes)} failed): {error}")
        raise error


def _process() -> tuple[str, int]:
    return platform.node(), os.getpid()


@dataclass(frozen=True)
class _Task:
    """Hydra's task function. A launcher may carry it to another process, or another machine."""

    work: Work
    root: Path
    config_dir: Path | None
    swept: list[str] | None
    """The keys that vary; None outside a sweep."""
    home: Path = field(default_factory=Path.cwd)
    parent: tuple[str, int] = field(default_factory=_process)

    def __call__(self, config: DictConfig) -> Outcome:
        hydra, printed = HydraConfig.get(), StringIO()
        folder = Path(hydra.runtime.output_dir)
        file = folder / f"{hydra.job.name}.log"
        notes = {file.name: file}
        for name in ("config.yaml", "hydra.yaml", "overrides.yaml") if hydra.output_subdir else ():
            notes[f".hydra/{name}"] = folder / str(hydra.output_subdir) / name
        with ExitStack() as stack:
            if _process() != self.parent:
                make_importable(self.config_dir)
                stack.enter_context(reporting(quiet=not leads(), bars=False))
                stack.enter_context(redirect_stdout(printed))
            ours = leads() and hydra.job_logging.get("root") is None
            stack.enter_context(recording(file if ours else None, verbose_loggers(hydra.verbose)))
            label = self._label(config)
            outcome = self.attempt(as_settings(config), notes)
        if outcome.error and ours:
            # On a full disk this fails too, and must not take the first error's place.
            with (
                suppress(OSError),
                file.open("a", encoding="utf-8", errors="backslashreplace") as lines,
            ):
                print(f"error: {outcome.error}", file=lines)
        outcome.rows, outcome.printed = [label | row for row in outcome.rows], printed.getvalue()
        outcome.name = job_name(label)
        return outcome

    def attempt(self, settings: Settings, notes: dict[str, Path]) -> Outcome:
        outcome = Outcome(self.home / str(settings.output))
        try:
            with joined():
                outcome.rows = self._run(settings, notes)
        except (InputError, OSError, TeamError, OutOfMemoryError) as error:
            outcome.error = error
        return outcome

    def _label(self, config: DictConfig) -> Row:
        """Announce a sweep's job, and give the cells that its rows start with."""
        if self.swept is None:
            return {}
        hydra = HydraConfig.get()
        lines: Any = OmegaConf.to_container(hydra.overrides.task)
        given = dict(line.lstrip("+").partition("=")[::2] for line in lines)
        values = {
            key: OmegaConf.select(config, key) if TEXT_KEYS.fullmatch(key) else given.get(key)
            for key in self.swept
        }
        say(f"Job {hydra.job.num}: {' '.join(f'{key}={value}' for key, value in values.items())}")
        return {"job": hydra.job.num, **values}

    def _run(self, settings: Settings, notes: dict[str, Path]) -> list[Row]:
        announce(settings.device)
        log.debug("%s", settings)
        moved, output = Path.cwd() != self.home, Path(str(settings.output))
        with chdir(self.home):  # relative paths start where the command was given
            if moved:
                _anchor(settings)
            data = settings.data
            kept = set(map(folded, data.keep))
            data.keep += [x for x in self.work.columns(settings) if folded(x) not in kept]
            cohort = Cohort.read(data.cohort or default_cohort(settings, self.root), data)
        output.mkdir(parents=True, exist_ok=True)
        log.info("%s", census(cohort.cases, cohort.simulated))
        with naming(output):  # Lightning's loggers write there
            result = self.work.compute(cohort, settings)
        if not leads():
            return []
        notes = ({} if settings.pseudonyms else notes) | {
            "recordings.csv": output / "recordings.csv"
        }
        with results.superseding(output, self.work.kind, notes):
            rows = self.work.write(result, output)
        return [{"data": "simulated"} | row for row in rows] if cohort.simulated else rows


def _anchor(settings: Settings) -> None:
    """Make absolute the paths that are opened after the cohort's tables."""
    deep = settings.deep
    if settings.cache:
        settings.cache = str(cache_folder(settings.cache).absolute())
    if settings.pseudonyms:
        settings.pseudonyms = str(Path(settings.pseudonyms).expanduser().absolute())
    if settings.atlas:
        settings.atlas = str(Path(settings.atlas).expanduser().absolute())
    if deep.folder or Path(deep.model).is_dir():
        deep.folder = str(Path(deep.folder or deep.model).expanduser().absolute())


def show_skipped(corpus: Corpus) -> None:
    for each in corpus.skipped:
        say(f"Skipped: {each.path or 'a recording, which the log names'}")
