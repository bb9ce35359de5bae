import os

import torch

from pcle_torch.data.cache import Cache


def test_pruning_drops_the_least_recently_used_and_only_its_own_files(tmp_path):
    cache = Cache(str(tmp_path))
    keys = [digit * 32 for digit in "012"]
    for age, key in enumerate(keys):
        cache.put_tensors(key, {"x": torch.zeros(1000)})
        os.utime(cache.folder / f"{key}.safetensors", (age, age))
    (cache.folder / "notes.json").write_bytes(bytes(100_000))
    cache.tensors(keys[0])
    cache.prune(9000)
    assert [cache.tensors(key) is not None for key in keys] == [True, False, True]
    assert (cache.folder / "notes.json").exists()
