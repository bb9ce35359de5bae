"""The whole job beside the pipeline in peer.py: equal threads, folds, sample and iterations.

The cohort is 118 GlaS images, as many cases as André et al. had, with the default settings. Ours
also finds masks, turns its descriptors, calibrates its SVM and computes bootstrap intervals.
"""

from functools import partial

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from benchmarks import peer
from benchmarks.harness import DATA, THREADS, Row, publish, race, speedup
from pcle_torch import Cohort, DenseSIFT, Settings, Vocabulary, evaluate
from pcle_torch.evaluation.splits import make_folds
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.pipeline.views.tiling import describe
from pcle_torch.pipeline.views.totals import case_totals

CASES = 118


def paper_sized() -> Cohort:
    glas = Cohort.read(DATA / "glas")
    return glas.subset(np.sort(np.random.default_rng(0).permutation(len(glas))[:CASES]))


def mosaics_of(cohort: Cohort) -> list[Mosaic]:
    images = (peer.read(case.recordings[0].path or DATA) for case in cohort.cases)
    return [Mosaic(torch.tensor(x), torch.ones(x.shape, dtype=torch.bool)) for x in images]


def signatures(mosaics: list[Mosaic], sift: DenseSIFT, words: Vocabulary) -> Tensor:
    chunks = ((x.index, [x.descriptors]) for x in describe(sift, mosaics, "cpu"))
    totals, _ = case_totals(chunks, range(len(mosaics)), words.module().run_sums())
    counts = torch.stack([total for _, total in totals])
    return counts / counts.sum(1, keepdim=True)


def compare_signatures(cohort: Cohort, settings: Settings) -> Row:
    mosaics, sift = mosaics_of(cohort), DenseSIFT()
    images = [mosaic.image.numpy() for mosaic in mosaics]
    words = Vocabulary().fit(torch.cat([x.descriptors for x in describe(sift, mosaics, "cpu")]))
    times = race(
        {
            "ours": partial(signatures, mosaics, sift, words),
            "peer": partial(peer.signatures, images, words.centres_.numpy(), settings),
        },
        rounds=5,
    )
    return speedup(
        "mosaics to signatures, with a given vocabulary", times["ours"], times["peer"], 3
    )


def compare_job(cohort: Cohort, settings: Settings) -> list[Row]:
    paths = [case.recordings[0].path or DATA for case in cohort.cases]
    labels = np.array([case.label for case in cohort.cases])
    folds = make_folds(cohort, settings.protocol, settings.seed)
    ours: dict[str, float] = {}
    theirs: dict[str, float] = {}
    times = race(
        {
            "ours": lambda: ours.update(
                evaluate(cohort, settings).metrics["methods"]["dense_sift"]
            ),
            "peer": lambda: theirs.update(peer.cross_validate(paths, labels, folds, settings)),
        },
        rounds=5,
    )
    return [
        speedup(
            f"the whole job, cold cache, {len(folds)} folds", times["ours"], times["peer"], 2.5
        ),
        *(
            Row(name, ours[name], "", value, detail="the target is the peer's")
            for name, value in theirs.items()
        ),
    ]


def run() -> list[Row]:
    torch.set_num_threads(THREADS)
    cohort, settings = paper_sized(), Settings(device="cpu", cache=None)
    with threadpool_limits(THREADS):
        return [compare_signatures(cohort, settings), *compare_job(cohort, settings)]


if __name__ == "__main__":
    publish("job", run())
