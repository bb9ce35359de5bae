"""Running one job on several processes: those of `devices=N`, of torchrun, or of SLURM."""

import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import torch
import torch.distributed as dist

from pcle_torch.cohort.cohort import Cohort
from pcle_torch.errors import InputError
from pcle_torch.ops.devices import as_current, own_device
from pcle_torch.ops.precision import full_precision
from pcle_torch.settings import Settings, portable
from pcle_torch.team.cluster import Place, launched
from pcle_torch.team.sharing import Team, current, gather, sharing_mistakes

R = TypeVar("R")
Job = Callable[[Cohort, Settings], R]

PATIENCE = timedelta(days=30)
"""How long a process waits for the others' shards. A death is noticed at once all the same."""
BACKEND = "gloo"
"""For GPUs too: the tensors exchanged are small, and it notices a dead peer at once."""
_INTERFACE = "GLOO_SOCKET_IFNAME"


@full_precision()
def together(job: Job[R], cohort: Cohort, settings: Settings) -> R:
    """`job(cohort, settings)` on every process, and this one's result. It must be importable."""
    if place := launched():
        with joined():
            return _take_part(job, cohort, settings, place)
    size = settings.devices
    if size == 1:
        return job(cohort, settings)
    from pcle_torch.team.workers import workers

    _check_local(settings)
    threads = torch.get_num_threads()
    part = partial(_local_part, job, cohort, settings, max(1, threads // size))
    try:
        with workers(size, part) as (folder, check):
            return part(0, folder, check)
    finally:
        torch.set_num_threads(threads)
        if dist.is_initialized():  # only now: an open collective ends with its peers
            dist.destroy_process_group()


@contextmanager
def joined() -> Iterator[None]:
    """Work in the team that a launcher started, if there is one."""
    if (place := launched()) is None or current() is not None:
        yield
    else:
        with sharing_mistakes(_launcher_team(place)):
            yield


@cache  # a launcher's processes can meet only once
def _launcher_team(place: Place) -> Team:
    if not dist.is_initialized():
        if not (os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT")):
            from lightning.fabric.plugins.environments.slurm import SLURMEnvironment

            slurm = SLURMEnvironment()  # torchrun names the meeting place, and srun does not
            os.environ["MASTER_ADDR"] = os.environ.get("MASTER_ADDR") or slurm.main_address
            os.environ["MASTER_PORT"] = os.environ.get("MASTER_PORT") or str(slurm.main_port)
        dist.init_process_group(BACKEND, rank=place.rank, world_size=place.size)
    return _team(place)


def _team(place: Place) -> Team:
    return Team(place.rank, place.size, dist.new_group(timeout=PATIENCE, backend=BACKEND))


def _local_part(
    job: Job[R],
    cohort: Cohort,
    settings: Settings,
    threads: int,
    rank: int,
    folder: Path,
    check: Callable[[], None],
) -> R:
    place = Place(rank, settings.devices, rank)
    torch.set_num_threads(threads)
    (folder / f"ready{rank}").touch()
    while len(list(folder.glob("ready*"))) < place.size:  # torch's wait is deaf to Ctrl+C and death
        check()
        time.sleep(0.05)
    with _on_loopback():  # they meet through a file, so no other port is opened
        store = dist.FileStore(str(folder / "meeting"), place.size)  # type: ignore[attr-defined]
        dist.init_process_group(BACKEND, store=store, rank=rank, world_size=place.size)
        team = _team(place)
    with sharing_mistakes(team):
        return _take_part(job, cohort, settings, place)


@full_precision()
def _take_part(job: Job[R], cohort: Cohort, settings: Settings, place: Place) -> R:
    ids = [(case.id, case.patient, case.label) for case in cohort.cases]
    jobs, local_ranks = zip(
        *gather(lambda: ((job.__qualname__, ids, asdict(portable(settings))), place.local_rank)),
        strict=True,
    )
    if any(other != jobs[0] for other in jobs):
        raise InputError(
            "The launcher's processes have different cohorts or settings, but they share one job. "
            "Give all the same command, or start each job with one task."
        )
    if settings.devices not in (1, each := max(local_ranks) + 1):
        raise InputError(
            f"devices={settings.devices}, but the launcher started {each} on a node. "
            "Leave `devices` out: the launcher decides."
        )
    device = own_device(settings.device, place.local_rank, each)
    with as_current(device):
        return job(cohort, replace(settings, device=str(device)))


def _check_local(settings: Settings) -> None:
    own_device(settings.device, 0, settings.devices)
    groups = {f"views.{name}": view for name, view in settings.views.items()}
    groups |= {"descriptor": settings.descriptor, "aggregation": settings.aggregation}
    for key, group in groups.items():
        if group.get("_target_", "").startswith("__main__"):
            raise InputError(
                f"{key}: with devices={settings.devices}, the other processes must import "
                f"{group['_target_']}. Move it to a file of its own."
            )
    if dist.is_initialized():
        raise InputError("devices: this process already has a torch process group. Use devices=1.")


@contextmanager
def _on_loopback() -> Iterator[None]:
    before = os.environ.get(_INTERFACE)
    os.environ[_INTERFACE] = "lo0" if "lo0" in dict(socket.if_nameindex()).values() else "lo"
    try:
        yield
    finally:
        del os.environ[_INTERFACE]
        if before is not None:
            os.environ[_INTERFACE] = before
