"""This process's place in a job that torchrun or SLURM started. Imports nothing heavy."""

import os
from typing import NamedTuple


class Place(NamedTuple):
    rank: int
    size: int
    local_rank: int
    """Among the processes of this node."""


_VARIABLES = {
    "TORCHELASTIC_RUN_ID": ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    # Only `srun` sets this one: a batch script with several tasks is still one process.
    "SLURM_STEP_NUM_TASKS": ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
}


def launched() -> Place | None:
    """None unless a launcher started several processes."""
    for mark, names in _VARIABLES.items():
        if all(name in os.environ for name in (mark, *names)):
            place = Place(*(int(os.environ[name]) for name in names))
            return place if place.size > 1 else None
    return None


def leads() -> bool:
    """Whether this process is the one that prints and writes: a launcher's first, or its own."""
    return (place := launched()) is None or place.rank == 0
