"""Jobs for `together`. Workers import them, so they are not in a test file."""

import os
import signal
import time
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch

from pcle_torch import InputError
from pcle_torch.atlas.fitting import fit_stages
from pcle_torch.evaluation.protocol import _cross_validate
from pcle_torch.models.kmeans import kmeans
from pcle_torch.nn import SoftWords
from pcle_torch.nn.pairs import Pairs
from pcle_torch.team.sharing import current, gather, spread
from pcle_torch.training.chain import Chain
from pcle_torch.training.data_parallel import average_gradients, shared_signatures


def everything(cohort, settings):
    """All that is compared between one process and several, for the price of one launch."""
    scored = replace(deepcopy(settings), method=None, methods=["dense_sift", "haralick", "hog"])
    return {
        "shards": [
            spread(lambda own: [(n, (n * n, os.getpid())) for n in own], range(size))
            for size in (0, 1, 5)
        ],
        "mistake": _mistake(),
        "centres": kmeans(
            torch.randn(20_000, 8, generator=torch.manual_seed(0)), 200, iterations=6
        ),
        "gradients": [_gradients(cases) for cases in (2, 5)],
        "threads": gather(torch.get_num_threads),
        "atlas": fit_stages(cohort, deepcopy(settings)),
        "evaluation": _cross_validate(cohort, scored),
    }


def _mistake():
    def work(own):
        if 1 in own:
            raise InputError("row 1 is bad")
        return []

    try:
        spread(work, range(2))
    except InputError as error:
        return gather(lambda message=str(error): message)


def _gradients(cases):
    generator = torch.Generator().manual_seed(0)
    descriptors = torch.rand(cases, 30, 4, generator=generator, dtype=torch.float64)
    metric = Chain([SoftWords(descriptors[0, :5], 0.1)], [5]).double()
    metric.theta.data.normal_(generator=generator)
    ends = torch.combinations(torch.arange(cases)).numpy()
    pairs = Pairs.of(ends, torch.ones(len(ends), 3).numpy())
    inputs, team = [(descriptors, torch.ones_like(descriptors[..., 0]))], current()
    signatures = shared_signatures(metric, inputs, *(team.rank, team.size) if team else (0, 1))
    metric.compare(signatures, pairs).square().sum().backward()
    if team:
        average_gradients(metric.parameters(), team.size)
    return torch.cat([x.grad.flatten() for x in metric.parameters() if x.requires_grad])


def lone_mistake(cohort, settings):
    if current().rank == 1:
        raise InputError("only the worker sees this")
    gather(int)


def crash(cohort, settings):
    if current().rank == 1:
        raise KeyError("a bug")
    gather(int)


def stall(cohort, settings):
    """The first process waits for a worker that never comes."""
    pids = gather(os.getpid)
    if current().rank == 0:
        Path(settings.output).write_text(" ".join(map(str, pids)))
    seconds = 600 * current().rank
    gather(lambda: time.sleep(seconds))


class Fatal(torch.nn.Module):
    """A descriptor that kills a worker, and keeps the first process busy meanwhile."""

    def __init__(self, parent, note):
        super().__init__()
        self.parent, self.note = parent, Path(note)

    def forward(self, images, masks):
        if os.getpid() != self.parent:
            self.note.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        for _ in range(6000):
            time.sleep(0.1)
