"""The store of a corpus's descriptors."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, starmap
from typing import TypeVar

import torch
from torch import Tensor, nn

from pcle_torch.io.files import fingerprint
from pcle_torch.mosaic.image import Mosaic
from pcle_torch.nn.aggregation import RunSums
from pcle_torch.ops.batching import upload
from pcle_torch.pipeline.corpus.corpus import Corpus, Form
from pcle_torch.pipeline.views.samples import on_host, reservoir
from pcle_torch.pipeline.views.tiling import Chunk, describe
from pcle_torch.pipeline.views.totals import case_totals
from pcle_torch.pipeline.views.view import VERSION, TooSmallError, View
from pcle_torch.progress import track
from pcle_torch.team.sharing import current, spread
from pcle_torch.threads import behind

R = TypeVar("R")


CHUNK = 1 << 15
"""Precomputed descriptors are passed on so many at a time."""


class DescriptorStore:
    """A corpus's descriptors.

    A seeded, bounded sample of each case goes to the cache. Whole cases are held in memory while
    `memory_mb` lasts. The others are described again each time that they are streamed, unless they
    are so small that their sample is all of them.
    """

    def __init__(self, corpus: Corpus, *, hold: bool = True) -> None:
        self.corpus = corpus
        self._root = self
        self._room = corpus.settings.memory_mb * 2**20 if hold else 0
        self._forms: dict[Form, tuple[DescriptorStore, list[int]]] = {}
        self._held: dict[tuple[View, int], list[Tensor]] = {}
        self._located: dict[tuple[View, int], list[Chunk]] = {}
        self._sizes: dict[tuple[View, int], int] = {}
        self._places: dict[tuple[View, int], Tensor] = {}
        self._storages: dict[int, torch.UntypedStorage] = {}
        self._moments: dict[tuple[View, int], Tensor] = {}
        self._modules: dict[View, nn.Module] = {}

    def in_form(self, form: Form) -> tuple["DescriptorStore", list[int]]:
        """The store of `Corpus.in_form`, which shares this one's memory allowance."""
        if form not in self._forms:
            corpus, rows = self.corpus.in_form(form)
            self._forms[form] = DescriptorStore(corpus, hold=False), rows
            self._forms[form][0]._root = self
        return self._forms[form]

    def module(self, view: View) -> nn.Module:
        if view not in self._modules:
            # Each fold trains a view of one name afresh.
            self._modules = {x: own for x, own in self._modules.items() if x.name != view.name}
            module = self._modules[view] = view.module().to(self.corpus.device)
            if getattr(module, "cache", False) is None:  # a costly module keeps its own results
                setattr(module, "cache", self.corpus.cache)  # noqa: B010
        return self._modules[view]

    def stream(self, view: View, rows: Sequence[int]) -> Iterator[tuple[int, Iterator[Tensor]]]:
        """Each row, in no set order, with all its descriptors in chunks of (n,D)."""
        missing = []
        for row in rows:
            if (view, row) in self._held:
                yield row, iter(self._held[view, row])
            elif chunks := self._sampled_whole(view, row):
                yield row, self._holding(view, row, iter(chunks))
            else:
                missing.append(row)
        if view.features:
            for row in missing:
                files = self.corpus.features[row][view.features]
                parts = (x for file in files for x in torch.from_numpy(file.load()).split(CHUNK))
                yield (
                    row,
                    self._holding(view, row, (x.to(self.corpus.device, copy=True) for x in parts)),
                )
        elif missing:
            for row, own in self.located(view, missing):
                yield row, (chunk.descriptors for chunk in own)

    def located(self, view: View, rows: Sequence[int]) -> Iterator[tuple[int, Iterator[Chunk]]]:
        """Like `stream`, with positions. A chunk's index is its mosaic's number in the case."""
        missing = [row for row in rows if (view, row) not in self._located]
        for row in rows:
            if (view, row) in self._located:
                yield row, iter(self._located[view, row])
        if missing:
            title = f"Describing ({view.name})"
            yield from track(self._describe(view, missing), title, len(missing))

    def reduced(self, view: View, reduce: Callable[[Iterator[Tensor]], Tensor]) -> Tensor:
        """(n,…) what `reduce` makes of each case's chunks. The processes share the cases."""

        def work(rows: list[int]) -> Iterator[tuple[int, Tensor]]:
            return ((row, reduce(chunks)) for row, chunks in self.stream(view, rows))

        return self._stacked(work)

    def totals(self, view: View, of_runs: RunSums) -> Tensor:
        """(n,K) `of_runs` summed over each case, many cases at a time. It notes their moments."""
        return self._stacked(lambda rows: self._totals(view, rows, of_runs))

    def moments(self, view: View) -> Tensor:
        """Each case's mean descriptor and variances, (n,2,D), as `case_totals` gives them."""

        def work(rows: list[int]) -> Iterator[tuple[int, Tensor]]:
            self._totals(view, [row for row in rows if (view, row) not in self._moments])
            return ((row, self._moments[view, row]) for row in rows)

        return self._stacked(work)

    def sample_sizes(self, view: View, rows: Sequence[int]) -> list[int]:
        """How many descriptors each row's sample has. Draws the samples that the cache lacks."""

        def work(own: list[int]) -> Iterator[tuple[int, int]]:
            for row in own:
                if (view, row) not in self._sizes and (
                    size := self.corpus.cache.record(self._key(view, row))
                ):
                    self._sizes[view, row] = size
            deque(self._draw(view, [row for row in own if (view, row) not in self._sizes]), 0)
            return ((row, self._sizes[view, row]) for row in own)

        sizes = _by_case(work, rows)
        return [sizes[row] for row in rows]

    def sample(self, view: View, row: int, count: int | None = None) -> Tensor:
        """A random `count` of a row's descriptors, (count,D), on the CPU."""
        stored = self.corpus.cache.tensors(self._key(view, row), count)
        if stored is None:
            (stored,) = self._draw(view, [row])
        return stored["descriptors"][:count].cpu()

    def samples(self, view: View, rows: Sequence[int], counts: Sequence[int]) -> Tensor:
        """Several rows' `sample`, one below the other, on the device. Held cases stay there."""
        device, out, start = self.corpus.device, None, 0
        for row, count in zip(rows, counts, strict=True):
            held, places = self._held.get((view, row), []), self._places.get((view, row))
            if len(held) == 1 and places is not None:
                part = held[0].index_select(0, upload(places[:count], device))
            else:
                part = upload(self.sample(view, row, count), device)
            out = part.new_empty(sum(counts), part.shape[1]) if out is None else out
            out[start : start + count] = part
            start += count
        assert out is not None
        return out

    def _totals(
        self, view: View, rows: list[int], of_runs: RunSums | None = None
    ) -> list[tuple[int, Tensor]]:
        noted = all((view, row) in self._moments for row in rows)
        totals, moments = case_totals(self.stream(view, rows), rows, of_runs, moments=not noted)
        self._moments.update({(view, row): own for row, own in moments})
        return totals

    def _stacked(self, work: Callable[[list[int]], Iterable[tuple[int, Tensor]]]) -> Tensor:
        def to_share(rows: list[int]) -> Iterable[tuple[int, Tensor]]:
            found = dict(work(rows))
            if alone or not found:
                return found.items()
            values = torch.stack(list(found.values())).cpu()
            return zip(found, map(torch.clone, values), strict=True)  # a view would pickle it all

        alone = current() is None
        values = _by_case(to_share, range(len(self.corpus))).values()
        return upload(torch.stack(list(values)), self.corpus.device)

    def _sampled_whole(self, view: View, row: int) -> list[Tensor]:
        """A small case's chunks, exactly as they were described, if the cache has them."""
        cache, key = self.corpus.cache, self._key(view, row)
        size = self._sizes.get((view, row)) or cache.record(key)
        if not size or size >= self.corpus.settings.words.sample_per_case:
            return []
        if "places" not in (stored := cache.tensors(key) or {}):
            return []
        whole = stored["descriptors"].index_select(0, stored["places"].argsort())
        return list(upload(whole, self.corpus.device).split(stored["chunks"].tolist()))

    def _key(self, view: View, row: int) -> str:
        settings, content = self.corpus.settings, self.corpus.key(row, view.features)
        precision = view.precision and str(view.precision(self.corpus.device))
        return fingerprint(
            VERSION, content, view.key, settings.seed, settings.words.sample_per_case, precision
        )

    def _seed(self, view: View, row: int) -> int:
        """Of the row's sample. It is the same on every device, and in every version of a cache."""
        first = self.corpus.digests(row)[0][0]
        return int(fingerprint(first, view.name, self.corpus.settings.seed)[:15], 16)

    def _draw(self, view: View, rows: Sequence[int]) -> Iterator[dict[str, Tensor]]:
        """Draw and store the rows' samples."""
        bound = self.corpus.settings.words.sample_per_case

        def draw(row: int, chunks: Iterator[Tensor]) -> tuple[int, dict[str, Tensor]]:
            return row, reservoir(
                chunks, bound, torch.Generator().manual_seed(self._seed(view, row))
            )

        def store(drawn: tuple[int, dict[str, Tensor]]) -> None:
            key, sample = self._key(view, drawn[0]), drawn[1]
            self.corpus.cache.put_tensors(key, sample)
            self.corpus.cache.put_record(key, len(sample["places"]))

        # A thread writes, while the next cases are described.
        for row, sample in behind(store, on_host(starmap(draw, self.stream(view, rows))), 16):
            self._sizes[view, row] = len(sample["places"])
            if (view, row) in self._held:
                self._places[view, row] = sample["places"]
            yield sample

    def _describe(self, view: View, rows: list[int]) -> Iterator[tuple[int, Iterator[Chunk]]]:
        owners: list[tuple[int, int]] = []

        def mosaics() -> Iterator[Mosaic]:
            for row in rows:
                for number, mosaic in enumerate(self.corpus.mosaics(row)):
                    owners.append((row, number))
                    yield mosaic

        chunks = describe(self.module(view), mosaics(), self.corpus.device)
        empty = set(rows)
        for row, group in groupby(chunks, lambda chunk: owners[chunk.index][0]):
            empty.remove(row)
            own = (chunk._replace(index=owners[chunk.index][1]) for chunk in group)
            yield row, self._locating(view, row, own)
        if empty:
            raise TooSmallError(
                [(row, f"{self.corpus.name(row)}: {view.too_small}") for row in sorted(empty)]
            )

    def _locating(self, view: View, row: int, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """`_holding`, which also keeps the positions of what it holds."""
        spots: list[tuple[int, Tensor]] = []

        def noted() -> Iterator[Tensor]:
            for chunk in chunks:
                spots.append((chunk.index, chunk.positions))
                yield chunk.descriptors

        for descriptors in self._holding(view, row, noted()):
            yield Chunk(spots[-1][0], descriptors, spots[-1][1])
        if held := self._held.get((view, row)):
            pairs = zip(spots, held, strict=True)
            self._located[view, row] = [Chunk(i, own, places) for (i, places), own in pairs]

    def _holding(self, view: View, row: int, chunks: Iterator[Tensor]) -> Iterator[Tensor]:
        kept: list[Tensor] = []
        root, size, fresh = self._root, 0, {}
        for chunk in chunks:
            storage = chunk.untyped_storage()  # the chunks of a batch share one
            if (
                size <= root._room
                and id(storage) not in fresh
                and id(storage) not in root._storages
            ):
                fresh[id(storage)], size = storage, size + storage.nbytes()
            if size <= root._room:
                kept.append(chunk)
            else:
                kept, fresh = [], {}
            yield chunk
        if kept:
            self._held[view, row] = kept
            root._storages |= fresh
            root._room -= size


def _by_case(
    work: Callable[[list[int]], Iterable[tuple[int, R]]], rows: Iterable[int]
) -> dict[int, R]:
    """`spread`, with one `TooSmallError` for the cases of all processes."""

    def attempt(own: list[int]) -> list[tuple[int, tuple[R | None, str | None]]]:
        try:
            return [(row, (result, None)) for row, result in work(own)]
        except TooSmallError as error:
            return [(row, (None, why)) for row, why in error.rows]

    found = spread(attempt, rows).items()
    if small := [(row, why) for row, (_, why) in found if why is not None]:
        raise TooSmallError(small)
    return {row: result for row, (result, _) in found if result is not None}
