"""Lightning Fabric over processes that already run. Importing this module imports Lightning."""

import logging
import os

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.fabric.strategies.ddp import DDPStrategy
from lightning_utilities.core.rank_zero import rank_zero_only

from pcle_torch.ops.devices import lightning_options
from pcle_torch.team.cluster import Place

_THREADS = "OMP_NUM_THREADS"


class _Running(LightningEnvironment):
    """Shows each process as a node with one device, so real nodes may differ in their counts."""

    def __init__(self, place: Place) -> None:
        super().__init__()
        self.place = place

    @property
    def creates_processes_externally(self) -> bool:
        return True

    @property
    def main_address(self) -> str:
        return os.environ.get("MASTER_ADDR") or SLURMEnvironment().main_address

    @property
    def main_port(self) -> int:
        return int(os.environ.get("MASTER_PORT") or SLURMEnvironment().main_port)

    def node_rank(self) -> int:
        return self.place.rank

    def local_rank(self) -> int:
        return 0


def connect(place: Place, device: torch.device) -> Fabric:
    """Join the other processes, unless torch already has.

    Gloo serves GPUs too: the tensors exchanged are small, and it notices a dead peer at once.
    """
    strategy = DDPStrategy(cluster_environment=_Running(place), process_group_backend="gloo")
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.INFO))  # Lightning's banners
    # Unless this is set, Lightning gives every core to each of these one-device "nodes".
    unset = _THREADS not in os.environ
    os.environ.setdefault(_THREADS, str(torch.get_num_threads()))
    try:
        fabric = Fabric(**lightning_options(device), strategy=strategy, num_nodes=place.size)
        fabric.launch()
    finally:
        logging.disable(disabled)
        if unset:
            del os.environ[_THREADS]
    setattr(rank_zero_only, "rank", 0)  # noqa: B010  (every process logs the folds that it fits)
    return fabric
