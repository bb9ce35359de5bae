import os
from concurrent.futures import ThreadPoolExecutor

import torch

from pcle_torch.pipeline.corpus.cache import Cache
from pcle_torch.pipeline.corpus.leases import LEASES, prune


def test_pruning_drops_the_least_recently_used_and_only_its_own_files(tmp_path):
    cache = Cache(str(tmp_path))
    keys = [digit * 32 for digit in "012"]
    for age, key in enumerate(keys):
        cache.put_tensors(key, {"x": torch.zeros(1000)})
        os.utime(cache.folder / f"{key}.safetensors", (age, age))
    (cache.folder / "notes.json").write_bytes(bytes(100_000))
    cache.tensors(keys[0])
    prune(cache.folder, 9000)
    assert [cache.tensors(key) is not None for key in keys] == [True, False, True]
    assert (cache.folder / "notes.json").exists()


def key(number):
    return f"{number:032x}"


def fill(cache, numbers):
    for number in numbers:
        cache.put_tensors(key(number), {"x": torch.full((1000,), float(number))})


def kept(folder):
    return sorted(int(path.stem, 16) for path in (folder / "entries").glob("*.safetensors"))


def test_the_limit_is_kept_during_a_run_and_after_it(tmp_path):
    fill(Cache(str(tmp_path)), range(4))
    run = Cache(str(tmp_path), 17_000)
    assert kept(tmp_path) == [0, 1, 2, 3]
    fill(run, range(4, 8))
    assert kept(tmp_path) == [4, 5, 6, 7]
    fill(run, range(8, 10))
    assert kept(tmp_path) == [4, 5, 6, 7, 8, 9]  # the run still needs them
    del run
    assert len(kept(tmp_path)) == 4
    assert not list((tmp_path / LEASES).iterdir())


def test_pruning_spares_what_another_run_uses_or_is_writing(tmp_path):
    fill(Cache(str(tmp_path)), range(3))
    other = Cache(str(tmp_path), 1e9)
    other.tensors(key(0))
    fill(other, [3])
    writing = other.folder / f".{key(4)}.part"
    writing.write_bytes(bytes(10))
    dead = tmp_path / LEASES / f"{key(9)}.keys"
    dead.write_text(f"{key(1)}\n")
    Cache(str(tmp_path), 0)
    assert kept(tmp_path) == [0, 3]
    assert writing.exists() and not dead.exists()


def test_concurrent_runs_read_whole_entries_or_none(tmp_path):
    def run(first):
        found = []
        for _ in range(3):
            cache = Cache(str(tmp_path), 9000)
            for number in range(first, first + 10):
                fill(cache, [number])
                found.append((number, cache.tensors(key(number))))
        return [(number, stored["x"]) for number, stored in found if stored]

    with ThreadPoolExecutor(4) as pool:
        found = [each for part in pool.map(run, range(0, 20, 5)) for each in part]
    assert found and all(torch.equal(x, torch.full((1000,), float(n))) for n, x in found)
    assert len(kept(tmp_path)) <= 2
