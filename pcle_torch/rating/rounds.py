"""An atlas and its store of ratings together: which round a rater gets next."""

from collections import defaultdict

import numpy as np

from pcle_torch.atlas.atlas import Atlas
from pcle_torch.cohort.rated_tissue import tissue_digest
from pcle_torch.pipeline.codes import patient_codes
from pcle_torch.pipeline.steps.own import needs_of
from pcle_torch.rating.drawing import Drawer
from pcle_torch.rating.store import Progress, Rater, RatingStore, Round, ShownCase

REPEATED = 0.2
"""The share of rounds taken from other raters. By chance, large atlases would give no overlap."""
TRIES = 8


class Rounds:
    """Over the cases of one state of an atlas that have something to look at."""

    def __init__(self, atlas: Atlas) -> None:
        index, method = atlas.index, atlas.method
        rows = [row for row, holding in enumerate(index.holdings) if holding.mosaics]
        # Precomputed features come last, and may change while the tissue does not.
        shown = slice(-1 if needs_of([method.signature]).features else None)
        self.tissues = [
            ShownCase(index.cases[row].id, tissue_digest(held.digests[shown], held.spans[shown]))
            for row in rows
            for held in [index.holdings[row]]
        ]
        self.rows = dict(zip(self.tissues, rows, strict=True))
        """Each case's row in the atlas."""
        self._places = {tissue: place for place, tissue in enumerate(self.tissues)}
        patients = patient_codes([index.cases[row] for row in rows]).numpy()
        self.patients = len(set(patients.tolist()))
        signatures = index.outputs[method.signature.name][rows]
        self._drawer = Drawer(signatures, patients, method.distance, atlas.settings.seed % 2**32)

    def advance(self, store: RatingStore, rater: Rater) -> Progress:
        """The rater's progress, with a round to work on unless all are done."""
        progress = store.progress(rater)
        while progress.round and not self.holds(progress.round):
            store.drop(progress.round.key)
            progress = store.progress(rater)
        if progress.round is None and (places := self._draw(store, rater)):
            cases = [self.tissues[place] for place in places]
            return progress._replace(round=store.begin_round(rater, cases))
        return progress

    def holds(self, round_: Round) -> bool:
        """False if training has since removed one of its cases, or found two to be one patient."""
        if any(case not in self._places for case in round_.cases.values()):
            return False
        first, *others = self._drawer.patients[[self._places[c] for c in round_.cases.values()]]
        return first not in others

    def _draw(self, store: RatingStore, rater: Rater) -> list[int] | None:
        places, rated = self._places, defaultdict(set)
        for a, b in store.rated_by(rater):
            if a in places and b in places:
                rated[places[a]].add(places[b])
                rated[places[b]].add(places[a])
        rng = np.random.default_rng([self._drawer.seed, rater.id, store.round_count(rater)])
        if rng.random() < REPEATED:
            others = [cases for cases in store.rounds_of_others(rater) if cases[0] in places]
            for number in rng.permutation(len(others))[:TRIES]:
                theirs = [places[case] for case in others[number] if case in places]
                if found := self._drawer.repeat(theirs, rater.mode, rated, rng):
                    return found
        return self._drawer.draw(rater.mode, rated, rng)
